"""The images that `evaluate` compares: generated, training and held-out, at one size."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ganntk.backend.filters import to_rgb
from ganntk.config.files import load_settings
from ganntk.config.settings import ARRAY_SOURCE, Settings
from ganntk.data import Dataset, load_held_out
from ganntk.errors import InputError
from ganntk.metrics.distribution import NEIGHBOUR_COUNT
from ganntk.progress import Progress
from ganntk.storage.outputs import CONFIG
from ganntk.storage.run_directory import RunDirectory, open_run
from ganntk.training.dataset_cache import DatasetCache
from ganntk.training.run_data import DataArgument, get_source, load_data, load_run_data
from ganntk.types import Pixels

MAX_IMAGES, MAX_REALS = 5000, 1000
MIN_IMAGES = NEIGHBOUR_COUNT + 1


@dataclass(frozen=True)
class ImageSet:
    images: Pixels
    classes: list[str] | None


@dataclass(frozen=True)
class EvaluationInputs:
    generated: ImageSet
    training: ImageSet
    held_out: ImageSet | None  # real images that training did not see
    run: RunDirectory | None
    encoder: str | None  # the repository of the pretrained network that training used


def load_inputs(
    target: DataArgument | None,
    data: DataArgument | None,
    labels: Any,
    held_out: DataArgument | None,
    held_out_labels: Any,
    overrides: Mapping[str, Any],
    progress: Progress,
) -> EvaluationInputs:
    def read_images(
        source: DataArgument, like: Dataset | None, limit: int, labels: Any = None
    ) -> Dataset:
        size = "auto" if like is None else like.shape[:2]
        keys = {"data.source": get_source(source), "data.size": size, "data.limit": limit}
        keys["data.channels"] = "rgba" if like is not None and like.shape[2] == 4 else "infer"
        return load_data(load_settings(None, keys), source, labels, progress)

    if held_out_labels is not None and (held_out is None or get_source(held_out) != ARRAY_SOURCE):
        raise InputError("`held_out_labels` can be given only with an array as `held_out`")
    given, run = {"data.source": get_source(data), **overrides}, None
    settings: Settings
    is_path = isinstance(target, str | Path)
    if target is None or (is_path and (Path(target).expanduser() / CONFIG).is_file()):
        run = open_run(target)
        run.check_finished()
        settings, checkpoint = run.read_settings(given), run.read_checkpoint()
        fingerprint = checkpoint.fingerprint if checkpoint else None
        training = load_run_data(run, settings, fingerprint, data, labels, progress)
    elif given["data.source"] is None:
        raise InputError(
            f"{target if is_path else '`target`'} is not a run",
            "for other images, give their training set as `data`",
        )
    else:
        settings = load_settings(None, given)
        if settings.data.size == "auto":
            size = read_images(target, None, MAX_REALS).shape[:2]
            settings = settings.replace(data={"size": size})
        training = load_data(settings, data, labels, progress)
    generated = read_images(run.images_path if run else target, training, MAX_IMAGES)

    unseen: Dataset | None
    if held_out is not None:
        unseen = read_images(held_out, training, MAX_IMAGES + MAX_REALS, held_out_labels)
    else:
        limit = len(generated.images) + MAX_REALS
        unseen = _find_unused_images(settings, data, labels, training, limit, progress)
    sets = _match_channels([generated, training, *([unseen] if unseen else [])])
    unseen_set = _remove_training_images(sets[2], sets[1].images) if unseen else None
    if unseen_set and len(unseen_set.images) < 2 * MIN_IMAGES:
        if held_out is not None:
            raise InputError(
                f"`held_out` has only {len(unseen_set.images)} images that are not in the "
                "training set"
            )
        unseen_set = None
    summary: Mapping[str, Any] = (run.read_summary() if run else None) or {}
    return EvaluationInputs(sets[0], sets[1], unseen_set, run, summary.get("encoder"))


def _find_unused_images(
    settings: Settings,
    data: DataArgument | None,
    labels: Any,
    training: Dataset,
    limit: int,
    progress: Progress,
) -> Dataset | None:
    """The source's validation or test split, or else what `data.limit` left out."""
    load_split = data.load_held_out if isinstance(data, DatasetCache) else load_held_out
    is_array = settings.data.source == ARRAY_SOURCE
    if not is_array and (split := load_split(settings.data, limit, progress, training)):
        return split
    if settings.data.limit == "all":
        return None
    # A larger limit takes the same images first, and then those that the run never saw.
    wider = settings.replace(data={"limit": settings.data.limit + limit})
    return load_data(wider, data, labels, progress)


def _match_channels(datasets: list[Dataset]) -> list[ImageSet]:
    is_mixed = len({x.shape[2] for x in datasets}) > 1
    return [ImageSet(to_rgb(x.images) if is_mixed else x.images, x.classes) for x in datasets]


def _remove_training_images(candidates: ImageSet, training: Pixels) -> ImageSet:
    known = {image.tobytes() for image in training}
    is_new = np.array([image.tobytes() not in known for image in candidates.images])
    classes = candidates.classes and list(itertools.compress(candidates.classes, is_new))
    return ImageSet(candidates.images[is_new], classes)
