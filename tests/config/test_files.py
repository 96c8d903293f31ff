import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ganntk import InputError
from ganntk.config.architecture import resolve_network
from ganntk.config.check import check_architecture
from ganntk.config.files import PRESETS, format_settings, load_settings, parse_override
from ganntk.config.settings import PatchSettings, Settings

ROOT = Path(__file__).parents[2]


def load_text(text, **overrides):
    Path("c.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings("c.toml", overrides)


def test_flags_beat_the_file_which_beats_the_defaults():
    train = load_text("[train]\nsteps = 1e3\ncount = 5", **{"train.count": 7}).train
    assert (train.steps, train.count, train.batch) == (1000, 7, 64)


def test_a_file_saved_on_windows_reads_as_a_clean_one():
    text = '[data]\nsource = "é"\n[train]\nsteps = 5\n'
    assert load_text(text.replace("\n", "\r\n").encode("utf-8-sig")) == load_text(text)


def test_paths_are_relative_to_the_file_and_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    (file := tmp_path / "sub" / "c.toml").parent.mkdir()
    for source, expected in [("x", f"{file.parent}/x"), ("~/x", "/home/someone/x"), ("mnist",) * 2]:
        file.write_text(f'data.source = "{source}"')
        assert load_settings(file, {}).data.source == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[train]\nstep = 5", "no setting train.step\nhint: did you mean train.steps?"),
        ("[trian]\nsteps = 5", "did you mean train.steps?"),
        ("[data]\nlearning_rate = 5", "did you mean train.learning_rate?"),
        ("steps = 5", "did you mean train.steps?"),
        ('train.optimizer = "adma"', 'did you mean "adam"?'),
        ('kernel.architecture = "cnn_mnist"', 'did you mean "cnn-mnist"?'),
        ('train.steps = "50"', "without quotes"),
        ("train.steps = 0", "train.steps is 0, but must be"),
        ("train.count = true", "must be a whole number"),
        ("discriminator.time = nan", "discriminator.time is NaN"),
        ("data.size = 5000", "less than or equal to 1024"),
        ("data.size = [5]", "data.size[1] is missing"),
        ('kernel.architecture = [{type = "cnov"}]', 'did you mean "conv"?'),
        ("kernel.architecture = [{size = 3}]", "kernel.architecture[0] has no `type`"),
        ('kernel.architecture = [{type = "conv", strid = 2}]', "architecture[0].stride?"),
        ('kernel.architecture = [{type = "conv", size = 0}]', "architecture[0].size is 0"),
        ("kernel.architecture = []", "at least 1 item"),
        ("discriminator.patches = [{edge = 1}]", "discriminator.patches[0].edges?"),
        ("train = 3", "must be a table"),
        ('data.source = "C:\\photos"', "single ones"),
        ("train.steps = 5".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_setting_is_named_with_the_closest_valid_one(text, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        load_text(text)


@pytest.mark.parametrize(
    ("layer_types", "expected_message"),
    [
        (["relu"], r"\[0\] \(relu\) must follow a conv or dense"),
        (["dense", "conv"], r"\[1\] \(conv\) follows a dense"),
        (["conv", "relu", "avg_pool", "erf"], r"\[3\] \(erf\) must follow"),
    ],
)
def test_a_network_with_no_closed_form_is_refused(layer_types, expected_message):
    with pytest.raises(InputError, match=expected_message):
        resolve_network(
            check_architecture([{"type": layer_type} for layer_type in layer_types]), 8, 8
        )


def test_overrides_are_toml_or_plain_text():
    given = ["a=5", "a = 0.5", "a=False", "a=my photos", "a=[1, 2]", "a=x=y"]
    assert [parse_override(text)[1] for text in given] == [
        5,
        0.5,
        False,
        "my photos",
        [1, 2],
        "x=y",
    ]


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=30))
def test_written_settings_read_back_whatever_the_names(name):
    block = {"type": "residual", "layers": [{"type": "relu"}, {"type": "conv"}]}
    overrides = {
        "data.source": f"/{name}\x7f",
        "data.classes": [name, 3],
        "kernel.architecture": [{"type": "conv"}, block],
        "discriminator.patches": [{"time": 1e-7}],
    }
    settings = load_settings(None, overrides)
    assert load_text(format_settings(settings)) == settings


@pytest.mark.parametrize("name", ["paper-mnist", "paper-cifar10", "paper-celeba"])
def test_paper_presets_are_the_published_recipe(name):
    settings = load_settings(name, {})
    train = settings.train
    assert (settings.data.limit, settings.data.normalise) == (256, "none")
    assert (train.count, train.batch, train.learning_rate, train.guard) == (256, "all", 1000, False)


def test_the_manual_names_every_setting_and_preset():
    page = (ROOT / "docs" / "settings.md").read_text()
    assert set(re.findall(r"^\| `(\w+\.\w+)`", page, re.MULTILINE)) == set(Settings().flatten())
    for name in [*PatchSettings.model_fields, *(path.stem for path in PRESETS.glob("*.toml"))]:
        assert f"`{name}`" in page
