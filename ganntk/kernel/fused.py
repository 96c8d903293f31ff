"""The fused engine: networks of conv, dense and ReLU layers, from differences between pixels."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ganntk.backend.xla import add_all, fusion_barrier, get_matmul_precision, is_cpu_backend, pad
from ganntk.config.architecture import RELU, Conv, Dense, Layers
from ganntk.kernel.polynomial import PolynomialRecursion, fit_polynomial
from ganntk.kernel.recursion import LayerRecursion, Norms, RecursionVjp, Stage, should_unroll_rows
from ganntk.kernel.windows import AxisWindow, Window, sum_axes
from ganntk.types import Images, ImageShape

UNROLLED_PIXELS = 16  # differences in one loop, which is then limited by arithmetic and not memory


class BlockFeatures(NamedTuple):
    """A block is the largest rectangle of pixels that no window of the first layer splits."""

    blocks: Array  # (height, width, values of a block, images)
    norms: Norms


def is_fusable(layers: Layers) -> bool:
    return all(isinstance(layer, Conv | Dense) or layer == RELU for layer in layers)


@dataclass(frozen=True)
class FusedEngine:
    layers: Layers
    shape: ImageShape
    name = "fused"

    @functools.cached_property
    def _first_window(self) -> Window:
        layer = self.layers[0]
        assert isinstance(layer, Conv | Dense)
        height, width, _ = self.shape
        return AxisWindow.from_layer(layer, height), AxisWindow.from_layer(layer, width)

    @functools.cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The first stage slides over blocks, and each later one over the previous outputs."""
        height, width, channels = self.shape
        stages: list[Stage] = []
        for layer, next_layer in zip(self.layers, (*self.layers[1:], None), strict=True):
            if isinstance(layer, Conv | Dense):
                rows, columns = (AxisWindow.from_layer(layer, size) for size in (height, width))
                weight = layer.weight_variance / (rows.size * columns.size * channels)
                if not stages:
                    rows, columns = rows.convert_to_blocks(), columns.convert_to_blocks()
                stages.append(
                    Stage((rows, columns), weight, layer.bias_variance, next_layer == RELU)
                )
                height, width, channels = rows.output_size, columns.output_size, 1
        return tuple(stages)

    @property
    def pair_size(self) -> int:
        return math.prod(axis.input_size for axis in self.stages[0].window)

    def select_recursion(self, dtype: DTypeLike) -> LayerRecursion | PolynomialRecursion:
        polynomial = fit_polynomial(self.stages) if dtype == jnp.float32 else None
        return polynomial or LayerRecursion(self.stages)

    def compute_features(self, images: Images) -> BlockFeatures:
        blocks = _split_blocks(_move_images_last(images), self._first_window)
        squared_norms = _sum_squares(blocks)
        return BlockFeatures(
            blocks, self.select_recursion(images.dtype).compute_norms(squared_norms)
        )

    def compute_tile(self, a: BlockFeatures, b: BlockFeatures) -> Float[Array, "a b"]:
        return self._propagate(a, b)[0]

    def add_tile_vjp(
        self,
        total: BlockFeatures,
        a: BlockFeatures,
        b: BlockFeatures,
        cotangent: Float[Array, "a b"],
    ) -> BlockFeatures:
        distance_gradient, norm_gradients = self._propagate(a, b)[1](cotangent)
        blocks = total.blocks + _compute_distance_vjp(a.blocks, b.blocks, distance_gradient)
        return BlockFeatures(blocks, tuple(map(jnp.add, total.norms, norm_gradients)))

    def _propagate(self, a: BlockFeatures, b: BlockFeatures) -> tuple[Array, RecursionVjp]:
        distances = _compute_distances(a.blocks, b.blocks)
        return self.select_recursion(distances.dtype).propagate(distances, a.norms, b.norms)


@fusion_barrier
def _move_images_last(images: Array) -> Array:
    return images.reshape(len(images), -1).T.reshape(*images.shape[1:], len(images))


@functools.partial(fusion_barrier, static_argnames="window")
def _split_blocks(x: Float[Array, "h w c n"], window: Window) -> Float[Array, "rows columns p n"]:
    rows, columns = window
    x = pad(x, [(axis.pad_before, axis.pad_after) for axis in window])
    column_count = columns.padded_size // columns.block_size
    x = x.reshape(-1, rows.block_size, column_count, columns.block_size, *x.shape[2:])
    return x.swapaxes(1, 2).reshape(len(x), column_count, -1, x.shape[-1])


@fusion_barrier
def _sum_squares(blocks: Array) -> Array:
    if blocks.shape[2] <= UNROLLED_PIXELS:
        return add_all(blocks[:, :, i] ** 2 for i in range(blocks.shape[2]))
    return sum_axes(blocks**2, (2,))


def _sum_squared_differences(a: Array, b: Array) -> Array:
    return add_all((a[:, :, i, :, None] - b[:, :, i, None, :]) ** 2 for i in range(a.shape[2]))


_sum_in_own_loop = fusion_barrier(_sum_squared_differences)


@fusion_barrier
def _slice_pixels(a: Array, b: Array, start: Array) -> list[Array]:
    return [lax.dynamic_slice_in_dim(x, start, UNROLLED_PIXELS, 2) for x in (a, b)]


def _compute_distances(
    a: Float[Array, "h w p a"], b: Float[Array, "h w p b"]
) -> Float[Array, "h w a b"]:
    """‖a - b‖² for each block, from differences: a matrix product would cancel its digits."""
    pass_count = (a.shape[2] - 1) // UNROLLED_PIXELS
    if pass_count and not is_cpu_backend():  # where a reduction is one fast kernel
        return ((a[..., :, None] - b[..., None, :]) ** 2).sum(2)
    total = _sum_in_own_loop(*(x[:, :, pass_count * UNROLLED_PIXELS :] for x in (a, b)))

    def add_pass(index: Array, total: Array) -> Array:
        return total + _sum_squared_differences(*_slice_pixels(a, b, index * UNROLLED_PIXELS))

    return jnp.asarray(lax.fori_loop(0, pass_count, add_pass, total) if pass_count else total)


def _compute_distance_vjp(
    a: Float[Array, "h w p a"], b: Float[Array, "h w p b"], cotangent: Float[Array, "h w a b"]
) -> Float[Array, "h w p b"]:
    if should_unroll_rows(a.shape[3]):
        rows = range(a.shape[3])
        return 2 * add_all(cotangent[:, :, i, None] * (b - a[..., i, None]) for i in rows)
    product = jnp.matmul(a, cotangent, precision=get_matmul_precision())
    return 2 * (b * sum_axes(cotangent, (2,))[:, :, None] - product)
