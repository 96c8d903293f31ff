import numpy as np
import pytest

import ganntk
from tests.support import QUICK, read_final_pixels

RATE, SCALE = 1e-3, 30.0  # the gradient of the loss is negligible beside this noise
NOISY = QUICK | {
    "train.batch": "all",
    "train.guard": False,
    "train.optimizer": "gd",
    "train.learning_rate": RATE,
    "train.gradient_noise": SCALE,
    "train.certified_steps": "auto",
    "train.noise": 0.01,  # no pixel starts near a bound
    "train.log_every": 1,
    "train.steps": 3,
}


def train_step_by_step(small_dataset, out, seed=0):
    """The pixels after each step of a run that is stopped and resumed at every step."""
    ganntk.train(data=small_dataset, overrides=NOISY, seed=seed, out=out, callback=lambda _: True)
    pixels = [read_final_pixels(out)]
    for _ in range(NOISY["train.steps"] - 1):
        ganntk.train(resume=out, callback=lambda _: True)
        pixels.append(read_final_pixels(out))
    return np.array(pixels)


def test_noise_is_annealed_independent_and_identical_after_a_resume(small_dataset):
    pixels = train_step_by_step(small_dataset, "resumed")
    result = ganntk.train(data=small_dataset, overrides=NOISY)
    np.testing.assert_array_equal(read_final_pixels(result.folder), pixels[-1])
    assert not any(line["certified"] or line["bound"] for line in result.metrics)

    updates = np.diff(pixels, axis=0).reshape(2, -1)
    np.testing.assert_allclose(updates.std(1), RATE * SCALE / np.array([5, 7]), rtol=0.05)
    other_seed = np.diff(train_step_by_step(small_dataset, "other", seed=1), axis=0).reshape(2, -1)
    assert np.abs(np.corrcoef(updates, other_seed) - np.eye(4)).max() < 0.1


def test_default_optimizer_has_no_certified_phase_with_noise(small_dataset):
    overrides = QUICK | {"train.gradient_noise": 1e-3, "train.certified_steps": "auto"}
    settings = ganntk.train(data=small_dataset, overrides=overrides, dry_run=True).settings
    assert settings.train.certified_steps == 0


@pytest.mark.parametrize(
    "override", [{"train.certified_steps": 1}, {"train.learning_rate": "auto"}]
)
def test_noise_is_refused_with_a_line_search(small_dataset, override):
    with pytest.raises(ganntk.InputError, match=r"train\.gradient_noise"):
        ganntk.train(data=small_dataset, overrides=NOISY | override)
