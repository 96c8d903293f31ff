"""The GA-NTK loss of one image against its own aligned reals, on overlapping patches.

Each patch has a discriminator. Its features are centred on the mean of the reals and normalised,
and the row and column of each real in K are scaled by that real's weight at the patch. D then fits
the real that supplies this part of the image, and all but ignores the others.

Patches are never extracted: their inner products are window means of pixel products. The head axis
is last, where XLA vectorises.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import Chebyshev

from ganntk.backend.filters import to_greyscale
from ganntk.backend.planar import apply_separable, blur
from ganntk.backend.xla import add_all, get_matmul_precision
from ganntk.discriminator.solution import LossName, build_targets, compute_loss, convert_to_outputs
from ganntk.kernel.angles import evaluate_polynomial
from ganntk.optimization.features import FeatureExtractor, Normalization, Offset
from ganntk.types import Images

# Chosen with the constants of `ganntk.neighbours`.
PATCH_SIDE = 8
CHROMA_GAIN, SHARPEN_FRACTION, SHARPEN_SIGMA = 1.5, 0.8, 2.0
# The first layer's bias is this fraction of the reals' variance at the patch, plus a floor of about
# five grey levels, below which a difference does not count.
BIAS_FRACTION, CONTRAST_FLOOR = 0.3, 0.02
# Each image also gets a feature of its own, of this fraction of the bias. No angle is then zero,
# so the loss has no cusp where a patch equals a real one.
SMOOTHING = 0.1
# With a unit diagonal and weights that sum to 1, the trace of K bounds its norm by this.
GRAM_NORM_BOUND = 2.0
SERIES_ACCURACY = 1e-7


@dataclass(frozen=True)
class AlignedPatchFeatures(FeatureExtractor):
    """Sharpened brightness and amplified colour, after pooling `reduce` times."""

    reduce: int = 1

    def extract(self, images: Images, normalization: Normalization, offset: Offset) -> Array:
        return jnp.moveaxis(self.extract_planar(jnp.moveaxis(images, 3, 1)), 1, 3)[None]

    def extract_planar(self, x: Array) -> Array:
        x = self.pool(x)
        grey: Array = to_greyscale(x, -3)
        x = grey + CHROMA_GAIN * (x - grey) if x.shape[-3] > 1 else x
        return x - SHARPEN_FRACTION * blur(x, SHARPEN_SIGMA)

    def pool(self, x: Array) -> Array:
        if self.reduce == 1:
            return x
        return apply_separable(
            x, *(_build_pooling_matrix(side, self.reduce) for side in x.shape[-2:])
        )


class PreparedReals(NamedTuple):
    """All of a term that does not depend on the generated image, for k reals."""

    mean: Array  # (c, h, w) features
    centred: Array  # (k, c, h, w)
    bias: Array  # (heads,)
    inverse_norms: Array  # (k, heads)
    weights: Array  # (k, heads)
    gram: Array  # (k, k, heads), weighted


@dataclass(frozen=True)
class AlignedPatchLoss:
    features: AlignedPatchFeatures
    profile: tuple[float, ...]  # the NTK of unit vectors, as a polynomial in sin(θ/2) - cos(θ/2)
    time: float

    def prepare(self, reals: Array, weights: Array) -> PreparedReals:
        """From (k, c, h, w) reals, and (k, h, w) weights that sum to 1 at each pixel."""
        with jax.default_matmul_precision(get_matmul_precision()):
            features = self.features.extract_planar(reals)
            centred = features - (mean := features.mean(0))[None]
            products = _pool_patches(add_all(x[:, None] * x[None] for x in centred.swapaxes(0, 1)))
            weights = _pool_patches(self.features.pool(weights))
        squares = jnp.einsum("iih->ih", products)
        bias = BIAS_FRACTION * (squares.mean(0) + CONTRAST_FLOOR**2)
        inverse_norms = lax.rsqrt(squares + (1 + SMOOTHING) * bias[None])
        cosines = (products + bias[None, None]) * inverse_norms[:, None] * inverse_norms[None]
        gram = jnp.where(np.eye(len(reals), dtype=bool)[..., None], 1, self._apply_kernel(cosines))
        return PreparedReals(
            mean, centred, bias, inverse_norms, weights, gram * weights[:, None] * weights[None]
        )

    def evaluate(self, image: Array, reals: PreparedReals, loss: LossName) -> tuple[Array, Array]:
        """The loss of one (h, w, c) image and the outputs of D, both averaged over the patches."""
        with jax.default_matmul_precision(get_matmul_precision()):
            centred = self.features.extract_planar(jnp.moveaxis(image, 2, 0)) - reals.mean
            products = _pool_patches(
                add_all(reals.centred[:, c] * x[None] for c, x in enumerate(centred))
            )
            square = _pool_patches(add_all(x * x for x in centred))
        inverse_norm = lax.rsqrt(square + (1 + SMOOTHING) * reals.bias)
        cosines = (products + reals.bias[None]) * reals.inverse_norms * inverse_norm[None]
        border = self._apply_kernel(cosines) * reals.weights
        real_count = len(border)

        def multiply_shifted(vector: Array) -> Array:
            """By K, with its spectrum mapped to [-1, 1]. The image's diagonal entry is 1."""
            real_rows = add_all(reals.gram[i] * vector[i][None] for i in range(real_count))
            last_row = add_all(border * vector[:-1]) + vector[-1]
            rows = jnp.concatenate([real_rows + border * vector[-1][None], last_row[None]])
            return 2 / GRAM_NORM_BOUND * rows - vector

        labels = (jnp.arange(real_count + 1) < real_count).astype(image.dtype)
        targets = jnp.broadcast_to(build_targets(labels, loss)[:, None], (len(labels), len(square)))
        series = jnp.asarray(_fit_exponential(self.time), image.dtype)

        def apply_clenshaw_step(
            state: tuple[Array, Array], coefficient: Array
        ) -> tuple[tuple[Array, Array], None]:
            return (
                coefficient * targets + 2 * multiply_shifted(state[0]) - state[1],
                state[0],
            ), None

        start = series[-1] * targets, jnp.zeros_like(targets)
        (last, previous), _ = lax.scan(apply_clenshaw_step, start, series[-2::-1])
        scores = targets - (last - multiply_shifted(previous))
        return compute_loss(scores.T, loss)[0].mean(), convert_to_outputs(scores.mean(1), loss)

    def _apply_kernel(self, cosines: Array) -> Array:
        half = jnp.clip(cosines / 2, -0.499999, 0.499999)
        return evaluate_polynomial(self.profile, jnp.sqrt(0.5 - half) - jnp.sqrt(0.5 + half))


