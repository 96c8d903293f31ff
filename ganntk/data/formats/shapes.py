"""Interpret an array's axes as a stack of images."""

import math

import numpy as np

from ganntk.errors import InputError

CHANNEL_COUNTS = (1, 3, 4)
MIN_FLATTENED_SIDE = 4
SAMPLE_ROWS = 64
# An axis order is accepted if its neighbouring pixels differ by less than this fraction of the
# alternative's. Natural images give 0.2 to 0.5, and noise gives 1.
ROUGHNESS_RATIO = 0.8


def convert_to_channels_last(
    array: np.ndarray, name: str, notes: list[str], may_be_one_image: bool = True
) -> np.ndarray:
    """An (n, h, w, c) view of `array`. Two axes are flattened images, unless they look like one."""
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} holds {array.dtype} values, not pixels")
    images = array[..., None] if array.ndim == 3 else array
    unflattened = _unflatten_rows(array) if array.ndim == 2 and array.size else None
    if unflattened is not None and not (may_be_one_image and _is_one_image(array, unflattened)):
        images = unflattened
        notes.append(f"read each row of {array.shape[1]:,} values as a square image")
    elif images.ndim == 4 and images.shape[3] not in CHANNEL_COUNTS:
        images = np.moveaxis(images, 1, -1)
    is_one_rgb_image = array.ndim == 3 and array.shape[2] == 3
    if (
        images.ndim != 4
        or images.shape[3] not in CHANNEL_COUNTS
        or is_one_rgb_image
        or not array.size
    ):
        raise InputError(
            f"{name} has shape {array.shape}, which is not a stack of images or is ambiguous",
            "reshape it to (N, H, W), (N, H, W, C) or (N, C, H, W), with 1, 3 or 4 channels",
        )
    return images


def find_square_shape(value_count: int) -> tuple[int, int] | None:
    """The side and channel count of a square grey or RGB image with this many values."""
    for channels in (1, 3):
        side = math.isqrt(value_count // channels)
        if side >= MIN_FLATTENED_SIDE and side * side * channels == value_count:
            return side, channels
    return None


def _unflatten_rows(rows: np.ndarray) -> np.ndarray | None:
    """Square images, or None if the row length or the order of the channels does not fit."""
    if (shape := find_square_shape(rows.shape[1])) is None:
        return None
    side, channels = shape
    images = rows.reshape(-1, side, side, channels)
    if channels == 3:
        planar = rows.reshape(-1, 3, side, side).transpose(0, 2, 3, 1)
        interleaved_roughness, planar_roughness = map(_measure_roughness, (images, planar))
        if planar_roughness < ROUGHNESS_RATIO * interleaved_roughness:
            images = planar
        elif interleaved_roughness > ROUGHNESS_RATIO * planar_roughness:
            return None
    return images


def _is_one_image(rows: np.ndarray, unflattened: np.ndarray) -> bool:
    """In a single image, consecutive rows are neighbours, and so resemble each other."""
    return len(rows) > 1 and _measure_difference(rows, 0) < _measure_roughness(unflattened) / 2


def _measure_roughness(images: np.ndarray) -> float:
    return (_measure_difference(images, 1) + _measure_difference(images, 2)) / 2


def _measure_difference(array: np.ndarray, axis: int) -> float:
    sample = array[max(0, (len(array) - SAMPLE_ROWS) // 2) :][:SAMPLE_ROWS]
    return float(np.abs(np.diff(sample.astype(np.float32), axis=axis)).mean())
