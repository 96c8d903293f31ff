"""`ganntk sweep` and `ganntk runs`."""

import csv
import json
import shutil
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ganntk
from ganntk.api.sweep_grid import build_runs, parse_grid
from ganntk.config.files import format_value
from ganntk.data import loading
from ganntk.training.logger import TrainingLogger
from tests.support import QUICK, QUICK_TOML, invoke, read_final_pixels

FIXED = {key: x for key, x in QUICK.items() if key != "discriminator.time"}
GRID = {"discriminator.time": [1.0, 2.0]}


@pytest.fixture(scope="module")
def template(small_dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("template") / "sweep"
    return ganntk.sweep(data=small_dataset, overrides=FIXED, grid=GRID, out=out)


@pytest.fixture
def repeat_sweep(template, small_dataset):
    """A function that sweeps into a copy of the template."""
    shutil.copytree(template.folder, "sweep")
    defaults = {"data": small_dataset, "overrides": FIXED, "grid": GRID, "out": "sweep"}
    return lambda **arguments: ganntk.sweep(**defaults | arguments)


def read_modification_times(pattern):
    return {path: path.stat().st_mtime_ns for path in Path().glob(pattern)}


def test_run_of_a_sweep_equals_the_same_run_alone(template, small_dataset):
    alone = ganntk.train(data=small_dataset, overrides=FIXED | {"discriminator.time": 2.0})
    row = template.rows[1]
    run = template.folder / row["run"]
    np.testing.assert_array_equal(read_final_pixels(run), read_final_pixels(alone.folder))
    assert (run / "config.toml").read_text() == (alone.folder / "config.toml").read_text()
    assert (row["discriminator.time"], row["loss"]) == (2.0, alone.summary["loss"])
    assert '<th scope="col">time = 2.0</th>' in template.report.read_text()


def test_data_is_read_once_and_nothing_is_compiled_again(repeat_sweep, monkeypatch):
    monkeypatch.setattr(loading, "read_path", read_path := mock.Mock(wraps=loading.read_path))
    before, events = read_modification_times("sweep/*seed=0/*"), []

    def record_event(name, **_):
        events.append(name)

    jax.monitoring.register_event_listener(record_event)
    try:
        result = repeat_sweep(grid={"discriminator.time": [1.0, 3.0]}, seeds="0-1")
    finally:
        jax.monitoring.unregister_event_listener(record_event)
    assert [row["status"] for row in result.rows] == ["finished"] * 4
    assert read_path.call_count == 1
    assert events.count("/jax/compilation_cache/cache_hits") >= 3
    assert "/jax/compilation_cache/cache_misses" not in events
    assert before.items() <= read_modification_times("sweep/*seed=0/*").items()


def test_interrupted_run_is_resumed(template, repeat_sweep, monkeypatch):
    shutil.rmtree(run := Path("sweep", template.rows[1]["run"]))
    with monkeypatch.context() as patch:
        interrupt = mock.Mock(side_effect=[False, KeyboardInterrupt])
        patch.setattr(TrainingLogger, "_notify_callback", interrupt)
        with pytest.raises(KeyboardInterrupt, match="repeat the same sweep"):
            repeat_sweep()
    assert [(x["status"], x["step"]) for x in ganntk.list_runs("sweep")] == [
        ("finished", 30),
        ("unfinished", 10),
    ]
    assert ",pending," in Path("sweep/results.csv").read_text()
    first_lines = (run / "metrics.jsonl").read_text()
    assert repeat_sweep().rows[1]["loss"] == template.rows[1]["loss"]
    assert (run / "metrics.jsonl").read_text().startswith(first_lines)


def test_each_run_is_evaluated_once_for_each_held_out_set(repeat_sweep, small_dataset):
    mirrored = np.load(small_dataset)[:, ::-1]
    result = repeat_sweep(held_out=mirrored, weights="none")
    before = read_modification_times("sweep/*/evaluation.json")
    assert len(before) == 2
    assert repeat_sweep(held_out=mirrored, weights="none").rows == result.rows
    assert read_modification_times("sweep/*/evaluation.json") == before
    assert "AM-SSIM" in Path("sweep/results.tex").read_text()
    other = repeat_sweep(weights="none")
    assert other.rows[0]["pixel_frechet"] < result.rows[0]["pixel_frechet"]


def test_other_settings_and_foreign_files_are_refused(repeat_sweep):
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("my table")
    before = read_modification_times("*/**/[!.]*")
    with pytest.raises(ganntk.InputError, match=r"train\.steps = 30, and this sweep asks for 40"):
        repeat_sweep(steps=40)
    with pytest.raises(ganntk.InputError, match="is not empty"):
        repeat_sweep(out="mine")
    with pytest.raises(ganntk.InputError, match="holds a run"):
        repeat_sweep(out=next(Path("sweep").glob("*seed=0")))
    assert read_modification_times("*/**/[!.]*") == before
    Path("sweep/sweep.json").write_text("[1]")
    with pytest.raises(ganntk.InputError, match="is damaged"):
        repeat_sweep()


def test_run_on_other_images_does_not_count_as_finished(small_dataset):
    images = np.load(small_dataset)
    assert not ganntk.sweep(data=images, overrides=QUICK, out="sweep").failures
    result = ganntk.sweep(data=255 - images, overrides=QUICK, out="sweep")
    assert "have changed" in result.failures["seed=0"]


def test_finished_runs_keep_their_rows_when_the_data_is_gone(small_dataset):
    shutil.copy(small_dataset, "images.npy")
    expected = ganntk.sweep(data="images.npy", overrides=QUICK, out="sweep").rows
    Path("images.npy").unlink()
    assert ganntk.sweep(data="images.npy", overrides=QUICK, out="sweep").rows == expected


def test_command_continues_past_failed_runs_and_exits_1(small_dataset):
    Path("quick.toml").write_text(QUICK_TOML)
    grid = "discriminator.time=1e30,=A1,1"
    result = invoke(
        "sweep", "--config", "quick.toml", "--data", small_dataset, "--grid", grid, "--out", "s"
    )
    assert result.exit_code == 1
    assert "2 of 3 runs failed" in result.stderr
    with Path("s/results.csv").open() as file:
        diverged, invalid, finished = csv.DictReader(file)
    assert "not finite" in diverged["error"]
    assert (invalid["discriminator.time"], invalid["status"]) == ("'=A1", "failed")
    assert (finished["status"], finished["error"]) == ("finished", "")
    assert "s/report.html" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--grid train.step=1,2", "did you mean train.steps?"),
        ("--grid train.steps", "--grid train.steps lacks a value"),
        ("--grid train.steps=1,,2", "lacks a value"),
        ("--grid data.size=[1,2", "--grid data.size: [1,2 is not a TOML list"),
        ("--grid train.steps=1,2 --steps 3", "also given one fixed value"),
        ("--grid train.seed=1,2", "only through --seeds"),
        ("--seeds 2-1", "--seeds is '2-1'"),
        ("--seeds 0-99999", "the limit is 10,000"),
        ("--data nowhere", "does not exist"),
        ("--held-out nowhere", "does not exist"),
        ("--device fast", "must be all, cpu or"),
    ],
)
def test_invalid_usage_exits_2_and_writes_nothing(arguments, expected_message):
    result = invoke("sweep", *arguments.split(), "--out", "s")
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_message in result.stderr
    assert not list(Path().iterdir())