def count_patches(height: int, width: int) -> int:
    return len(_build_window_matrix(height)) * len(_build_window_matrix(width))


@functools.cache
def _fit_exponential(time: float) -> np.ndarray:
    """The Chebyshev series of exp(-λx) on the spectrum of K, to float32 accuracy."""
    degree = 8 + math.ceil(math.sqrt(-math.log(SERIES_ACCURACY) * time * GRAM_NORM_BOUND))
    series = Chebyshev.interpolate(lambda x: np.exp(-time * x), degree, [0, GRAM_NORM_BOUND]).coef
    return np.asarray(series[: max(2, np.flatnonzero(np.abs(series) > SERIES_ACCURACY)[-1] + 1)])


@functools.cache
def _build_pooling_matrix(side: int, factor: int) -> np.ndarray:
    return np.asarray((np.arange(side) // factor == np.arange(side // factor)[:, None]) / factor)


@functools.cache
def _build_window_matrix(side: int) -> np.ndarray:
    """Triangular windows that overlap by half. Box windows would leave seams."""
    centres = np.linspace(0, side, round(2 * side / PATCH_SIDE) + 1)
    windows = np.maximum(PATCH_SIDE / 2 - np.abs(np.arange(side) + 0.5 - centres[:, None]), 0)
    return np.asarray(windows / windows.sum(1, keepdims=True))


def _pool_patches(maps: Array) -> Array:
    """The window means of (..., h, w) maps, as (..., heads)."""
    pooled = apply_separable(maps, *map(_build_window_matrix, maps.shape[-2:]))
    return pooled.reshape(*maps.shape[:-2], -1)
