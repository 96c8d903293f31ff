"""The prepared images that training sees."""

import functools
import hashlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ganntk.data.splits import SplitChoice
from ganntk.data.value_range import ValueRanges
from ganntk.types import ImageShape, Pixels

HASH_CHUNK_BYTES = 2**22


@dataclass
class Dataset:
    images: Pixels
    classes: list[str] | None  # one for each image
    available: int  # images in the source's split, before any filter or limit
    sizes: Counter[tuple[int, int]]  # the originals' (height, width)
    skipped: dict[str, str]  # why each unreadable image was left out
    ignored: Counter[str]  # unused files, by suffix
    file_names: list[str] | None = None  # relative to the source; None for arrays
    notes: list[str] = field(default_factory=list)  # what was ignored, chosen or changed
    ranges: ValueRanges = field(default_factory=dict)  # the stored values of black and white
    split: SplitChoice = field(default_factory=SplitChoice)

    @property
    def shape(self) -> ImageShape:
        _, height, width, channels = self.images.shape
        return height, width, channels

    @property
    def is_points(self) -> bool:
        """Two values are a point in the plane, not an image."""
        return self.shape == (1, 2, 1)

    @functools.cached_property
    def class_sizes(self) -> dict[str, int]:
        """In the order of the names. Empty without labels."""
        return dict(sorted(Counter(self.classes or ()).items()))

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Each image's index in `class_sizes`."""
        indices = {name: index for index, name in enumerate(self.class_sizes)}
        return np.array([indices[name] for name in self.classes or ()], int)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the pixels alone. Stored runs hold it, so its definition is fixed."""
        digest = hashlib.sha256(repr(self.images.shape).encode())
        digest.update(self.images.data)
        return digest.hexdigest()

    @functools.cached_property
    def distinct_indices(self) -> np.ndarray:
        """The index of the first of each set of equal images, ascending."""
        rows = self.images.reshape(len(self.images), -1)
        _, groups, counts = np.unique(_hash_rows(rows), return_inverse=True, return_counts=True)
        is_first = counts[groups] == 1
        # The fast hash can collide, so images that share it are compared by a strong one.
        first: dict[bytes, int] = {}
        for index in np.flatnonzero(~is_first).tolist():
            first.setdefault(hashlib.sha256(rows[index].tobytes()).digest(), index)
        is_first[list(first.values())] = True
        return np.flatnonzero(is_first)

    def describe(self) -> str:
        count, height, width, channels = self.images.shape
        if self.is_points:
            return f"{count:,} points in the plane"
        kind = {1: "grey", 3: "colour", 4: "RGBA"}[channels]
        return f"{count:,} {kind} images of {height}x{width}"


def _hash_rows(rows: np.ndarray) -> np.ndarray:
    """A random linear function of each row's 32-bit words, modulo 2**64."""
    padding = -rows.shape[1] % 4
    weights = np.random.default_rng(0).integers(2**64, size=-(-rows.shape[1] // 4), dtype=np.uint64)
    chunks = np.array_split(rows, 1 + rows.size // HASH_CHUNK_BYTES)
    padded = (np.ascontiguousarray(np.pad(chunk, [(0, 0), (0, padding)])) for chunk in chunks)
    return np.concatenate([chunk.view(np.uint32) @ weights for chunk in padded])