SCALARS = st.integers(-9, 9) | st.text("aA ,'\"[]{}=/\\", max_size=4)


@given(st.lists(SCALARS | st.lists(SCALARS, max_size=2), min_size=1, max_size=4))
def test_grid_splits_only_between_toml_values(values):
    assert parse_grid([f"a.b={', '.join(map(format_value, values))}"]) == {"a.b": values}


def test_grid_accepts_plain_text_and_inline_tables():
    texts = ["data.source=Ann's,Bo's", 'kernel.architecture=fnn,[{type="dense"},{type="relu"}]']
    assert parse_grid(texts) == {
        "data.source": ["Ann's", "Bo's"],
        "kernel.architecture": ["fnn", [{"type": "dense"}, {"type": "relu"}]],
    }


@given(st.sets(st.text("aA_/. ", min_size=1, max_size=3), min_size=2), st.sampled_from([1, 200]))
def test_run_names_are_distinct_file_names_in_any_case(texts, repeat_count):
    grid = {"data.split": [text * repeat_count for text in texts]}
    names = {run.name.lower() for run in build_runs(None, {}, grid, [0])}
    assert len(names) == len(texts)
    assert all(Path(name).name == name and len(name) < 255 for name in names)


def test_runs_lists_sweeps_and_damaged_runs_but_no_foreign_directory(template):
    assert invoke("runs").stdout == "There is no run in outputs.\n"
    assert invoke("runs", "nowhere").exit_code == 2
    shutil.copytree(template.folder, "outputs/sweep")
    shutil.copytree(template.folder / template.rows[0]["run"], "outputs/001-broken")
    Path("outputs/001-broken/metrics.jsonl").write_text("not JSON\n")
    Path("outputs/website").mkdir()
    Path("outputs/website/config.toml").write_text("title = 'mine'")
    broken, *others = json.loads(invoke("runs", "--json").stdout)
    assert (broken["run"], broken["status"]) == ("outputs/001-broken", "damaged")
    assert [run["loss"] for run in others] == [row["loss"] for row in template.rows]
    header, *lines = invoke("runs").stdout.splitlines()
    assert [line[header.index("status") :].split()[0] for line in lines] == [
        "damaged",
        *["finished"] * 2,
    ]
