"""The pooled, vectorised loss against explicit patches, neural-tangents and `expm`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from ganntk.config.architecture import build_mlp
from ganntk.kernel.neural_tangents import load_stax
from ganntk.optimization import aligned_patches
from ganntk.optimization.aligned_patches import AlignedPatchFeatures
from ganntk.optimization.terms import LossTerm, bind_term
from tests.support import compute_relative_error

SHAPE, REAL_COUNT, DEPTH = (13, 18, 3), 4, 3


def compute_explicit_loss(features, weights, time):
    """`features` is (reals and then the image, c, h, w), and `weights` is (reals, h, w)."""
    stax = load_stax()
    kernel_fn = stax.serial(stax.Dense(1), *[stax.Relu(), stax.Dense(1)] * DEPTH)[2]
    features, losses = features - features[:-1].mean(0), []
    rows, columns = map(aligned_patches._build_window_matrix, features.shape[2:])
    labels = np.arange(len(features)) < REAL_COUNT
    for window in (np.outer(row, column) for row in rows for column in columns):
        patches = (features * np.sqrt(window)).reshape(len(features), -1)
        variance = (patches[:-1] ** 2).sum(1).mean() + aligned_patches.CONTRAST_FLOOR**2
        bias = np.sqrt(aligned_patches.BIAS_FRACTION * variance)
        own = np.sqrt(aligned_patches.SMOOTHING) * bias * np.eye(len(patches))
        vectors = np.c_[patches, np.full(len(patches), bias), own]
        with jax.enable_x64():
            gram = np.asarray(jax.jit(kernel_fn, static_argnums=2)(vectors, None, "ntk"))
        scale = np.r_[(weights * window).sum((1, 2)), 1] / np.sqrt(np.diag(gram))
        outputs = labels - scipy.linalg.expm(-time * gram * np.outer(scale, scale)) @ labels
        losses.append(np.mean((1 - outputs) ** 2))
    return np.mean(losses)


@pytest.mark.parametrize(("reduce", "time"), [(1, 0.3), (2, 40.0)])
def test_loss_and_gradient(reduce, time):
    rng, extractor = np.random.default_rng(0), AlignedPatchFeatures(reduce)
    reals, direction = rng.random((REAL_COUNT, *SHAPE), np.float32), rng.normal(size=SHAPE)
    weights = rng.dirichlet(np.ones(REAL_COUNT), SHAPE[:2]).transpose(2, 0, 1).astype("f4")
    image = 0.7 * reals[0] + 0.3 * reals[1]
    term = LossTerm(extractor, build_mlp(DEPTH, False), time)
    loss = bind_term(term, SHAPE, "float32", "auto", None).aligned_loss

    @jax.jit
    @jax.value_and_grad
    def evaluate(image):
        prepared = loss.prepare(jnp.moveaxis(reals, 3, 1), jnp.asarray(weights))
        return loss.evaluate(image, prepared, "squared")[0]

    def compute_expected(image):
        with jax.enable_x64():
            features = extractor.extract_planar(
                jnp.moveaxis(np.r_[reals, image[None]].astype(float), 3, 1)
            )
            pooled = extractor.pool(jnp.asarray(weights, float))
            return compute_explicit_loss(np.asarray(features), np.asarray(pooled), time)

    value, gradient = evaluate(image)
    after, before = (compute_expected(image + step * direction) for step in (1e-4, -1e-4))
    assert compute_relative_error(value, (after + before) / 2) < 1e-5
    assert compute_relative_error(np.vdot(gradient, direction), (after - before) / 2e-4) < 2e-3
