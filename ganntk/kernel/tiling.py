"""Kernel matrices and their gradients, a tile of pairs at a time and sharded over devices.

Tiles are a few rows by many columns. The outer loop holds one strip of columns, and accumulates
their gradient, while the inner loop runs over rows, which the devices take in turn. The backward
pass recomputes each tile, so memory is the matrix, the images and one tile for each device.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import CustomVJPPrimal
from jax.sharding import Mesh
from jaxtyping import Array, Float

from ganntk.backend.xla import count_chunks, fusion_barrier, get_chunk, is_cpu_backend, pad
from ganntk.kernel.engine import Engine, Features
from ganntk.types import Images

# Sizes of a tile's largest array, in values.
CPU_TILE_SIZE = 2**17  # a few such arrays fit a core's cache
ACCELERATOR_TILE_SIZE = 2**26  # every pair of a paper preset, in 0.27 GB
MAX_CPU_TILE_SIZE = 2**22  # how far a tile may outgrow the cache to reach MIN_ROWS
# XLA's CPU loops are a third slower on rows of 32 or 48 columns than on these, and a wider tile
# only adds pairs beyond the diagonal.
CPU_WIDTHS = (64, 96, 128)
# Each tile reads and writes the gradient of its whole strip, which fewer rows do not amortize.
MIN_ROWS = 4
ARRAYS_PER_LAYER = 4  # live at once, at most; a test compares the estimate with XLA's


@dataclass(frozen=True)
class Kernel:
    """An engine and the devices that share its tiles. With no mesh it runs where it is called."""

    engine: Engine
    mesh: Mesh | None = None

    def cross(self, a: Images, b: Images) -> Array:
        """K(a, b)."""
        return _cross(self, a, b)

    def gram(self, images: Images) -> Array:
        """K(images, images), from one triangle."""
        return self.joint(images[:0], images)

    def joint(self, a: Images, b: Images, real_gram: Array | None = None) -> Array:
        """The Gram matrix of [a; b]. `real_gram` is K(a, a), for callers that have cached it."""
        return _joint(self, a, b, real_gram)

    @property
    def device_count(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    def estimate_tile_bytes(self, image_count: int, itemsize: int) -> int:
        """An upper bound on one device's temporary arrays for a tile and its gradient."""
        pair_count = math.prod(self.choose_tile_shape(image_count, image_count))
        array_count = ARRAYS_PER_LAYER * len(self.engine.layers)
        return itemsize * array_count * pair_count * self.engine.pair_size

    def choose_tile_shape(self, row_count: int, column_count: int) -> tuple[int, int]:
        """As many pairs as suit the device, in rows long enough to vectorize, evenly split."""
        pair_size, shard_rows = self.engine.pair_size, -(-row_count // self.device_count)
        tile_size = CPU_TILE_SIZE if is_cpu_backend() else ACCELERATOR_TILE_SIZE
        pair_count = max(tile_size // pair_size, 1)
        if shard_rows * column_count <= pair_count:
            return shard_rows, column_count
        if not is_cpu_backend():
            width = _choose_chunk_size(column_count, math.isqrt(pair_count), 1)
            return _choose_chunk_size(shard_rows, pair_count // width, 1), width
        width = column_count + -column_count % 8  # whole vectors
        if width > CPU_WIDTHS[-1]:
            width = min(CPU_WIDTHS, key=lambda width: -column_count % width)
        max_pairs = max(MAX_CPU_TILE_SIZE // pair_size, 1)
        if width * MIN_ROWS > max_pairs:
            width = _choose_chunk_size(column_count, max(max_pairs // MIN_ROWS, 1), 1)
        max_height = min(max(pair_count // width, MIN_ROWS), max_pairs // width)
        return _choose_chunk_size(shard_rows, max_height, MIN_ROWS), width


def _choose_chunk_size(count: int, max_size: int, multiple: int) -> int:
    """A size of at most `max_size` whose chunks cover `count` with little padding."""
    multiple = multiple if max_size >= multiple else 1
    chunk_count = -(-count // max(max_size // multiple * multiple, 1))
    return -(-count // (chunk_count * multiple)) * multiple


def _split_chunks(images: Images, size: int) -> Float[Array, "chunks size h w c"]:
    """`size` images at a time, padded with zero images."""
    return pad(images, [(0, -len(images) % size)]).reshape(-1, size, *images.shape[1:])


def _compute_chunk_features(engine: Engine, images: Images, size: int) -> Features:
    return jax.vmap(engine.compute_features)(_split_chunks(images, size))


def _fold_tiles(
    kernel: Kernel,
    add_tile: Callable[[Any, Array, Array, Features, Features], Any],
    zeros: Any,
    row_images: Images,
    height: int,
    columns: Features,
    count_rows: Callable[[Array], Array] | None = None,
) -> Any:
    """For each strip of `columns`, fold `add_tile` over chunks of rows, and stack the results.

    `add_tile` takes the total, the index of the chunk's first row, the index of the strip, and the
    features of both. Each device starts from `zeros`, and their results are summed. `count_rows`
    gives the number of rows that a strip needs, where that is not all of them.
    """
    row_count, column_count = len(row_images), count_chunks(columns)
    stride = height * kernel.device_count

    def fold_shard(device: Array) -> Any:
        first_row = device * height
        own_images = _split_chunks(row_images, stride)
        own_images = lax.dynamic_slice_in_dim(own_images, first_row, height, 1)
        rows = jax.vmap(kernel.engine.compute_features)(own_images)

        def fold_strip(column: Array) -> Any:
            strip = get_chunk(columns, column)

            def visit_rows(index: Array | int, total: Any) -> Any:
                row = first_row + index * stride
                return add_tile(total, row, column, get_chunk(rows, index), strip)

            if row_count <= stride:
                return visit_rows(0, zeros)
            end = jnp.minimum(count_rows(column), row_count) if count_rows else row_count
            return lax.fori_loop(jnp.int32(0), -((first_row - end) // stride), visit_rows, zeros)

        if column_count == 1:  # without loops, XLA shares the tile between both passes
            return jax.tree.map(lambda x: x[None], fold_strip(jnp.int32(0)))
        return lax.map(fold_strip, jnp.arange(column_count, dtype=jnp.int32))

    if kernel.mesh is None:
        return fold_shard(jnp.int32(0))
    axes = kernel.mesh.axis_names
    return jax.shard_map(
        lambda: lax.psum(fold_shard(lax.axis_index(axes)), axes),
        mesh=kernel.mesh,
        in_specs=(),
        out_specs=jax.P(),
        check_vma=False,
    )()


def _compute_matrix(kernel: Kernel, a: Images, b: Images, *, upper: bool = False) -> Array:
    """K(a, b). With `upper`, a ends with b, and tiles below that diagonal may be left as zeros."""
    n, m = len(a), len(b)
    height, width = kernel.choose_tile_shape(n, m)

    def store_tile(strip: Array, row: Array, _: Array, a: Features, b: Features) -> Array:
        tile = kernel.engine.compute_tile(a, b)
        return lax.dynamic_update_slice_in_dim(strip, tile, row, 0)

    strips: Array = _fold_tiles(
        kernel,
        store_tile,
        jnp.zeros((n + -n % (height * kernel.device_count), width), a.dtype),
        a,
        height,
        _compute_chunk_features(kernel.engine, b, width),
        (lambda column: n - m + (column + 1) * width) if upper else None,
    )
    return strips.swapaxes(0, 1).reshape(strips.shape[1], -1)[:n, :m]


def _compute_column_gradient(
    kernel: Kernel, a: Images, b: Images, cotangent: Float[Array, "a b"]
) -> Images:
    """The gradient of Σ cotangent · K(a, b) in `b`."""
    n, m = cotangent.shape
    if m == 0:
        return b
    height, width = kernel.choose_tile_shape(n, m)
    cotangent = pad(cotangent, [(0, -n % (height * kernel.device_count)), (0, -m % width)])

    def add_tile_vjp(
        total: Features, row: Array, column: Array, a: Features, b: Features
    ) -> Features:
        tile = lax.dynamic_slice(cotangent, (row, column * width), (height, width))
        return kernel.engine.add_tile_vjp(total, a, b, tile)

    columns, features_vjp = jax.vjp(lambda b: _compute_chunk_features(kernel.engine, b, width), b)
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), columns)
    return jnp.asarray(
        features_vjp(_fold_tiles(kernel, add_tile_vjp, zeros, a, height, columns))[0]
    )


# The kernel is symmetric, so the gradient in a row image is a column gradient too. The forward
# rules save an argument a second time only if it is differentiated, so the other is never traced.

type Saved = tuple[Images, Images, Images | None, Images | None]


def _save_arguments(a: CustomVJPPrimal, b: CustomVJPPrimal) -> Saved:
    return a.value, b.value, a.value if a.perturbed else None, b.value if b.perturbed else None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cross(kernel: Kernel, a: Images, b: Images) -> Array:
    return _compute_matrix(kernel, a, b)


def _cross_forward(kernel: Kernel, a: CustomVJPPrimal, b: CustomVJPPrimal) -> tuple[Array, Saved]:
    return _cross(kernel, a.value, b.value), _save_arguments(a, b)


def _cross_backward(kernel: Kernel, saved: Saved, g: Array) -> tuple[Images | None, ...]:
    a, b, variable_a, variable_b = saved
    return (
        None if variable_a is None else _compute_column_gradient(kernel, b, a, g.T),
        None if variable_b is None else _compute_column_gradient(kernel, a, b, g),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _joint(kernel: Kernel, a: Images, b: Images, real_gram: Array | None) -> Array:
    images = _concatenate(a, b)
    height, width = kernel.choose_tile_shape(len(images), len(b))
    is_one_tile = height * kernel.device_count >= len(images) and width >= len(b)
    if real_gram is None and is_one_tile and len(a):
        # The remaining columns are then the tile that the backward pass needs.
        real_gram = _compute_matrix(kernel, a, a, upper=True)
    upper = _compute_matrix(kernel, images, images if real_gram is None else b, upper=True)
    if real_gram is not None:
        upper = jnp.concatenate([pad(real_gram, [(0, len(b))]), upper], 1)
    return _mirror_upper_triangle(upper)


@fusion_barrier
def _concatenate(a: Array, b: Array) -> Array:
    return jnp.concatenate([a, b])


@fusion_barrier
def _mirror_upper_triangle(matrix: Array) -> Array:
    return jnp.where(jnp.tri(len(matrix), dtype=bool), matrix.T, matrix)


def _joint_forward(
    kernel: Kernel, a: CustomVJPPrimal, b: CustomVJPPrimal, real_gram: CustomVJPPrimal | None
) -> tuple[Array, Saved]:
    gram = _joint(kernel, a.value, b.value, None if real_gram is None else real_gram.value)
    return gram, _save_arguments(a, b)


def _joint_backward(kernel: Kernel, saved: Saved, g: Array) -> tuple[Images | None, ...]:
    a, b, *variables = saved
    images = _concatenate(a, b)
    gradients = (
        None if x is None else _compute_column_gradient(kernel, images, x, g[:, own] + g[own].T)
        for x, own in zip(variables, (slice(len(a)), slice(len(a), None)), strict=True)
    )
    return *gradients, None


_cross.defvjp(_cross_forward, _cross_backward, symbolic_zeros=True)
_joint.defvjp(_joint_forward, _joint_backward, symbolic_zeros=True)
