"""Load a data set: locate its source, read it, select images and prepare them."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ganntk.config.data import CHANNEL_COUNTS, DATA_NAMES, DEMO, DataSettings
from ganntk.data import named, toys
from ganntk.data.dataset import Dataset
from ganntk.data.formats import read_path
from ganntk.data.formats.arrays import read_in_memory
from ganntk.data.limits import check_count
from ganntk.data.prepare import prepare_array, prepare_files
from ganntk.data.raw import RawDataset
from ganntk.data.select import select_indices
from ganntk.data.splits import choose_split
from ganntk.data.summary import describe_unused_files
from ganntk.data.text import escape_name
from ganntk.data.value_range import ValueRanges
from ganntk.errors import GanntkError, InputError, find_closest_name
from ganntk.progress import SILENT, Progress


def load_dataset(data: DataSettings, progress: Progress = SILENT) -> Dataset:
    """The images that `data` describes, in the source's order."""
    with ExitStack() as stack:
        return _prepare_dataset(_read_source(data, stack, progress), data, {}, progress)


def build_dataset(images: Any, labels: Any, data: DataSettings) -> Dataset:
    """A data set from a NumPy or JAX array, prepared as the same arrays in an .npz file would be.

    `labels` is None, or one class number or name for each image. `data.source` is not used. The
    result shares no memory with the arguments. Errors call them `data` and `labels`.
    """
    raw = read_in_memory(images, None if data.label == "none" else labels)
    return _prepare_dataset(raw, data.model_copy(update={"source": "data"}), {}, SILENT)


def load_held_out(
    data: DataSettings, limit: int, progress: Progress = SILENT, training: Dataset | None = None
) -> Dataset | None:
    """At most `limit` images of the source's validation or test split, or None if it has none.

    They have the training images' classes, scale, channels and size. `training` is
    `load_dataset(data)`, and saves loading it again. The validation split is preferred unless
    the test split gives more images. A split that cannot be read is reported to `progress`.
    """
    if training is None:
        with ExitStack() as stack:
            raw = _read_source(data, stack, progress)
            if not (raw.split and raw.split.held_out):
                return None
            training = _prepare_dataset(raw, data, {}, progress)
    candidates = []
    for split in training.split.held_out:
        try:
            dataset = _load_matching_split(data, split, limit, training, progress)
        except GanntkError as error:
            progress.say(f"the {split} split is not used as held-out data: {error.message}")
            continue
        candidates.append(dataset)
        if len(dataset.images) == limit:
            break
    return max(candidates, key=lambda dataset: len(dataset.images), default=None)


def _load_matching_split(
    data: DataSettings, split: str, limit: int, training: Dataset, progress: Progress
) -> Dataset:
    channels = next(name for name, count in CHANNEL_COUNTS.items() if count == training.shape[2])
    data = data.model_copy(
        update={"split": split, "limit": limit, "size": training.shape[:2], "channels": channels}
    )
    with ExitStack() as stack:
        raw = _read_source(data, stack, progress)
        if raw.labels and training.classes:
            shared = tuple(training.class_sizes.keys() & raw.labels.names.values())
            if not shared:
                raise InputError("it has none of the training images' classes")
            data = data.model_copy(update={"classes": shared})
        return _prepare_dataset(raw, data, training.ranges, progress)


def _read_source(data: DataSettings, stack: ExitStack, progress: Progress) -> RawDataset:
    if data.source in toys.MODES:
        return toys.draw_points(data.source)
    if data.source in named.DOWNLOADS:
        return named.read_download(data, stack, progress)
    return read_path(
        named.BUNDLED if data.source == DEMO else _locate_path(data.source), data, stack
    )


def _locate_path(source: str) -> Path:
    if not source:
        raise InputError(
            "data.source is empty, so these settings name no training images",
            "set it to a directory, an archive or a file of images",
        )
    path = Path(source)
    if not path.exists():
        siblings = [sibling.name for sibling in path.parent.glob("[!.]*")]
        closest = find_closest_name(path.name, [*DATA_NAMES, *siblings])
        raise InputError(
            f"{escape_name(source)} does not exist", f"the nearest name is {closest!r}"
        )
    return path


def _prepare_dataset(
    raw: RawDataset, data: DataSettings, ranges: ValueRanges, progress: Progress
) -> Dataset:
    name = escape_name(data.source)
    check_count(len(raw.items), name)
    _check_keys_apply(raw, data)
    split = raw.split or choose_split((), data.split)
    if data.label == "none":
        raw.labels = None
    order = select_indices(raw, data)
    limit = len(order) if data.limit == "all" else min(data.limit, len(order))
    file_names = None
    if isinstance(raw.items, np.ndarray):
        prepared = prepare_array(raw.items, np.sort(order[:limit]), data, ranges, name)
    else:
        prepared = prepare_files(raw.items, order, limit, data, ranges, progress)
        file_names = [raw.items[index].name for index in prepared.indices.tolist()]
    dataset = Dataset(
        images=prepared.images,
        classes=raw.labels.get_names(prepared.indices) if raw.labels else None,
        available=len(raw.items),
        sizes=prepared.sizes,
        skipped=prepared.skipped,
        ignored=raw.ignored,
        file_names=file_names,
        ranges=prepared.ranges,
        split=split,
    )
    notes = [*split.build_notes(), *raw.notes, *prepared.notes, *describe_unused_files(dataset)]
    dataset.notes = [escape_name(note) for note in dict.fromkeys(notes)]
    return dataset


def _check_keys_apply(raw: RawDataset, data: DataSettings) -> None:
    """Refuse a choice that the source's format would silently ignore."""
    neutral_values = {"subset": ("infer", "all"), "column": ("infer",), "label": ("infer", "none")}
    for key, neutral in neutral_values.items():
        if (value := getattr(data, key)) not in neutral and key not in raw.supported_keys:
            raise InputError(
                f"data.{key} is {value!r}, but the source has no {key}s to choose from"
            )
