"""Window sums over the two leading axes of an array, and their transposes.

Each is a sum of shifted slices, padded one by one. That fuses into one vectorized loop for each
axis on a CPU, where `reduce_window` is scalar code and padding the whole array is a slow copy.
"""

import functools
import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from ganntk.backend.xla import add_all, fusion_barrier, pad
from ganntk.config.architecture import Conv, Dense, count_output_positions


@dataclass(frozen=True)
class AxisWindow:
    """How a window slides along one axis. A negative `pad_after` crops unused positions."""

    input_size: int
    size: int
    stride: int
    pad_before: int
    output_size: int

    @staticmethod
    def from_layer(layer: Conv | Dense, input_size: int) -> "AxisWindow":
        if isinstance(layer, Dense):
            return AxisWindow(input_size, input_size, input_size, 0, 1)
        output_size = count_output_positions(layer, input_size)
        padding = max((output_size - 1) * layer.stride + layer.size - input_size, 0)
        return AxisWindow(input_size, layer.size, layer.stride, padding // 2, output_size)

    @property
    def padded_size(self) -> int:
        return (self.output_size - 1) * self.stride + self.size

    @property
    def pad_after(self) -> int:
        return self.padded_size - self.pad_before - self.input_size

    @property
    def block_size(self) -> int:
        """The longest run of positions that every window contains entirely or not at all."""
        return math.gcd(self.size, self.stride)

    def convert_to_blocks(self) -> "AxisWindow":
        """The same window, on an axis that is padded already and summed in blocks."""
        sizes = (size // self.block_size for size in (self.padded_size, self.size, self.stride))
        input_size, size, stride = sizes
        return AxisWindow(input_size, size, stride, 0, self.output_size)


type Window = tuple[AxisWindow, AxisWindow]


def _is_global(window: Window) -> bool:
    return all(axis.output_size == 1 and axis.pad_after >= 0 for axis in window)


def _pad_axis(x: Array, axis: int, before: int, size: int, interior: int = 0) -> Array:
    """Shift `x` by `before` along `axis`, dilate it by `interior`, and pad or crop it to `size`."""
    config = [(0, 0, 0)] * x.ndim
    config[axis] = (before, size - before - (x.shape[axis] - 1) * (interior + 1) - 1, interior)
    return lax.pad(x, jnp.zeros((), x.dtype), config)


def _sum_along_axis(x: Array, window: AxisWindow, axis: int) -> Array:
    def select_tap(offset: int) -> Array:
        skipped = max(-(offset // window.stride), 0)  # windows whose tap is in the padding
        start = min(offset + skipped * window.stride, window.input_size)
        stop = min(offset + (window.output_size - 1) * window.stride + 1, window.input_size)
        taps = lax.slice_in_dim(x, start, max(start, stop), window.stride, axis)
        return _pad_axis(taps, axis, skipped, window.output_size)

    return add_all(select_tap(tap - window.pad_before) for tap in range(window.size))


def _spread_along_axis(x: Array, window: AxisWindow, axis: int) -> Array:
    blocks = window.convert_to_blocks()
    return add_all(
        _pad_axis(x, axis, tap, blocks.input_size, blocks.stride - 1) for tap in range(blocks.size)
    )


_sum_in_own_loop = fusion_barrier(_sum_along_axis, ("window", "axis"))
_spread_in_own_loop = fusion_barrier(_spread_along_axis, ("window", "axis"))


@functools.partial(fusion_barrier, static_argnames="axes")
def sum_axes(x: Array, axes: tuple[int, ...]) -> Array:
    """A reduction alone: XLA's CPU backend is several times slower with arithmetic fused in."""
    return x.sum(axes)


def sum_windows(x: Array, window: Window) -> Array:
    """The sum under each window, with zeros outside the grid."""
    if _is_global(window):
        return x if x.shape[:2] == (1, 1) else sum_axes(x, (0, 1))[None, None]
    # A 2x2 window is cheaper in one loop of four taps than in two loops of two.
    sum_rows = _sum_along_axis if window[0].size <= 2 else _sum_in_own_loop
    return _sum_along_axis(sum_rows(x, window[0], 0), window[1], 1)


def spread_windows(x: Array, window: Window) -> Array:
    """The first half of the transpose of `sum_windows`: one value for each block of positions."""
    if _is_global(window):
        return x
    return _spread_in_own_loop(_spread_in_own_loop(x, window[1], 1), window[0], 0)


def expand_blocks(x: Array, window: Window) -> Array:
    """The second half: a value for each position. It is only indexing, so consumers fuse it."""
    if _is_global(window):
        return jnp.broadcast_to(x, (*(axis.input_size for axis in window), *x.shape[2:]))
    for axis, axis_window in enumerate(window):
        x = jnp.repeat(x, axis_window.block_size, axis)
    return pad(x, [(-axis.pad_before, -axis.pad_after) for axis in window])
