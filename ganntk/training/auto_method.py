"""Choose between neighbour batches and random batches, and the defaults that follow from it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ganntk.config.architecture import build_mlp
from ganntk.config.settings import Settings
from ganntk.data import Dataset
from ganntk.errors import InputError
from ganntk.metrics import warped_copies
from ganntk.metrics.similarity import estimate_distinct_count
from ganntk.models.dinov2 import DINOV2_SMALL
from ganntk.models.hub import WeightsUnavailableError, find_weights
from ganntk.optimization.aligned_patches import AlignedPatchFeatures
from ganntk.optimization.terms import LossTerm
from ganntk.progress import SILENT, Progress

NEIGHBOUR_COUNT = 6  # with fewer, one real supplies too much of an image
MIN_DISTINCT_IMAGES = 16  # in each class, so that each part has a choice of reals
# Four rounds try each anchor three times. Choosing among those trials by their DINOv2 tokens
# removes most malformed faces; by gradients it gains little.
CPU_ROUNDS = {"dinov2": 4, "gradients": 2}
ACCELERATOR_ROUNDS, ACCELERATOR_SIDE = 8, 128
NEIGHBOUR_DEFAULTS: dict[str, dict[str, Any]] = {
    "kernel": {"architecture": build_mlp(6, hidden_bias=False)},
    # K has a unit diagonal at every patch, so one λ suits all data.
    "discriminator": {"time": 0.3, "reduce": 1, "jitter": 1, "patches": ()},
    "train": {"steps": 100, "learning_rate": 0.015, "settle": 0.0, "team": 1},
}
# A short run could not learn many teachers, so it gets fewer.
TEACHER_ROUNDS, STEPS_PER_TEACHER_ROUND = 24, 100
DISTILLATION_DEFAULTS: dict[str, dict[str, Any]] = {
    "discriminator": {"patches": ()},  # the reconstruction loss supplies the detail
    "train": {"team": "all"},
}
# Changing one of these asks for random batches: none applies to neighbour batches.
RANDOM_BATCH_KEYS = (
    *("kernel.architecture", "kernel.engine", "discriminator.time", "discriminator.reduce"),
    *("discriminator.jitter", "discriminator.patches", "train.team", "train.batch"),
    *("train.settle", "train.noise", "train.optimizer", "train.gradient_noise"),
)


@dataclass(frozen=True)
class Environment:
    """What the defaults depend on, besides the data."""

    is_accelerator: bool = False
    weights_directory: Path | None = None
    progress: Progress = SILENT


def uses_neighbours(
    settings: Settings, dataset: Dataset, custom_terms: Sequence[LossTerm] | None
) -> bool:
    """Raises `InputError` if neighbour batches are requested and cannot be used."""
    has_aligned_term = any(isinstance(x.features, AlignedPatchFeatures) for x in custom_terms or ())
    requested = settings.neighbours.count
    if requested == "auto" and not has_aligned_term:
        given, defaults = settings.flatten(), Settings().flatten()
        is_default = not custom_terms and all(
            given[key] == defaults[key] for key in RANDOM_BATCH_KEYS
        )
        return is_default and _find_obstacle(settings, dataset) is None
    if requested == 0:
        if has_aligned_term:
            raise InputError("`terms` has aligned patches, which need neighbours.count above 0")
        return False
    if obstacle := _find_obstacle(settings, dataset):
        raise InputError(f"neighbour batches need {obstacle}", "set neighbours.count = 0")
    return True


def _find_obstacle(settings: Settings, dataset: Dataset) -> str | None:
    train = settings.train
    if not train.guard or train.batch == "all":
        return "train.guard = true and a numeric train.batch"
    if min(dataset.shape[:2]) < warped_copies.MIN_SIDE:
        return f"images of at least {warped_copies.MIN_SIDE} pixels a side"
    is_by_class = train.by_class is True and dataset.classes
    labels = dataset.labels if is_by_class else np.zeros(len(dataset.images), int)
    classes = (
        (dataset.images[labels == label] for label in np.unique(labels))
        if is_by_class
        else [dataset.images]
    )
    if any(estimate_distinct_count(images) < MIN_DISTINCT_IMAGES for images in classes):
        return (
            f"at least {MIN_DISTINCT_IMAGES} distinct images{' in each class' * bool(is_by_class)}"
        )
    return None


def choose_method_defaults(
    settings: Settings, has_neighbours: bool, is_photo: bool, environment: Environment
) -> dict[str, dict[str, Any]]:
    """By section. They take precedence over the defaults of random batches."""
    if not has_neighbours:
        return {"neighbours": {"count": 0, "encoder": "gradients", "rounds": 1}}
    # DINOv2 was trained on photographs, and matches drawings no better than their gradients do.
    if (encoder := settings.neighbours.encoder) == "auto":
        encoder = "dinov2" if is_photo and _has_dinov2(environment) else "gradients"
    rounds = ACCELERATOR_ROUNDS if environment.is_accelerator else CPU_ROUNDS[encoder]
    neighbours = {"count": NEIGHBOUR_COUNT, "encoder": encoder, "rounds": rounds}
    if settings.train.mode == "generator":
        steps = settings.train.steps
        rounds = (
            TEACHER_ROUNDS
            if steps == "auto"
            else min(TEACHER_ROUNDS, -(-steps // STEPS_PER_TEACHER_ROUND))
        )
        return DISTILLATION_DEFAULTS | {"neighbours": neighbours | {"rounds": rounds}}
    return NEIGHBOUR_DEFAULTS | {"neighbours": neighbours}


def _has_dinov2(environment: Environment) -> bool:
    try:
        find_weights(DINOV2_SMALL, environment.weights_directory, environment.progress)
    except WeightsUnavailableError as error:
        environment.progress.say(
            f"warning: {error.message}. Images are matched by their gradients, which gives poorer "
            f"photographs. For DINOv2, {error.hint}"
        )
        return False
    return True


def choose_larger_size(
    settings: Settings, dataset: Dataset, custom_terms: Sequence[LossTerm] | None
) -> int | None:
    """The default side on an accelerator, if the originals allow more than `dataset` has."""
    side = min(statistics.median_low(map(min, dataset.sizes.elements())), ACCELERATOR_SIDE)
    is_larger = settings.data.size == "auto" and side > max(dataset.shape[:2])
    is_larger &= settings.train.mode == "pixels"
    return side if is_larger and uses_neighbours(settings, dataset, custom_terms) else None
