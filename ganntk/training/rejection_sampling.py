"""Replace the copies among finished images or, with the guard off, flag them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ganntk.data import Dataset
from ganntk.metrics.copy_detection import CopyDetector
from ganntk.metrics.similarity import DUPLICATE_THRESHOLD
from ganntk.models.trained_generator import CopyCheck, TrainedGenerator
from ganntk.optimization.state import TrainState
from ganntk.progress import Progress
from ganntk.training.trainer import Trainer
from ganntk.types import Pixels, SeedPath

MAX_ATTEMPTS = 3
RETRY_STEP_DIVISOR = 2  # a retry takes half the steps
# A generator's retry draws up to this many images. In a uniform class, such as trousers, a quarter
# of them resemble some real image, and single draws would leave a few of 10,000 out.
DRAWS_PER_ATTEMPT = 4
CHECKED_IMAGE_COUNT = 1000  # of a generator, when training ends

type FlagCopies = Callable[[Pixels], np.ndarray]
type Replacement = tuple[int, np.ndarray, np.ndarray]  # an index, an image and its sources
# Given an attempt number and the indices of copies, yields replacements for those that it can.
type Resample = Callable[[int, np.ndarray], Iterator[Replacement]]


@dataclass(frozen=True)
class FilteredImages:
    images: Pixels
    indices: np.ndarray  # which of the requested images they are
    sources: np.ndarray  # (n, k): each image's anchor and neighbours; k is 0 without them
    is_copy: np.ndarray  # all false with the guard on
    copies_found: int  # before any was replaced
    left_out: int  # because every replacement was a copy too


def build_generator_test(dataset: Dataset | None, neighbour_distances: np.ndarray) -> FlagCopies:
    """Points have no detail to copy."""
    if dataset is None or dataset.is_points:
        return lambda images: np.zeros(len(images), bool)
    return CopyDetector(dataset.images, neighbour_distances=neighbour_distances).flag_memorised


def _replace_copies(
    images: Pixels, sources: np.ndarray, is_copy: np.ndarray, resample: Resample | None
) -> FilteredImages:
    images, sources, is_copy = images.copy(), sources.copy(), is_copy.copy()
    copies_found = int(is_copy.sum())
    for attempt in range(MAX_ATTEMPTS + 1 if resample else 0):
        if resample and is_copy.any():
            for index, image, image_sources in resample(attempt, np.flatnonzero(is_copy)):
                images[index], sources[index], is_copy[index] = image, image_sources, False
    kept = np.flatnonzero(~is_copy) if resample else np.arange(len(images))
    left_out = len(images) - len(kept)
    return FilteredImages(images[kept], kept, sources[kept], is_copy[kept], copies_found, left_out)


def filter_descended(
    trainer: Trainer,
    state: TrainState,
    seed_path: SeedPath,
    requested_count: int,
    progress: Progress,
) -> FilteredImages:
    """The first `requested_count` of the images of a finished descent."""

    def test_images(state: TrainState) -> tuple[Pixels, np.ndarray, np.ndarray]:
        images, batches = trainer.get_images(state), state.neighbours
        sources = (
            np.c_[batches.anchors, batches.indices] if batches else np.empty((len(images), 0), int)
        )
        return images, sources, trainer.flag_copies(state)

    first = test_images(state)
    labels = trainer.get_replacement_labels()
    # With neighbour batches the steps are few, and are a small part of the work.
    divisor = 1 if trainer.selector else RETRY_STEP_DIVISOR
    schedule = trainer.plan.build_schedule([-(-int(state.step) // divisor)])

    def resample(attempt: int, indices: np.ndarray) -> Iterator[Replacement]:
        spares, sources, is_copy = first
        is_usable = ~is_copy & (np.arange(len(spares)) >= requested_count)
        if attempt:
            # A few images descended among finished ones absorb the whole mismatch of the batch and
            # come out distorted, so a retry descends a whole batch.
            derived = seed_path._replace(attempt=attempt)
            start = trainer.init_state(derived, progress)
            with progress.task(f"replacing {len(indices)}", schedule.total_steps, "step") as update:
                for state in trainer.run_steps(start, derived, schedule):
                    update(int(state.step), "")
            spares, sources, is_copy = test_images(state)
            is_usable = ~is_copy
        for label in np.unique(labels[indices]):
            rows = is_usable & (labels == label)
            yield from zip(
                indices[labels[indices] == label], spares[rows], sources[rows], strict=False
            )

    images, sources, is_copy = (x[:requested_count] for x in first)
    return _replace_copies(
        images, sources, is_copy, resample if trainer.settings.train.guard else None
    )


def filter_generated(
    generator: TrainedGenerator,
    flag_copies: FlagCopies,
    seeds: np.ndarray,
    labels: np.ndarray,
    *,
    has_guard: bool,
) -> FilteredImages:
    """A generator's images. The replacement of a copy depends only on that image's seed."""

    def resample(attempt: int, indices: np.ndarray) -> Iterator[Replacement]:
        for draw in range(DRAWS_PER_ATTEMPT if attempt else 0):
            keys = ([seed, attempt, draw] for seed in seeds[indices].tolist())
            derived = np.concatenate([np.random.SeedSequence(x).generate_state(1) for x in keys])
            replacements = generator.generate(derived, labels[indices])
            is_new = ~flag_copies(replacements)
            yield from zip(
                indices[is_new], replacements[is_new], sources[indices[is_new]], strict=True
            )
            if not len(indices := indices[~is_new]):
                return

    images, sources = generator.generate(seeds, labels), np.empty((len(seeds), 0), int)
    return _replace_copies(images, sources, flag_copies(images), resample if has_guard else None)


def check_generator(generator: TrainedGenerator, dataset: Dataset) -> tuple[CopyCheck, np.ndarray]:
    """The full copy test of the first seeds, and the neighbour distances that sampling needs."""
    detector = CopyDetector(dataset.images)
    if dataset.is_points:
        return CopyCheck(0, 0, 0, 0.0), detector.neighbour_distances
    false_positive_rate = detector.estimate_false_positive_rate()
    seeds = np.arange(CHECKED_IMAGE_COUNT, dtype=np.uint32)
    result = detector.detect(generator.generate(seeds, generator.get_default_labels(seeds)))
    duplicate_count = int((result.similarity[:, 0] > DUPLICATE_THRESHOLD).sum())
    check = CopyCheck(len(seeds), int(result.is_copy.sum()), duplicate_count, false_positive_rate)
    return check, detector.neighbour_distances
