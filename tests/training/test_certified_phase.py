import math

import jax
import numpy as np
import pytest

import ganntk
from tests.support import QUICK, invoke, read_final_pixels

TWO_PHASES = QUICK | {"train.steps": 150, "train.certified_steps": 50}


@pytest.fixture(scope="module")
def run(small_dataset, tmp_path_factory):
    return ganntk.train(
        data=small_dataset, overrides=TWO_PHASES, out=tmp_path_factory.mktemp("run")
    )


def test_minimum_stays_under_the_bound_and_the_loss_falls(run):
    lines = [line for line in run.metrics if line["phase"] == "certified"]
    assert [line["phase_step"] for line in lines] == [1, *range(5, 51, 5)]
    assert all(line["certified"] for line in lines)
    losses = np.float32([line["loss"] for line in lines])
    assert (np.diff(losses) <= 4 * np.finfo(np.float32).eps * losses[1:]).all()
    assert losses[-1] < losses[0] - 1e-3
    for line in lines[1:]:
        bound = math.sqrt(2 * line["D"] * line["beta"] * line["M"] / (line["phase_step"] - 1))
        assert line["min_grad_norm_sq"] <= line["bound"] == pytest.approx(bound)
    assert run.summary["slope"] < 0
    assert "certified at each of the last 50 steps" in (run.folder / "report.html").read_text()
    assert (run.folder / "plots/certificate.svg").exists()


def test_returned_images_are_the_output_of_the_certified_descent(run):
    pixels = np.rint(255 * read_final_pixels(run.folder))
    assert (pixels == run.images).all((1, 2, 3)).sum() == 8 - run.summary["copies_found"] > 0


def test_run_stopped_in_either_phase_resumes_bit_for_bit(run, small_dataset):
    def stop_in_both_phases(event):
        return event.step in (100, 101, 120)

    ganntk.train(data=small_dataset, overrides=TWO_PHASES, out="a", callback=stop_in_both_phases)
    for _ in range(3):
        resumed = ganntk.train(resume="a", callback=stop_in_both_phases)
    np.testing.assert_array_equal(read_final_pixels("a"), read_final_pixels(run.folder))
    assert [x | {"seconds": 0} for x in resumed.metrics] == [
        x | {"seconds": 0} for x in run.metrics
    ]


def test_extension_ends_with_a_certified_phase_of_its_own(small_dataset):
    ganntk.train(data=small_dataset, overrides=TWO_PHASES, out="a")
    result = invoke("train", "--resume", "a", "--steps", 190)
    first, second, third, *_ = result.stdout.splitlines()
    assert first.startswith("finished:    190 steps")
    assert second.startswith("certified:")
    assert second.endswith("over the last 20 steps")
    assert "not image quality" in third
    assert "certified T=20" in result.stderr


def test_certificate_fails_if_a_term_reports_a_wrong_gradient(small_dataset):
    @jax.custom_gradient
    def flatten_with_reversed_gradient(images):
        return images.reshape(len(images), -1), lambda cotangent: -cotangent.reshape(images.shape)

    terms = [ganntk.LossTerm(flatten_with_reversed_gradient, time=1.0)]
    result = ganntk.train(data=small_dataset, overrides=TWO_PHASES, steps=20, terms=terms)
    assert (result.summary["phase"], result.summary["certified"]) == ("certified", False)
    assert result.summary["bound"] is None


def test_the_minimum_of_the_theorem_preset_falls_from_the_start():
    metrics = ganntk.train("theorem", steps=40).metrics
    minima = [line["min_grad_norm_sq"] for line in metrics]
    assert minima[0] > 3 * minima[1] > 3 * minima[2]
    assert metrics[-1]["certified"]
