"""Resolve each "auto" by one rule for all data, and refuse data from which nothing new can come."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ganntk.config.architecture import (
    RELU,
    Conv,
    Dense,
    Layers,
    build_paper_network,
    resolve_network,
)
from ganntk.config.resolved import ResolvedSettings
from ganntk.config.settings import PatchSettings, Settings, TrainSettings
from ganntk.data import Dataset
from ganntk.errors import InputError
from ganntk.kernel.fused import is_fusable
from ganntk.metrics.similarity import (
    compute_detail_descriptors,
    estimate_distinct_count,
    select_references,
    to_small_greyscale,
)
from ganntk.optimization.terms import LossTerm, Time
from ganntk.training.auto_method import Environment, choose_method_defaults, uses_neighbours
from ganntk.types import Pixels

# Tuned by relative KID on clothes, horses and daisies. On clothes, more steps gain little.
PIXEL_DEFAULTS = {"steps": 1000, "learning_rate": 0.12, "settle": 0.7}
GENERATOR_DEFAULTS = {"steps": 4000, "learning_rate": 0.1, "settle": 0.0, "certified_steps": 0}
PHOTO_STEPS = 1600
GENERATOR_WIDTH = 16
DRAWING_PATCHES = PatchSettings(hidden_bias=False)
PHOTO_PATCHES = PatchSettings(hidden_bias=False, weight=2.0, sharpen=0.8, edges=2.5)
# A generator answers strong edge features with noise.
GENERATOR_PHOTO_PATCHES = PHOTO_PATCHES.model_copy(update={"sharpen": 0.5, "edges": 1.0})
# It joins once the outlines exist. Photographs and generators gain nothing from it.
TEXTURE_PATCHES = PatchSettings(
    hidden_bias=False, texture=True, size=4, reduce=4, depth=3, weight=1.0, start=0.15
)
SCALE_STARTS = (0.0, 0.5, 0.7, 0.8, 0.85, 0.9)  # of each scale of patches, from the coarsest
CERTIFIED_STEPS = 50  # enough for the minimum gradient norm to fall threefold
# A generator gives every class an equal share, so it learns them by default only if there are at
# most this many, each at least this large and none twice the size of another.
MAX_AUTO_CLASSES, MIN_AUTO_CLASS_SIZE = 16, 16
# The fraction of adjacent pixels that differ is over 0.9 in photographs and under 0.6 in drawings.
PHOTO_FRACTION = 0.8
MIRROR_RATIO = 0.97  # of the similarity of mirror images to the set, over that of the originals
MIN_GUARDED_SIDE = 2
# From fewer, the results are blends that read as one of the training images; see docs/copies.md.
MIN_DISTINCT_IMAGES = 8
PLACEHOLDER_TIME = 1.0


def resolve_settings(
    settings: Settings,
    dataset: Dataset,
    custom_terms: Sequence[LossTerm] | None = None,
    environment: Environment | None = None,
) -> tuple[ResolvedSettings, tuple[Time, ...]]:
    """The resolved settings, and λ as requested for whole images and for each entry of `patches`.

    An automatic λ needs the kernel, so the settings hold a placeholder until `calibrate_times`.
    """
    _check_data(settings, dataset)
    has_neighbours = uses_neighbours(settings, dataset, custom_terms)
    if custom_terms:  # they replace the terms that the settings describe
        unused = {"patches": (), "reduce": 1, "jitter": 1}
        settings = settings.replace(discriminator=unused, kernel={"architecture": "fnn"})
    tree = settings.model_dump()
    defaults_by_section = _choose_defaults(
        settings, dataset, is_photo := _is_photo(dataset), has_neighbours
    )
    method = choose_method_defaults(
        settings, has_neighbours, is_photo, environment or Environment()
    )
    for section in tree:
        defaults = defaults_by_section.get(section, {}) | method.get(section, {})
        tree[section] |= {key: x for key, x in defaults.items() if tree[section][key] == "auto"}
    height, width, _ = dataset.shape
    tree["data"]["size"] = height if height == width else (height, width)
    chosen = Settings.model_validate(tree)

    tree, train = chosen.model_dump(), chosen.train
    if train.by_class is True:
        _check_classes(train, dataset)
        class_count = len(dataset.class_sizes)
        tree["train"]["count"] = -(-train.count // class_count) * class_count
    if chosen.kernel.engine == "auto":
        reduce = tree["discriminator"]["reduce"]
        _check_reduction("discriminator.reduce", reduce, dataset)
        layers = resolve_network(chosen.kernel.architecture, height // reduce, width // reduce)
        tree["kernel"]["engine"] = "fused" if is_fusable(layers) else "neural-tangents"
    tables = [tree["discriminator"], *tree["discriminator"]["patches"]]
    times = tuple(table["time"] for table in tables)
    for table in tables:
        table["time"] = PLACEHOLDER_TIME if table["time"] == "auto" else table["time"]
    resolved = ResolvedSettings.model_validate(tree)
    _check_resolved(resolved, dataset)
    return resolved, times


def _is_photo(dataset: Dataset) -> bool:
    sample = select_references(dataset.images)
    return bool((np.diff(sample, axis=2) != 0).any(3).sum() > PHOTO_FRACTION * sample[..., 0].size)


def _choose_defaults(
    settings: Settings, dataset: Dataset, is_photo: bool, has_neighbours: bool
) -> dict[str, dict[str, Any]]:
    height, width, _ = dataset.shape
    train, sample = settings.train, select_references(dataset.images)
    # With `train.batch = "all"`, nothing random is added.
    is_stochastic, is_generator = train.batch != "all", train.mode == "generator"
    stride = max(1, min(2 ** round(math.log2(math.isqrt(height * width) / 8)), 16))
    defaults: dict[str, dict[str, Any]] = {
        "data": {"mirror": is_stochastic and not dataset.is_points and _is_symmetric(sample)},
        "kernel": {"architecture": _build_conv_network(stride)},
        "discriminator": {"reduce": 1, "jitter": 1, "patches": ()},
        "train": {
            "width": GENERATOR_WIDTH,
            "by_class": is_generator and _has_balanced_classes(dataset),
            "certified_steps": CERTIFIED_STEPS,
            **(GENERATOR_DEFAULTS if is_generator else PIXEL_DEFAULTS),
        },
    }
    # A user who names the architecture gets that discriminator and no other.
    if is_stochastic and settings.kernel.architecture == "auto":
        patches = _choose_patches(min(height, width), is_photo, is_generator)
        defaults["discriminator"]["patches"] = patches
        if is_photo or has_neighbours:
            defaults["kernel"]["architecture"] = build_paper_network(0, 3)
            defaults["discriminator"]["reduce"] = min(stride, height, width)
        else:
            defaults["discriminator"]["jitter"] = stride
    if is_photo and not is_generator:
        defaults["train"]["steps"] = PHOTO_STEPS
    if train.optimizer == "gd":
        defaults["train"]["learning_rate"] = "backtracking"
        if not (is_stochastic or train.guard):  # the theorem covers the whole run
            defaults["train"]["certified_steps"] = 0
    if train.gradient_noise:
        defaults["train"]["certified_steps"] = 0
    if train.team == "auto":
        defaults["train"]["team"] = _choose_group_size(train, dataset)
    return defaults


def _choose_group_size(train: TrainSettings, dataset: Dataset) -> int | str:
    """As many images as leave the guard some reals that none of them resembles."""
    if not train.guard or train.batch == "all":
        return "all"
    # The fewer the images, the larger the fraction of them that one generated image resembles.
    distinct_count = estimate_distinct_count(dataset.images)
    fraction = min(1 / 4 + distinct_count / 200, 3 / 4)
    return max(2, min(train.batch, int(distinct_count * fraction)))


def _has_balanced_classes(dataset: Dataset) -> bool:
    sizes = dataset.class_sizes.values()
    if not 1 < len(sizes) <= MAX_AUTO_CLASSES:
        return False
    return min(sizes) >= max(MIN_AUTO_CLASS_SIZE, max(sizes) / 2)


def _build_conv_network(stride: int) -> Layers:
    """Convolutions down to about 4x4 positions, so more for larger images, then dense layers."""
    first = min(stride, 4)
    halvings = (Conv(size=4, stride=2), RELU) * (stride // first).bit_length()
    return (Conv(size=2 * first, stride=first), RELU, *halvings, *(Dense(), RELU) * 3, Dense())


def _choose_patches(side: int, is_photo: bool, is_generator: bool) -> tuple[PatchSettings, ...]:
    """8x8 patches at each halving of the image, down to about 32 pixels. The finer start later."""
    style = DRAWING_PATCHES
    if is_photo:
        style = GENERATOR_PHOTO_PATCHES if is_generator else PHOTO_PATCHES
    factors = [2**level for level in range(6) if side // 2**level >= (24 if level else 12)]
    scales = tuple(
        style.model_copy(update={"reduce": factor, "start": SCALE_STARTS[len(factors) - 1 - level]})
        for level, factor in enumerate(factors)
    )
    return (*scales, TEXTURE_PATCHES) if scales and not (is_photo or is_generator) else scales


def _is_symmetric(sample: Pixels) -> bool:
    """Whether mirror images find neighbours as close as the originals do: horses, not digits."""
    grey = to_small_greyscale(sample)
    plain, mirrored = map(compute_detail_descriptors, (grey, grey[:, :, ::-1]))
    off_diagonal = 1 - np.eye(len(sample))
    nearest = [(view @ plain.T * off_diagonal).max(1).mean() for view in (plain, mirrored)]
    return bool(nearest[1] > MIRROR_RATIO * nearest[0])


def _check_data(settings: Settings, dataset: Dataset) -> None:
    if not settings.train.guard:
        return
    if min(dataset.shape[:2]) < MIN_GUARDED_SIDE:
        raise InputError(
            f"train.guard needs images of at least {MIN_GUARDED_SIDE}x{MIN_GUARDED_SIDE} pixels; "
            f"got shape {dataset.shape}",
            "set train.guard = false, as the presets gaussians-8 and gaussians-25 do",
        )
    check_distinct_count(dataset.images, settings.data.source)


def _check_classes(train: TrainSettings, dataset: Dataset) -> None:
    if not dataset.classes:
        raise InputError(
            "train.by_class is set, but these images have no labels",
            "put each class in a subdirectory of its own",
        )
    for label, name in enumerate(dataset.class_sizes if train.guard else ()):
        check_distinct_count(dataset.images[dataset.labels == label], f"class {name!r}")


def check_distinct_count(images: Pixels, description: str) -> None:
    count = max(1, round(estimate_distinct_count(images)))
    if count < MIN_DISTINCT_IMAGES:
        found = "one distinct image" if count == 1 else f"{count} distinct images"
        note = f" among {len(images):,}: duplicates, mirror images and video frames count as one"
        raise InputError(
            f"{description} holds only {found}{note if count < len(images) else ''}. From fewer "
            f"than {MIN_DISTINCT_IMAGES}, every result is a copy of a training image or noise",
            "add more varied images, or set train.guard = false to accept copies",
        )


def _check_reduction(name: str, factor: int, dataset: Dataset) -> None:
    if factor > (side := min(dataset.shape[:2])):
        raise InputError(f"{name} is {factor}, which exceeds the image side of {side} pixels")


def _check_resolved(settings: ResolvedSettings, dataset: Dataset) -> None:
    train = settings.train
    if train.mode == "generator" and train.optimizer != "adam":
        raise InputError('a generator needs train.optimizer = "adam"')
    if train.mode == "generator" and train.certified_steps:
        raise InputError("train.certified_steps must be 0 for a generator")
    if train.optimizer == "adam" and train.learning_rate == "backtracking":
        raise InputError('train.learning_rate = "backtracking" needs train.optimizer = "gd"')
    if train.gradient_noise and (train.certified_steps or train.learning_rate == "backtracking"):
        raise InputError(
            "train.gradient_noise defeats a line search, so it cannot be combined with one",
            "set train.learning_rate to a number, and train.certified_steps to 0",
        )
    if settings.has_neighbour_batches and settings.discriminator.patches:
        raise InputError("discriminator.patches needs random batches", "set neighbours.count = 0")
    cycle_ends = [*train.restarts, train.steps]
    if cycle_ends != sorted(set(cycle_ends)):
        raise InputError(
            f"train.restarts must increase, and stay below train.steps ({train.steps})"
        )
    _check_reduction("discriminator.reduce", settings.discriminator.reduce, dataset)
    for index, patches in enumerate(settings.discriminator.patches):
        _check_reduction(f"discriminator.patches[{index}].reduce", patches.reduce, dataset)
