"""Load a run's training images, from a source or an array, and verify that they are the same."""

from pathlib import Path
from typing import Any

from ganntk.config.settings import ARRAY_SOURCE, Settings
from ganntk.data import Dataset, build_dataset, load_dataset
from ganntk.errors import InputError, format_argument
from ganntk.progress import Progress
from ganntk.storage.checkpoint import Fingerprint
from ganntk.storage.outputs import CONFIG
from ganntk.storage.run_directory import RunDirectory
from ganntk.training.dataset_cache import DatasetCache
from ganntk.training.provenance import compute_fingerprint

type DataArgument = str | Path | Any  # a source, or an array of images


class MissingDataError(InputError):
    """A run's training images no longer exist where it read them."""


def get_source(data: DataArgument | None) -> str | Path | None:
    """The value of `data.source` for the `data` argument."""
    if isinstance(data, DatasetCache):
        return data.source
    return data if data is None or isinstance(data, str | Path) else ARRAY_SOURCE


def load_data(
    settings: Settings, data: DataArgument | None, labels: Any, progress: Progress
) -> Dataset:
    """`data` is used only if it is an array: any other source is in `settings`."""
    if not isinstance(data, str | Path | DatasetCache | None):
        return build_dataset(data, labels, settings.data)
    if labels is not None:
        raise InputError("`labels` can be given only with an array as `data`")
    if settings.data.source == ARRAY_SOURCE:
        raise InputError(
            "these settings come from a run on an array in memory",
            "pass that array, or a file that holds it, as `data`",
        )
    load = data.load if isinstance(data, DatasetCache) else load_dataset
    return load(settings.data, progress)


def load_run_data(
    run: RunDirectory,
    settings: Settings,
    fingerprint: Fingerprint | None,
    data: DataArgument | None,
    labels: Any,
    progress: Progress,
) -> Dataset:
    """Raises `MissingDataError` only if the source is gone: changed data is not missing data."""
    source = settings.data.source
    try:
        dataset = load_data(settings, data, labels, progress)
    except InputError as error:
        is_gone = source == ARRAY_SOURCE or (
            Path(source).is_absolute() and not Path(source).exists()
        )
        error_type = MissingDataError if is_gone and data is None else InputError
        moved_hint = "if they have moved, give their new location as `data`"
        raise error_type(
            f"cannot read the training images of {run.path}: {error.message}",
            moved_hint if is_gone and source != ARRAY_SOURCE else error.hint,
        ) from error
    if fingerprint is None:
        return dataset
    actual = compute_fingerprint(dataset)
    # Labels that a run does not use may be left out.
    compares_labels = fingerprint.labels and (actual.labels or settings.train.by_class)
    if actual.pixels != fingerprint.pixels or (compares_labels and actual != fingerprint):
        changed = "images" if actual.pixels != fingerprint.pixels else "labels"
        raise InputError(
            f"the {changed} in {source} have changed since {run.path} was trained on them",
            f"give the original {changed} as `data`, or train on these with "
            + format_argument("config", run.path / CONFIG),
        )
    return dataset
