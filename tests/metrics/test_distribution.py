"""Each metric of `ganntk evaluate`, against a known value or another library."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view
from skimage.metrics import structural_similarity

from ganntk.metrics import distribution
from ganntk.metrics.ssim import AM_SSIM_WINDOW, compute_best_ssim
from tests.support import build_smooth_images, load_fashion_images

_random = np.random.default_rng(0)
REALS = _random.normal(size=(90, 6))
FAKES = 1.2 * _random.normal(size=(70, 6)) + 0.5


def test_kid_is_the_mean_over_distinct_pairs():
    def mean(pairs):
        return np.mean([(a @ b / 6 + 1) ** 3 for a, b in pairs])

    within = sum(mean(itertools.combinations(x, 2)) for x in (FAKES, REALS))
    expected = within - 2 * mean(itertools.product(FAKES, REALS))
    assert distribution.kid(FAKES, REALS)[0] == pytest.approx(expected)


def test_the_error_of_kid_is_its_spread_over_fresh_samples():
    draws = np.random.default_rng(1).normal(size=(300, 2, 60, 6))
    values, errors = np.transpose([distribution.kid(a + 0.6, b) for a, b in draws])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.15)


def test_frechet_against_scipys_matrix_root():
    a, b = np.cov(FAKES.T), np.cov(REALS.T)
    expected = np.sum((FAKES.mean(0) - REALS.mean(0)) ** 2) + np.trace(
        a + b - 2 * scipy.linalg.sqrtm(a @ b)
    )
    assert distribution.frechet_distance(FAKES, REALS) == pytest.approx(expected)


def test_frechet_with_fewer_vectors_than_features():
    fakes, reals = FAKES[:4], REALS[:5]
    a, b = np.cov(fakes.T), np.cov(reals.T)
    root_trace = np.sqrt(np.linalg.eigvals(a @ b).real.clip(0)).sum()
    expected = np.sum((fakes.mean(0) - reals.mean(0)) ** 2) + np.trace(a + b) - 2 * root_trace
    assert distribution.frechet_distance(fakes, reals) == pytest.approx(expected, rel=1e-6)


def test_neighbourhood_metrics_against_the_prdc_package():
    expected = {"precision": 56 / 70, "recall": 86 / 90, "density": 50 / 70, "coverage": 80 / 90}
    assert distribution.compute_neighbourhood_metrics(FAKES, REALS) == pytest.approx(expected)


@pytest.mark.parametrize("images", [build_smooth_images(24, 20), load_fashion_images(404)])
def test_best_ssim_against_scikit_image_over_every_training_image(images):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
    expected = [max(structural_similarity(x, y, **options) for y in images[4:]) for x in images[:4]]
    np.testing.assert_allclose(compute_best_ssim(images[:4], images[4:]), expected, atol=1e-4)


def test_am_ssim_against_the_definition_with_a_4x4_gaussian_window():
    taps = np.exp(-(np.array([-1.5, -0.5, 0.5, 1.5]) ** 2) / (2 * 1.5**2))

    def average_windows(x):
        return sliding_window_view(x, (4, 4), (0, 1)) @ taps @ taps / taps.sum() ** 2

    def compute_ssim(x, y):
        mx, my, xy, squares = map(average_windows, (x, y, x * y, x * x + y * y))
        luminance = (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)
        structure = (2 * (xy - mx * my) + 0.03**2) / (squares - mx**2 - my**2 + 0.03**2)
        return np.mean(luminance * structure)

    images = build_smooth_images(12, 10)
    expected = [max(compute_ssim(x / 255, y / 255) for y in images[4:]) for x in images[:4]]
    actual = compute_best_ssim(images[:4], images[4:], AM_SSIM_WINDOW)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
