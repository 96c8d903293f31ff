"""Image filters for NumPy and JAX arrays alike. `axis` arguments make them independent of layout.

They add up slices, because both libraries are slow at a reduction over a short axis.
"""

import functools
import operator
from typing import Any

import numpy as np


def _slice_axis(x: Any, axis: int, *bounds: int) -> Any:
    return x[(slice(None),) * (axis % x.ndim) + (slice(*bounds),)]


def _add_slices(x: Any, axis: int, period: int) -> Any:
    """The sum of each run of `period` entries along `axis`. Integers become float32."""
    stop = x.shape[axis] - x.shape[axis] % period
    slices = (_slice_axis(x, axis, start, stop, period) for start in range(period))
    if np.dtype(x.dtype).kind != "f":
        slices = (part.astype(np.float32) for part in slices)
    return functools.reduce(operator.add, slices)


def average_pool(images: Any, factor: int, row_axis: int = 1) -> Any:
    """The mean of each `factor` x `factor` block. Rows and columns left over are dropped."""
    return _add_slices(_add_slices(images, row_axis, factor), row_axis + 1, factor) / factor**2


def to_greyscale(images: Any, channel_axis: int = 3) -> Any:
    """The mean of the channels. The channel axis stays, with length 1."""
    channel_count = images.shape[channel_axis]
    return _add_slices(images, channel_axis, channel_count) / channel_count


@functools.cache
def build_blur_matrix(size: int, sigma: float) -> np.ndarray:
    """A Gaussian blur along one axis, reflected at the borders."""
    source = np.arange(size)
    reflected = np.stack([source, -1 - source, 2 * size - 1 - source])
    weights = np.exp(-((source[:, None, None] - reflected) ** 2) / (2 * sigma**2)).sum(1)
    weights[weights < 1e-12] = 0  # products of denormal numbers are slow
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def to_uint8(images: Any) -> np.ndarray:
    """Pixels in [0, 1] as uint8."""
    return np.asarray(np.rint(np.asarray(images) * 255), np.uint8)


def to_rgb(images: np.ndarray) -> np.ndarray:
    """uint8 grey, RGB or RGBA images as RGB. Transparency is composited over white."""
    if images.shape[-1] == 4:
        alpha = images[..., 3:] / np.float32(255)
        return np.asarray(np.rint(alpha * images[..., :3] + (1 - alpha) * 255), np.uint8)
    return np.broadcast_to(images, (*images.shape[:-1], 3))
