"""The loss from a Gram matrix, compared with float64 `expm`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import ganntk
from ganntk.backend.xla import get_matmul_precision
from ganntk.discriminator import lanczos
from ganntk.discriminator.calibration import choose_time
from ganntk.discriminator.chebyshev import is_in_range
from ganntk.discriminator.loss import gram_loss, solve
from ganntk.discriminator.solution import build_labels
from ganntk.discriminator.squaring import solve_by_squaring
from tests.support import compute_dense_loss, compute_relative_error, load_fashion_images

KINDS = ["clothes", "noise", "coinciding", "duplicates and zeros"]
LOSSES = ["squared", "cross-entropy"]


@pytest.fixture(scope="module", params=["lanczos", "squaring", "accelerator squaring"])
def solve_accurately(request):
    """Each full-accuracy solver, whichever this device would choose."""
    solver = lanczos.solve_by_lanczos if request.param == "lanczos" else solve_by_squaring

    @functools.partial(jax.jit, static_argnums=(1, 3))
    def run_solver(gram, real_count, time, loss="squared"):
        with pytest.MonkeyPatch.context() as patch, jax.default_matmul_precision(precision):
            if request.param == "accelerator squaring":
                patch.setattr(jax, "default_backend", lambda: "gpu")
            return solver(gram, build_labels(gram, real_count), time, loss)

    precision = get_matmul_precision()
    return run_solver


solve_cheaply = jax.jit(solve, static_argnums=(1, 3, 4))


@functools.cache
def compute_gram(kind):
    images = load_fashion_images(200).astype(np.float32) / 255
    match kind:
        case "noise":
            images[130:] = np.random.default_rng(0).random(images[130:].shape)
        case "coinciding":
            images[130:] = images[:70]
        case "duplicates and zeros":
            images[1:20], images[100:150] = images[0], 0
        case "all equal":
            images[:] = images[0]
    return np.asarray(ganntk.ntk(images, architecture="fnn"))


compute_expected = functools.cache(
    lambda kind, time, loss: compute_dense_loss(compute_gram(kind), 130, time, loss)
)


def assert_matches(solution, expected, loss_rtol=1e-5, gradient_rtol=1e-3):
    value, gradient = expected
    assert compute_relative_error(solution.loss, value) < loss_rtol
    actual = solution.gram_gradient
    assert compute_relative_error(actual + actual.T, gradient + gradient.T) < gradient_rtol


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("time", [0.01, 0.3, 4, 16, 100])
@pytest.mark.parametrize("kind", KINDS)
def test_loss_and_gradient(kind, time, loss, solve_accurately):
    solution = solve_accurately(compute_gram(kind), 130, float(time), loss)
    assert_matches(solution, compute_expected(kind, time, loss))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("time", [0.01, 0.3, 4, 16, 100])
@pytest.mark.parametrize("kind", KINDS)
def test_chebyshev_series_and_its_fallback(kind, time, loss):
    assert is_in_range(jnp.asarray(compute_gram(kind)), jnp.float32(time)) == (time <= 16)
    solution = solve_cheaply(compute_gram(kind), 130, float(time), 1e-2, loss)
    assert_matches(solution, compute_expected(kind, time, loss))


def test_equal_images_give_the_squared_fraction_of_fakes(solve_accurately):
    solution = solve_accurately(compute_gram("all equal"), 130, 5.0)
    assert solution.loss == pytest.approx(0.35**2, rel=1e-5)
    assert np.isfinite(solution.gram_gradient).all()


@pytest.mark.parametrize("size", [2, 3, 33])
def test_matrices_smaller_than_the_krylov_subspace(size, solve_accurately):
    gram = compute_gram("clothes")[:size, :size]
    assert_matches(solve_accurately(gram, 1, 3.0), compute_dense_loss(gram, 1, 3.0))


def test_float64(solve_accurately):
    gram = compute_gram("clothes").astype(float)
    with jax.enable_x64():
        assert_matches(
            solve_accurately(gram, 130, 7.0), compute_dense_loss(gram, 130, 7.0), 1e-11, 1e-8
        )


@pytest.mark.parametrize("tolerance", [None, 1e-2])
def test_gradient_in_time(tolerance):
    gram = compute_gram("clothes").astype(float)
    with jax.enable_x64():
        actual = jax.jit(jax.grad(lambda g, t: gram_loss(g, 130, t, tolerance)[0], 1))(gram, 7.0)
    after, before = (compute_dense_loss(gram, 130, 7 + step)[0] for step in (1e-4, -1e-4))
    assert compute_relative_error(actual, (after - before) / 2e-4) < 1e-6


def test_cross_entropy_outputs_are_on_the_scale_of_the_labels():
    gram = compute_gram("clothes")
    decay, signs = scipy.linalg.expm(-4.0 * gram.astype(float)), np.repeat([1, -1], [130, 70])
    actual = solve_cheaply(gram, 130, 4.0, 1e-2, "cross-entropy").outputs
    np.testing.assert_allclose(actual, (1 + signs - decay @ signs) / 2, atol=1e-4)


def test_time_out_of_range_gives_nan(monkeypatch, solve_accurately):
    monkeypatch.setattr(lanczos, "SUBSPACE_SIZES", (8,))
    assert np.isnan(solve_accurately(compute_gram("clothes")[:150, :150], 130, 1e5).loss)


@pytest.mark.parametrize("time", [1e3, 3e3, 1e4, 1e8, 1e38, np.nan])
def test_large_time_with_a_tolerance_is_correct_or_nan(time):
    gram = compute_gram("coinciding")
    actual = solve_cheaply(gram, 130, time, 1e-2, "squared").loss
    assert (
        np.isnan(actual)
        if not time <= 3e3
        else compute_relative_error(actual, compute_dense_loss(gram, 130, time)[0]) < 1e-3
    )


def test_chosen_time_fits_the_requested_fraction_of_random_labels():
    gram = compute_gram("clothes")
    time = choose_time(gram, 0.4)
    signs = np.random.default_rng(0).choice([-1, 1], (200, 300))
    values, vectors = np.linalg.eigh(gram.astype(float))
    outputs = vectors @ (-np.expm1(-time * values)[:, None] * (vectors.T @ signs))
    assert (outputs * signs).mean() == pytest.approx(0.4, abs=0.01)
    assert choose_time(10 * gram, 0.4) == pytest.approx(time / 10, rel=0.01)


def test_duplicates_do_not_inflate_the_time():
    expected = choose_time(compute_gram("clothes"), 0.4)
    assert expected / 2 < choose_time(compute_gram("duplicates and zeros"), 0.4) < expected * 2
    assert choose_time(compute_gram("all equal"), 0.4) is None
