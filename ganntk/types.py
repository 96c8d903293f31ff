"""Array and seed types that every package shares."""

from typing import NamedTuple

import jaxtyping
import numpy as np
from jaxtyping import Float, UInt8

# An alias is evaluated lazily, so this module does not import JAX.
type Images = Float[jaxtyping.Array, "_n _h _w _c"]
type Pixels = UInt8[np.ndarray, "_n _h _w _c"]
type ImageShape = tuple[int, int, int]  # height, width, channels


class SeedPath(NamedTuple):
    """A user's seed, with the indices that give each descent an independent random stream."""

    seed: int
    purpose: int = 0  # 0 for `train`, 1 for `sample`
    batch_index: int = 0
    attempt: int = 0  # 0 for the first descent, then one for each replacement of copies


def cycle_labels(indices: np.ndarray, class_count: int) -> np.ndarray:
    """The label of each index of a class-balanced batch, or of each seed: the classes in turn."""
    return np.asarray(indices % class_count, np.int32)
