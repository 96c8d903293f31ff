"""A small network from a seed to an image. Its weights are one flat vector, for the optimiser.

No layer looks across the batch, so an image depends on its own seed and class alone.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt32

from ganntk.backend.xla import fusion_barrier
from ganntk.models.latent_prior import LatentPrior
from ganntk.types import Images, ImageShape

type FeatureMap = Float[Array, "_c _h _w _n"]  # with the images last, every loop vectorises

# On random batches, with more latent dimensions the output stays near a Gaussian fit, which the
# kernel cannot tell from the data.
LATENT_SIZE, HIDDEN_SIZE = 12, 256
MAX_FIRST_SIDE = 7  # 28x28 images then take exactly two doublings
OVERSHOOT = 0.03  # lets the output reach black and white


class GeneratorInputs(NamedTuple):
    """Everything that is random in an image. Interpolating these interpolates the images."""

    latent: Float[Array, "n latent"]
    classes: Float[Array, "n classes"]


@dataclass(frozen=True)
class Generator:
    shape: ImageShape
    width: int  # channels after the last doubling
    class_count: int = 1
    latent_size: int = LATENT_SIZE

    @property
    def _feature_shapes(self) -> list[tuple[int, int, int]]:
        """Height, width and channels, from the first grid to the full size."""
        levels = max(1, math.ceil(math.log2(max(self.shape[:2]) / MAX_FIRST_SIDE)))
        return [
            (-(-self.shape[0] // 2**i), -(-self.shape[1] // 2**i), self.width * min(2**i, 8))
            for i in range(levels, -1, -1)
        ]

    @property
    def _matrix_shapes(self) -> list[tuple[int, int]]:
        """Outputs and inputs of each matrix. The last input of each is a constant, for the bias."""
        grids = self._feature_shapes
        sizes = [
            (self.latent_size + self.class_count, HIDDEN_SIZE),
            (HIDDEN_SIZE, math.prod(grids[0])),
            *((4 * a[2], 4 * b[2]) for a, b in itertools.pairwise(grids)),
            (self.width, 9 * self.shape[2]),
        ]
        return [(outputs, inputs + 1) for inputs, outputs in sizes]

    @property
    def activation_count(self) -> int:
        """How many values the layers hold for one image."""
        return sum(map(math.prod, self._feature_shapes))

    def init_weights(self, rng: np.random.Generator, dtype: str) -> np.ndarray:
        """Unit normal weights. Layers scale them as they run, so one rate suits them all."""
        matrices = [rng.standard_normal(layer) for layer in self._matrix_shapes]
        matrices[-1] *= 0.2
        for matrix in matrices:
            matrix[:, -1] = 0
        return np.concatenate([matrix.ravel() for matrix in matrices]).astype(dtype)

    def build_inputs(
        self, seeds: UInt32[Array, " n"], labels: Int[Array, " n"], prior: LatentPrior | None = None
    ) -> GeneratorInputs:
        """With no `prior`, the latents are standard normal."""

        def sample_latent(seed: Array, label: Array) -> Array:
            # The implementation is explicit, so that no setting of JAX changes a seed's image.
            with jax.threefry_partitionable(True):
                key = jax.random.key(seed, impl="threefry2x32")
                if prior is not None:
                    return prior.sample_latent(key, label)
                return jax.random.normal(key, (self.latent_size,), jnp.float32)

        return self.attach_labels(jax.vmap(sample_latent)(seeds, labels), labels)

    def attach_labels(self, latents: Array, labels: Array) -> GeneratorInputs:
        return GeneratorInputs(latents, jax.nn.one_hot(labels, self.class_count, dtype="float32"))

    def __call__(self, weights: Float[Array, " weights"], inputs: GeneratorInputs) -> Images:
        grids, layers = self._feature_shapes, self._matrix_shapes
        parts = jnp.split(weights, np.cumsum([math.prod(layer) for layer in layers])[:-1])
        first, second, *doublings, last = map(jnp.reshape, parts, layers)

        x = jnp.concatenate([inputs.latent, LATENT_SIZE**0.5 * inputs.classes], 1).astype(
            weights.dtype
        )
        x = _activate(_affine(x.T, first))
        x = _activate(_affine(x, second).reshape(grids[0][2], *grids[0][:2], -1))
        for matrix, grid in zip(doublings, grids[1:], strict=True):
            x = _activate(_conv_transpose(x, matrix)[:, : grid[0], : grid[1]])
        x = (1 + 2 * OVERSHOOT) * jax.nn.sigmoid(_to_rgb(x, last)) - OVERSHOOT
        return jnp.swapaxes(x + lax.stop_gradient(jnp.clip(x, 0, 1) - x), 0, 3)


@fusion_barrier
def _matmul(matrix: Array, x: Array) -> Array:
    flat = jnp.dot(matrix, x.reshape(len(x), -1), precision="highest")
    return flat.reshape(-1, *x.shape[1:])


def _affine(x: Array, matrix: Array) -> Array:
    with_constant = jnp.concatenate([x, jnp.full_like(x[:1], len(x) ** 0.5 / 4)])
    return jnp.asarray(_matmul(matrix / len(x) ** 0.5, with_constant))


def _activate(x: Array) -> Array:
    """A leaky ReLU, then unit RMS at each position: else a high rate saturates the image."""
    x = jnp.where(x > 0, x, 0.2 * x)
    return x * lax.rsqrt(_matmul(jnp.full((1, len(x)), 1 / len(x), x.dtype), x * x) + 1e-2)


def _conv_transpose(x: FeatureMap, matrix: Array) -> FeatureMap:
    """A 4x4 transposed convolution of stride 2, as a matrix product: XLA's is slow on a CPU."""
    _, height, width, n = x.shape
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    corners = [x[:, i : i + height + 1, j : j + width + 1] for i in (0, 1) for j in (0, 1)]
    x = _affine(jnp.concatenate(corners), matrix).reshape(2, 2, -1, height + 1, width + 1, n)
    x = x.transpose(2, 3, 0, 4, 1, 5).reshape(-1, 2 * height + 2, 2 * width + 2, n)
    return x[:, 1:-1, 1:-1]


def _to_rgb(x: FeatureMap, matrix: Array) -> FeatureMap:
    """A 3x3 convolution to few channels: the product first, and then the shifts."""
    _, height, width, _ = x.shape
    taps = jnp.split(jnp.pad(_affine(x, matrix), [(0, 0), (1, 1), (1, 1), (0, 0)]), 9)
    shifted = (x[:, i // 3 : i // 3 + height, i % 3 : i % 3 + width] for i, x in enumerate(taps))
    return jnp.asarray(sum(shifted)) / 3
