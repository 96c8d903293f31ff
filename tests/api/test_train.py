import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import ganntk
from ganntk import GanntkError, InputError
from ganntk.data import toys
from ganntk.storage.run_directory import RunDirectory
from ganntk.training.trainer import Trainer
from tests.support import (
    QUICK,
    build_smooth_images,
    compute_reference_loss,
    flag_memorised,
    load_fashion_images,
    read_final_pixels,
    read_images,
)

PLAIN = QUICK | {"train.batch": "all", "train.optimizer": "gd", "train.guard": False}


def test_the_defaults_fill_a_run_directory_with_new_images(small_dataset):
    result = ganntk.train(data=small_dataset, count=8, steps=40, overrides={"train.log_every": 10})
    directory, lines = result.folder, RunDirectory(result.folder).read_metrics()
    assert directory == Path("outputs/001-small")
    assert {"config.toml", "reals.png", "summary.json", "report.html"} <= {
        path.name for path in directory.iterdir()
    }
    assert [path.stem for path in sorted(directory.glob("grids/*"))] == [
        "000010",
        "000020",
        "000030",
        "000040",
    ]
    assert '"auto"' not in (directory / "config.toml").read_text()
    np.testing.assert_array_equal(read_images(directory / "images"), result.images[..., 0])
    assert len(result.images) == 8
    assert not flag_memorised(result.images, np.load(small_dataset)).any()
    assert lines == result.metrics
    assert [line["step"] for line in lines] == [1, 10, 20, 21, *range(22, 41, 2)]
    assert lines[-1]["loss"] < lines[0]["loss"]
    assert {(x["phase"], x["certified"], x["bound"]) for x in lines[:3]} == {
        ("stochastic", False, None)
    }
    assert all(line["certified"] for line in lines[3:])


def test_a_seed_or_a_runs_config_repeats_it_and_no_run_is_overwritten(small_dataset):
    first = ganntk.train(data=small_dataset, overrides=QUICK, out="a")
    again = ganntk.train("a/config.toml", overrides={"train.log_every": 7})
    other = ganntk.train("a/config.toml", seed=1)
    np.testing.assert_array_equal(read_final_pixels("a"), read_final_pixels(again.folder))
    assert (first.images != other.images).any()
    with pytest.raises(InputError, match="already holds a run"):
        ganntk.train(data=small_dataset, out="a")
    with pytest.raises(InputError, match="is not empty"):
        ganntk.train(data=small_dataset, out="outputs")


