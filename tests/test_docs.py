"""The examples in the README, the manual and the docstrings run as written."""

import doctest
import inspect
import re
import shlex
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import ganntk
from ganntk.config.files import load_settings
from tests.support import QUICK, build_smooth_images, invoke

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def extract_code(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def run_command(arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, (arguments, result.stderr)


@pytest.mark.parametrize(
    "page",
    [x for x in ROOT.glob("docs/*.md") if "ganntk " in extract_code(x, "sh")],
    ids=lambda x: x.name,
)
def test_commands_of_the_manual(page):
    for line in extract_code(page, "sh").splitlines():
        run_command(shlex.split(line, comments=True)[1:])


def test_commands_of_the_readme(tmp_path, monkeypatch):
    """On a small directory of images, and with few steps. The make targets are only expanded."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "photos").mkdir()
    for index, image in enumerate(build_smooth_images(20, 10)):
        Image.fromarray(image).save(tmp_path / f"photos/{index}.png")
    commands = [shlex.split(x, comments=True) for x in extract_code("README.md", "sh").splitlines()]
    assert {"make", "ganntk"} <= {program for program, *_ in commands}
    for program, *arguments in commands:
        if program == "make":
            subprocess.run(["make", "-n", *arguments], cwd=ROOT, check=True, capture_output=True)
        elif program == "ganntk":
            run_command(arguments + ["--steps", "10", "--count", "16"] * (arguments[0] == "train"))


def test_python_reference():
    exec(extract_code("docs/python.md", "python"), names := {})
    assert names["gram"].shape == (8, 8)
    assert names["run"].images.shape == (8, 28, 28, 1)
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in ganntk.__all__ if f"`{name}" not in page] == []


def test_editing():
    exec(extract_code("docs/editing.md", "python"), names := {})
    np.testing.assert_array_equal(names["filled"].images[:, :, :14], names["run"].images[:, :, :14])


def test_extending(small_dataset):
    exec(extract_code("docs/extending.md", "python"), names := {})
    assert np.abs(names["gradient"]).max() > 0
    writer = mock.Mock()
    ganntk.train(data=small_dataset, overrides=QUICK, callback=names["log_to_tensorboard"](writer))
    assert [call.args[2] for call in writer.add_images.call_args_list] == [1, 10, 20, 30]


@pytest.mark.parametrize("name", ganntk.__all__)
def test_docstring_example(name):
    assert name in dir(ganntk)
    test = doctest.DocTestParser().get_doctest(
        inspect.getdoc(getattr(ganntk, name)), {}, name, None, 0
    )
    result = doctest.DocTestRunner().run(test)
    assert result.attempted > result.failed == 0


def test_example_config():
    Path("example.toml").write_text(extract_code("docs/settings.md", "toml"))
    assert load_settings("example.toml", {}).train.steps == 500


def list_anchors(page):
    """GitHub's: the heading in lower case, without punctuation, and with hyphens for spaces."""
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), (path, anchor)
