"""Trivial generators, against which the metrics of a real one are read."""

import numpy as np

from ganntk.backend.filters import to_uint8
from ganntk.types import Pixels

MAX_GAUSSIAN_FIT_IMAGES = 4096


def sample_gaussian_fit(training: Pixels, count: int, rng: np.random.Generator) -> Pixels:
    """Samples from the Gaussian with the mean and covariance of the pixels."""
    rows = rng.permutation(len(training))[:MAX_GAUSSIAN_FIT_IMAGES]
    pixels = training[rows].astype(np.float32) / 255
    mean, weights = pixels.mean(0), rng.standard_normal((count, len(pixels)), np.float32)
    return to_uint8(
        np.clip(mean + np.tensordot(weights, pixels - mean, 1) / len(pixels) ** 0.5, 0, 1)
    )


def sample_copies(training: Pixels, count: int, rng: np.random.Generator) -> Pixels:
    """Training images, repeated only once all have been used."""
    return np.asarray(training[np.resize(rng.permutation(len(training)), count)])
