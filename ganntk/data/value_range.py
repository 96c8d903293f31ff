"""Which stored values are black and white, and scaling them to uint8."""

from typing import Literal, NamedTuple

import numpy as np

from ganntk.errors import InputError

type SampleType = Literal["8-bit", "integer", "float"]

BIT_DEPTHS = (8, 10, 12, 14, 16)  # what cameras and scanners produce
OVERSHOOT = 0.05  # the fraction of a float range by which rounding or resampling may exceed it


class ValueRange(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:.8g} to {self.high:.8g}"


type ValueRanges = dict[SampleType, ValueRange]

FORMAT_RANGES: ValueRanges = {
    "8-bit": ValueRange(0, 255),
    "integer": ValueRange(0, 65535),
    "float": ValueRange(0, 1),
}


def get_sample_type(dtype: np.dtype) -> SampleType:
    return "8-bit" if dtype == np.uint8 else "float" if dtype.kind in "bf" else "integer"


def measure_range(values: np.ndarray) -> ValueRange:
    return ValueRange(float(values.min()), float(values.max()))


def merge_ranges(ranges: list[ValueRange]) -> ValueRange:
    return measure_range(np.array(ranges))


def guess_range(sample_type: SampleType, observed: ValueRange) -> ValueRange | None:
    """The conventional range that the observed values belong to, or None if that is ambiguous."""
    low, high = observed
    if sample_type == "float":
        # With each candidate, whether the values use enough of it to rule out another scale.
        candidates = {
            ValueRange(0, 1): high > 1 / 255 or low == high == 0,
            ValueRange(-1, 1): low < -0.5,
            ValueRange(0, 255): high > 127,
        }
        for candidate, is_plausible in candidates.items():
            margin = OVERSHOOT * (candidate.high - candidate.low)
            if is_plausible and candidate.low - margin <= low and high <= candidate.high + margin:
                return candidate
        return None
    if low >= 0 and high == 1:
        return None  # a binary image, or an almost black one
    for bits in (*BIT_DEPTHS, 32):
        offset = 2 ** (bits - 1) if low < 0 else 0
        if -offset <= low and high < 2**bits - offset:
            is_plausible = (not offset and bits in BIT_DEPTHS) or high - low > 2 ** (bits - 1)
            return ValueRange(-offset, 2**bits - 1 - offset) if is_plausible else None
    return None


def infer_range(sample_type: SampleType, observed: ValueRange, name: str) -> ValueRange:
    if (value_range := guess_range(sample_type, observed)) is None:
        raise InputError(
            f"{name} holds {sample_type} values from {observed}, so its scale is ambiguous",
            "set data.range to the values of black and white, "
            f"such as [{observed.low:.8g}, {max(observed.high, observed.low + 1e-3):.8g}]",
        )
    return value_range


def scale_to_uint8(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """A new array. Values outside the range are clipped."""
    low, high = value_range
    if values.dtype == np.uint8 and value_range == FORMAT_RANGES["8-bit"]:
        return values.copy()
    scaled = (values - np.float64(low) if low else values) * np.float32(255 / (high - low))
    return np.asarray(np.rint(scaled, out=scaled).clip(0, 255, out=scaled), np.uint8)


def describe_scaling(
    sample_type: SampleType, observed: ValueRange, value_range: ValueRange
) -> list[str]:
    """Notes on a scale that is not the obvious one, on clipping and on very dark images."""
    notes = []
    span = value_range.high - value_range.low
    if sample_type == "integer" or value_range != FORMAT_RANGES[sample_type]:
        notes.append(
            f"read {sample_type} values from {observed} on a scale of {value_range}; "
            "data.range chooses"
        )
    if max(value_range.low - observed.low, observed.high - value_range.high) > span / 255:
        notes.append(f"clipped values from {observed} to the range {value_range}")
    if 0 < observed.high - value_range.low < span / 8:
        notes.append(
            f"the images are dark: they reach {observed.high:.8g} of {value_range.high:.8g}; "
            "data.range sets the value of white"
        )
    return notes
