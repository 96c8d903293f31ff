"""The public JAX functions."""

import doctest
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import ganntk
from ganntk.api import functional
from tests.support import compute_dense_loss, compute_reference_loss, compute_relative_error

REALS, FAKES, IMAGES = np.random.default_rng(0).random((3, 4, 3, 3, 1), np.float32)
FUNCTIONS_OF_TIME = [
    functools.partial(functional.loss, REALS, FAKES, architecture="fnn"),
    functools.partial(functional.loss_from_gram, np.eye(50), 20),
    functools.partial(functional.predict_discriminator, REALS, FAKES, IMAGES, architecture="fnn"),
]


def test_docstring_examples():
    result = doctest.testmod(functional)
    assert (result.failed, result.attempted > 0) == (0, True)


def test_loss_from_gram_and_its_gradient():
    gram = compute_reference_loss(REALS, FAKES, "fnn", 2.0)[0]
    loss, gradient = compute_dense_loss(gram, 4, 2.0)
    actual = jax.value_and_grad(functional.loss_from_gram)(gram, np.int64(4), time=2.0)
    assert compute_relative_error(actual[0], loss) < 1e-5
    assert compute_relative_error(actual[1], (gradient + gradient.T) / 2) < 1e-3


def predict_by_expm(reals, fakes, images, time):
    """Gradient flow on the outputs, in which `images` are points without a label."""
    gram = compute_reference_loss(reals, np.concatenate([fakes, images]), "fnn", time)[0].copy()
    training_count = len(reals) + len(fakes)
    gram[:, training_count:] = 0
    labels = np.arange(len(gram)) < len(reals)
    return -(scipy.linalg.expm(-time * gram) @ labels)[training_count:]


@pytest.mark.parametrize("time", [0.1, 30.0])
@pytest.mark.parametrize("fakes", [FAKES, REALS[[0, 0, 1, 1]]], ids=["regular", "singular"])
def test_predict_discriminator(fakes, time):
    actual = functional.predict_discriminator(REALS, fakes, IMAGES, architecture="fnn", time=time)
    assert compute_relative_error(actual, predict_by_expm(REALS, fakes, IMAGES, time)) < 1e-4


def test_predict_discriminator_gradient_matches_finite_differences():
    def predict_sum(batches):
        return functional.predict_discriminator(*batches, architecture="fnn", time=2.0).sum()

    batches = np.stack([REALS, FAKES, IMAGES])
    step = 1e-3 * np.random.default_rng(1).normal(size=batches.shape)
    after, before = (predict_by_expm(*(batches + x), 2.0).sum() for x in (step, -step))
    assert (
        compute_relative_error(np.vdot(jax.grad(predict_sum)(batches), step), (after - before) / 2)
        < 1e-3
    )


@pytest.mark.parametrize("function", FUNCTIONS_OF_TIME)
def test_invalid_concrete_time_is_refused(function):
    scalars = [0, -1.0, np.inf, np.nan, np.float32(-1), np.int8(0), np.array(-1.0), jnp.array(-1.0)]
    for time in [*scalars, np.ones(2), np.array("1"), 1j, True]:
        with pytest.raises(ganntk.InputError, match="time must be a positive, finite number"):
            function(time=time)


@pytest.mark.parametrize("function", FUNCTIONS_OF_TIME)
def test_invalid_traced_time_gives_nan(function):
    evaluate = jax.jit(jax.value_and_grad(lambda time: function(time=time).sum()))
    assert np.isfinite(evaluate(1.0)).all()
    for time in (0.0, -1.0, np.inf, np.nan):
        assert np.isnan(evaluate(time)).all()


def test_arrays_of_the_wrong_shape_are_refused():
    with pytest.raises(ganntk.InputError, match=r"a and b .* \(2, 4, 4, 1\) and \(2, 4, 4\)"):
        functional.ntk(np.zeros((2, 4, 4, 1)), np.zeros((2, 4, 4)), architecture="fnn")
    with pytest.raises(ganntk.InputError, match="gram must be a square matrix"):
        functional.loss_from_gram(np.ones((2, 3)), 1, time=1.0)
    for real_count in (0, 3):
        with pytest.raises(ganntk.InputError, match="real_count must be an integer from 1 to 2"):
            functional.loss_from_gram(np.eye(3), real_count, time=1.0)