def test_a_step_of_the_paper_recipe_is_the_published_one(small_dataset):
    """Float64 neural-tangents and `expm`, from the pixels after one step to those after two."""
    options = {"data.size": 14, "data.limit": "all"}
    ganntk.train("paper-mnist", data=small_dataset, count=5, steps=1, overrides=options, out="a")
    before = read_final_pixels("a")
    ganntk.train(resume="a", steps=2)
    _, loss, _, gradient = compute_reference_loss(
        np.load(small_dataset) / 255, before, "cnn-mnist", 1.28
    )
    np.testing.assert_allclose(
        read_final_pixels("a"), np.clip(before - 1000 * gradient, 0, 1), atol=1e-4
    )
    assert RunDirectory(Path("a")).read_metrics()[-1]["loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_plain_descent_is_certified_and_its_copies_are_labelled(small_dataset, dtype):
    options = PLAIN | {"data.limit": 8, "train.steps": 400, "train.dtype": dtype}
    result = ganntk.train(data=small_dataset, overrides=options)
    for line in RunDirectory(result.folder).read_metrics()[1:]:
        assert line["certified"]
        assert line["min_grad_norm_sq"] <= line["bound"]
        assert line["bound"] == pytest.approx(
            math.sqrt(2 * line["D"] * line["beta"] * line["M"] / (line["step"] - 1))
        )
    assert read_final_pixels(result.folder).dtype == dtype
    assert len(result.images) == 8
    assert (result.folder / "images/copies.txt").read_text().split() == result.summary["copies"]
    assert result.summary["copies_found"] >= 4


def test_too_large_a_rate_is_not_certified_and_the_rate_named_is(small_dataset):
    options = PLAIN | {"train.learning_rate": 1e4, "train.steps": 30}
    summary = ganntk.train(data=small_dataset, overrides=options).summary
    assert not summary["certified"]
    assert summary["failed_step"] >= 1
    assert "too large" in Path("outputs/001-small/report.html").read_text()
    safe = ganntk.train(
        data=small_dataset, overrides=options | {"train.learning_rate": summary["safe_rate"]}
    )
    assert summary["safe_rate"] < 1e4
    assert safe.summary["certified"]
    assert all(safe.summary["assumptions"].values())


def test_a_run_stops_at_its_tolerance_or_its_time_and_can_resume(small_dataset):
    whole = ganntk.train(data=small_dataset, overrides=PLAIN, steps=60, out="whole")
    tolerance = 1.01 * RunDirectory(whole.folder).read_metrics()[2]["grad_norm_sq"]
    met = ganntk.train(
        data=small_dataset, overrides=PLAIN | {"train.tolerance": tolerance}, steps=60
    )
    assert (met.summary["outcome"], met.summary["step"]) == ("converged", 20)
    assert whole.summary["slope"] < 0

    late = ganntk.train(data=small_dataset, overrides=PLAIN | {"train.seconds": 1e-9}, steps=60)
    assert (late.summary["outcome"], late.summary["step"]) == ("out of time", 1)
    rest = ganntk.train(resume=late.folder, overrides={"train.seconds": "none"})
    assert rest.summary["outcome"] == "finished"
    np.testing.assert_array_equal(rest.images, whole.images)


def test_equal_images_are_reported_as_against_the_theorem(small_dataset):
    np.save("twice.npy", np.load(small_dataset)[np.arange(40) % 39])
    summary = ganntk.train(data="twice.npy", overrides=PLAIN).summary
    assert [name for name, holds in summary["assumptions"].items() if not holds] == [
        "no two equal images"
    ]


@pytest.mark.parametrize("modes", [8, 25])
def test_every_mode_of_the_toy_mixtures_is_covered(modes):
    result = ganntk.train(f"gaussians-{modes}", steps=200)
    points, centres = result.images.reshape(-1, 1, 2) / 255, toys.MODES[f"gaussians-{modes}"]
    near = np.linalg.norm(points - centres, axis=2) < 3 * toys.DEVIATION
    assert near.any(0).sum() == result.summary["covered"] == modes
    assert near.any(1).mean() > 0.8  # uniform points would cover them too, with a tenth this near


def test_paper_celeba_asks_for_data():
    with pytest.raises(InputError, match=r"names? no training images"):
        ganntk.train("paper-celeba")


def test_the_guard_stops_the_copies_that_the_plain_method_makes():
    np.save(
        "eight.npy",
        np.concatenate([(eight := build_smooth_images(8, 16)), eight[:, :, ::-1], eight]),
    )
    found = [
        ganntk.train(data="eight.npy", overrides=QUICK | {"train.steps": 300, "train.guard": guard})
        for guard in (False, True)
    ]
    assert found[0].summary["copies_found"] > found[1].summary["copies_found"]
    assert flag_memorised(found[0].images, eight).any()
    assert len(found[1].images) == 8
    assert not flag_memorised(found[1].images, eight).any()


@pytest.mark.parametrize(("bad_batches", "left_out"), [(2, 0), (4, 8)])
def test_copies_are_made_again_three_times_and_then_left_out(
    small_dataset, monkeypatch, bad_batches, left_out
):
    """Descent is made to return training images, for the real test to find."""
    batches, get_images = {}, Trainer.get_images

    def return_training_images(trainer, state):
        if state.step not in (15, 30):  # a progress grid
            return get_images(trainer, state)
        images = get_images(trainer, state)
        batch_index = batches.setdefault(images.tobytes(), len(batches))
        return np.load(small_dataset)[:8] if batch_index < bad_batches else images

    monkeypatch.setattr(Trainer, "get_images", return_training_images)
    result = ganntk.train(data=small_dataset, overrides=QUICK)
    assert (result.summary["copies_found"], result.summary["left_out"]) == (8, left_out)
    assert len(list(result.folder.glob("images/*"))) == 8 - left_out
    assert len(batches) == min(bad_batches + 1, 4)


def test_identical_images_are_refused_or_train_finitely():
    np.save("black.npy", np.zeros((40, 14, 14), np.uint8))
    with pytest.raises(InputError, match="only one distinct image"):
        ganntk.train(data="black.npy")
    result = ganntk.train(data="black.npy", overrides=PLAIN | {"discriminator.time": "auto"})
    assert np.isfinite(read_final_pixels(result.folder)).all()


def test_a_loss_that_is_not_finite_stops_the_run_and_names_a_setting(small_dataset):
    huge = [{"type": "dense", "weight_variance": 1e30}] * 2
    with pytest.raises(GanntkError, match=r"(?s)not finite at step 1.*weight_variance"):
        ganntk.train(data=small_dataset, overrides=QUICK | {"kernel.architecture": huge}, out="a")
    assert np.isfinite(read_final_pixels("a")).all()


def test_a_job_too_large_is_refused_before_anything_is_written(small_dataset):
    with pytest.raises(InputError, match=r"(?s)needs about.*lower train\.count"):
        ganntk.train(data=small_dataset, count=10**6, overrides={"train.guard": False})
    with pytest.raises(InputError, match=r"(?s)needs about.*lower data\.size or train\.count"):
        ganntk.train(data=small_dataset, count=10**9)
    assert ganntk.train(data=small_dataset, overrides=QUICK, dry_run=True).memory > 0
    assert not Path("outputs").exists()


def test_a_moved_run_extends_and_its_config_repeats_both_stretches(small_dataset):
    first = ganntk.train(data=small_dataset, overrides=QUICK, steps=25, out="a")
    shutil.move("a", "b")
    longer = ganntk.train(resume="b", steps=45)
    assert longer.settings.train.restarts == (25,)
    np.testing.assert_array_equal(read_images("b/images-000025"), first.images[..., 0])
    np.testing.assert_array_equal(
        read_final_pixels(ganntk.train("b/config.toml").folder), read_final_pixels("b")
    )
    assert [line["step"] for line in RunDirectory(Path("b")).read_metrics()] == [
        1,
        10,
        20,
        25,
        30,
        40,
        45,
    ]
    for wrong in ({"steps": 30}, {"seed": 3}):
        with pytest.raises(InputError, match="`steps`"):
            ganntk.train(resume="b", **wrong)


def test_moved_and_changed_data_are_noticed(small_dataset):
    shutil.copy(small_dataset, "old.npy")
    ganntk.train(data="old.npy", overrides=QUICK, out="a")
    shutil.move("old.npy", "new.npy")
    for use_run in (lambda **x: ganntk.train(resume="a", **x), lambda **x: ganntk.sample("a", **x)):
        with pytest.raises(InputError, match="new location as `data`"):
            use_run()
        np.save("other.npy", load_fashion_images(40)[:, 1::2, ::2])
        with pytest.raises(InputError, match="have changed"):
            use_run(data="other.npy")
    assert ganntk.train(resume="a", data="new.npy").settings.data.source.endswith("new.npy")
    assert len(ganntk.sample("a").files) == 8


def test_a_full_disk_loses_nothing(small_dataset, monkeypatch):
    whole = ganntk.train(data=small_dataset, overrides=QUICK, out="whole")
    log = RunDirectory.append_metrics

    def fail_on_full_disk(self, record):
        if record["step"] == 20:
            with (self.path / "metrics.jsonl").open("a") as file:
                file.write(json.dumps(record)[:9])
            raise OSError(28, "No space left on device")
        log(self, record)

    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "append_metrics", fail_on_full_disk)
        with pytest.raises(OSError, match="resume='a'"):
            ganntk.train(
                data=small_dataset, overrides=QUICK | {"train.checkpoint_every": 10}, out="a"
            )
    np.testing.assert_array_equal(ganntk.train(resume="a").images, whole.images)
    assert [line["step"] for line in RunDirectory(Path("a")).read_metrics()] == [1, 10, 20, 30]


def test_sample_writes_new_images_in_batches_and_overwrites_nothing(small_dataset):
    trained = ganntk.train(data=small_dataset, overrides=QUICK)
    first = ganntk.sample(count=11, seed=0, out="s")
    kept = read_images("s")
    ganntk.sample(count=3, seed=0, out="s")
    unseeded = ganntk.sample(count=1)
    assert [path.name for path in first.files] == [f"{i:05d}.png" for i in range(11)]
    np.testing.assert_array_equal(read_images("s"), np.concatenate([kept, kept[:3]]))
    everything = [*kept, *trained.images[..., 0], *read_images(unseeded.folder)]
    assert len({image.tobytes() for image in everything}) == 20
