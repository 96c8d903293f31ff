"""What a format's reader returns."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ganntk.data.files import File
from ganntk.data.labels import Labels, LabelValues, parse_labels
from ganntk.data.limits import check_unpacked_size
from ganntk.data.splits import SplitChoice
from ganntk.errors import InputError


@dataclass
class RawDataset:
    """One split of a source. Image files are still encoded, and arrays may still be on disk."""

    items: np.ndarray | Sequence[File]  # (n, h, w, c) of any dtype, or image files
    labels: Labels | None = None
    split: SplitChoice | None = None  # None for a format that has no splits
    supported_keys: Collection[str] = ()  # which of "subset", "column" and "label" were applied
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # 1, -1 or 0 for each item
    ignored: Counter[str] = field(default_factory=Counter)  # unused files, by suffix
    notes: list[str] = field(default_factory=list)


@dataclass
class ArrayPart:
    """The images of one file or array."""

    images: np.ndarray  # (n, h, w, c)
    labels: LabelValues | None
    label_origin: str  # names the labels in messages

    def __post_init__(self) -> None:
        if self.labels is not None and len(self.labels) != len(self.images):
            raise InputError(
                f"{self.label_origin} has {len(self.labels):,} labels "
                f"for {len(self.images):,} images"
            )


def concatenate_parts(parts: Sequence[ArrayPart], class_names: Sequence[str] = ()) -> RawDataset:
    images, values = parts[0].images, parts[0].labels
    if len(parts) > 1:
        if len(shapes := {part.images.shape[1:] for part in parts}) > 1:
            raise InputError(
                f"the source's arrays hold images of different shapes: {sorted(shapes)}",
                "choose one with data.subset or data.split",
            )
        check_unpacked_size(sum(part.images.nbytes for part in parts), "data.source")
        images = np.concatenate([part.images for part in parts])
        values = _concatenate_labels(parts)
    raw = RawDataset(images)
    if values is not None:
        origin = next(part.label_origin for part in parts if part.labels is not None)
        raw.labels = parse_labels(values, origin, raw.notes, class_names)
    return raw


def _concatenate_labels(parts: Sequence[ArrayPart]) -> LabelValues | None:
    arrays = [part.labels for part in parts if isinstance(part.labels, np.ndarray)]
    if len(arrays) == len(parts) and len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    if all(part.labels is None for part in parts):
        return None
    return [
        value
        for part in parts
        for value in ([None] * len(part.images) if part.labels is None else part.labels)
    ]
