"""The report, as a browser shows it."""

import base64
import re
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import ganntk
from ganntk.reporting import plots
from ganntk.reporting.runs import RunView, fit_slope
from ganntk.storage.run_directory import RunDirectory
from tests.support import QUICK

NAME = '<img src=x onerror="window.broken=1"> $a^$'


@pytest.fixture(scope="module")
def runs(labelled_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("private-location")
    options = QUICK | {"train.by_class": True, "train.batch": 24, "train.steps": 100}
    return [
        ganntk.train(
            data=labelled_dataset, overrides=options, seed=seed, out=directory / f"{NAME}{seed}"
        )
        for seed in (0, 1)
    ]


def extract_images(page):
    found = re.findall(r"data:image/png;base64,([^\"]+)", Path(page).read_text())
    return {base64.b64decode(text) for text in found}


def test_on_a_phone_with_no_network(runs):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser)
        page = chromium.new_page(viewport={"width": 360, "height": 740}, offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((runs[0].folder / "report.html").as_uri())

        assert page.inner_text("h1") == f"{NAME}0"
        assert "<b>Bag" in page.inner_text("#progress")
        assert page.inner_text("#outcome").startswith("Finished after 100 steps")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.get_attribute("#progress img:visible", "data-step") == "100"
        page.fill("input[type=range]", "1")
        assert page.get_attribute("#progress img:visible", "data-step") == "20"
        assert page.inner_text("output") == "20"
        assert (len(requests), errors, page.evaluate("window.broken")) == (1, [], None)


def test_a_shared_report_has_no_training_image_and_no_path(runs, labelled_dataset):
    directory = runs[0].folder
    private = {(directory / name).read_bytes() for name in ("reals.png", "nearest.png")}
    assert private <= extract_images(directory / "report.html")
    page = ganntk.report(directory, share=True, out="shared")
    assert extract_images(page) == {path.read_bytes() for path in directory.glob("grids/*")}
    for secret in (
        labelled_dataset.name,
        str(labelled_dataset.parent),
        "private-location",
        "onerror",
    ):
        assert secret not in page.read_text()
    assert {"loss.pdf", "gradient.svg"} <= {path.name for path in Path("shared/plots").iterdir()}
    assert Path("shared/progress.gif").exists()


def test_shared_report_survives_a_resume(runs):
    shutil.copytree(runs[0].folder, "run")
    page = ganntk.report("run", share=True)
    content = page.read_bytes()
    ganntk.train(resume="run")
    assert (page.name, page.read_bytes()) == ("report-share.html", content)


def test_sharing_follows_what_the_run_did_and_removes_the_private_report(small_dataset):
    run = RunDirectory(
        ganntk.train(data=small_dataset, overrides=QUICK | {"train.guard": False}).folder
    )
    ganntk.report(run.path, out="public")
    assert Path("public/progress.gif").exists()
    run.write_settings(run.read_settings({"train.guard": True}))
    assert not extract_images(ganntk.report(run.path, share=True, out="public"))
    assert {path.name for path in Path("public").glob("[!.]*")} == {"report-share.html", "plots"}


def test_report_replaces_neither_another_run_nor_a_file_of_the_user(runs):
    other_page = runs[1].folder / "report.html"
    content = other_page.read_bytes()
    with pytest.raises(ganntk.InputError, match="holds another run"):
        ganntk.report(runs[0].folder, out=runs[1].folder)
    with pytest.raises(ganntk.InputError, match="holds another run"):
        ganntk.evaluate(runs[0].folder, out=runs[1].folder)
    assert other_page.read_bytes() == content

    Path("report.html").write_text("my own page")
    with pytest.raises(ganntk.InputError, match=r"report\.html exists"):
        ganntk.report(runs[0].folder, out=".")
    assert Path("report.html").read_text() == "my own page"


def test_stray_and_damaged_grids_are_left_out(runs):
    shutil.copytree(runs[0].folder, "run")
    expected = extract_images(ganntk.report("run", share=True))
    shutil.copy("run/reals.png", "run/grids/000020 copy.png")
    Path("run/grids/000007.png").write_bytes(b"\x89PNG")
    assert extract_images(ganntk.report("run", share=True)) == expected


def test_runs_that_differ_only_in_seed_share_a_column(runs):
    ganntk.train(runs[0].folder / "config.toml", overrides={"train.noise": 0.5}, out="other")
    text = ganntk.report(*(run.folder for run in runs), "other").read_text()
    losses = [run.summary["loss"] for run in runs]
    assert f"<td>{statistics.mean(losses):.5g} ± {statistics.stdev(losses):.2g}</td>" in text
    assert "train.noise</th><td>0.2</td><td>0.5</td>" in text
    assert '<th scope="col">noise = 0.2</th><th scope="col">noise = 0.5</th>' in text
    assert "<img src=x" not in text


@pytest.mark.parametrize("group_count", [1, 2, 14])
def test_legend_names_every_group_and_covers_no_curve(runs, group_count):
    views = [RunView(RunDirectory(run.folder), "run", share=False) for run in runs]
    groups = {f"_{index} {NAME}": views for index in range(group_count)}
    figure = plots.plot_discriminator(groups)
    plots.write_figure(figure, Path("plot"), ["pdf"])
    axes = figure.axes[0]
    texts = [text.get_text().strip() for text in axes.get_legend().get_texts()]
    assert texts == [*(groups if group_count > 1 else ()), "real", "generated"]
    assert axes.get_legend().get_window_extent().y1 <= axes.xaxis.label.get_window_extent().y0
    assert len({str(line.get_color()) for line in axes.lines}) >= group_count
    assert b"/Type3" not in Path("plot.pdf").read_bytes()


def test_a_run_in_progress_has_a_report(runs):
    directory = RunDirectory(Path(shutil.copytree(runs[0].folder, "running")))
    (directory.path / "summary.json").unlink()
    directory.truncate_metrics(30)
    with (directory.path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 4')
    assert "Unfinished, at step 30 of 100" in ganntk.report("running").read_text()
    directory.truncate_metrics(0)
    assert "not taken a step" in ganntk.report("running").read_text()


def test_the_slope_of_a_power_law_is_its_power():
    log = [
        {
            "step": 50 + step,
            "phase": "certified",
            "phase_step": step,
            "certified": True,
            "min_grad_norm_sq": 3 * step**-0.7,
        }
        for step in [1, *range(20, 999, 20)]
    ]
    assert np.isclose(fit_slope(log), -0.7)
