"""The two sources of new images for a stored run: its generator, or a new descent."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ganntk.backend.devices import Devices
from ganntk.config.resolved import ResolvedSettings
from ganntk.config.settings import Settings
from ganntk.data import Dataset
from ganntk.data.select import find_class
from ganntk.errors import GanntkError, InputError
from ganntk.metrics.copy_detection import CopyDetector
from ganntk.models.trained_generator import BATCH_SIZE, TrainedGenerator, read_generator
from ganntk.progress import Progress
from ganntk.storage.run_directory import RunDirectory
from ganntk.storage.sample_writer import SampleBatch
from ganntk.training import provenance, rejection_sampling
from ganntk.training.auto_method import uses_neighbours
from ganntk.training.auto_settings import check_distinct_count
from ganntk.training.logger import format_status
from ganntk.training.outcome import NOISE_ERROR, has_failed_with_noise
from ganntk.training.plan import Customization, TrainingPlan, build_plan
from ganntk.training.rejection_sampling import FilteredImages, FlagCopies
from ganntk.training.run_data import DataArgument, MissingDataError, load_run_data
from ganntk.training.trainer import Trainer, compile_plan
from ganntk.types import Pixels, SeedPath, cycle_labels

SAMPLE_PURPOSE = 1  # of a `SeedPath`
BATCH_VALUES = 2**20  # of a generator's images, between writes
INTERPOLATION_STOPS, INTERPOLATION_FRAMES = 8, 24


@dataclass(frozen=True)
class SampleRequest:
    run: RunDirectory
    settings: ResolvedSettings  # the run's, with the seed of this request
    count: int
    classes: list[str]  # as the user wrote them
    data: DataArgument | None
    labels: Any
    weights_directory: Path | None


class Sampler(Protocol):
    @property
    def class_names(self) -> list[str]:
        """The classes that were requested."""

    @property
    def is_tested(self) -> bool:
        """Whether the images are compared with the training images."""

    def iterate_batches(
        self, progress: Progress
    ) -> Iterator[tuple[FilteredImages, SampleBatch]]: ...


def _resolve_classes(requested: list[str], known: list[str], reason: str) -> list[str]:
    if requested and not known:
        raise InputError(f"`classes` cannot be used: {reason}", "see train.by_class")
    if requested == ["all"]:
        return known
    return list(dict.fromkeys(find_class(name, known, "`classes`") for name in requested))


@dataclass(frozen=True)
class GeneratorSampler:
    generator: TrainedGenerator
    flag_copies: FlagCopies
    has_guard: bool
    seeds: np.ndarray
    class_names: list[str]
    is_tested: bool

    def _get_labels(self, indices: np.ndarray) -> np.ndarray:
        if not self.class_names:
            return self.generator.get_default_labels(self.seeds[indices])
        labels = np.array([self.generator.class_names.index(x) for x in self.class_names], np.int32)
        return np.asarray(labels[cycle_labels(indices, len(labels))])

    def iterate_batches(self, progress: Progress) -> Iterator[tuple[FilteredImages, SampleBatch]]:
        generator, total = self.generator, len(self.seeds)
        size = BATCH_SIZE * max(
            1, BATCH_VALUES // (BATCH_SIZE * math.prod(generator.network.shape))
        )
        with progress.task("sampling", total, "image") as update:
            for first in range(0, total, size):
                indices = np.arange(first, min(first + size, total))
                seeds, labels = self.seeds[indices], self._get_labels(indices)
                result = rejection_sampling.filter_generated(
                    generator, self.flag_copies, seeds, labels, has_guard=self.has_guard
                )
                names = generator.class_names
                classes = [names[label] for label in labels[result.indices] if names]
                kept_seeds = seeds[result.indices].tolist()
                yield result, SampleBatch(result.images, result.is_copy, classes, kept_seeds)
                update(int(indices[-1]) + 1, "")

    def interpolate(self) -> Pixels:
        """A loop through the first images, without any frame that is a copy."""
        indices = np.arange(min(len(self.seeds), INTERPOLATION_STOPS))
        seeds, labels = self.seeds[indices], self._get_labels(indices)
        if len(set(seeds.tolist())) == len(set(labels.tolist())) == 1:
            seeds, labels = seeds[0] + np.arange(2, dtype=np.uint32), labels[:1].repeat(2)
        frames = self.generator.interpolate_latents(seeds, labels, INTERPOLATION_FRAMES)
        return frames[~self.flag_copies(frames)] if self.has_guard else frames


def open_generator_sampler(
    request: SampleRequest,
    seeds: np.ndarray | None,
    step: int | None,
    allow_copies: bool,
    progress: Progress,
) -> GeneratorSampler:
    """Without its training images, a generator is trusted only if it passed its last check."""
    run, settings = request.run, request.settings
    run.check_finished()
    path = run.generator_path
    if (
        step not in (None, run.get_result_step())
        and not (path := run.get_generator_path(step)).exists()
    ):
        raise InputError(f"`step` is {step}, but {path} does not exist")
    stored = read_generator(path)
    try:
        dataset = load_run_data(
            run, settings, stored.fingerprint, request.data, request.labels, progress
        )
    except MissingDataError as error:
        if not (stored.check.passed or allow_copies):
            raise GanntkError(
                f"{stored.check.copy_count} of {stored.check.image_count:,} generated images "
                f"copied a training image, and copies cannot be removed now: {error.message}",
                "give the training images as `data`, or accept some copies with `allow_copies`",
            ) from error
        dataset = None
    generator = stored.generator
    names = _resolve_classes(
        request.classes, generator.class_names, "this generator has no classes"
    )
    if seeds is None:
        first = np.random.SeedSequence(settings.train.seed).generate_state(1)
        seeds = first + np.arange(request.count, dtype=np.uint32)
    elif names:
        seeds = seeds.repeat(len(names))
    test = rejection_sampling.build_generator_test(dataset, stored.neighbour_distances)
    return GeneratorSampler(
        generator, test, settings.train.guard, seeds, names, dataset is not None
    )


@dataclass(frozen=True)
class DescentSampler:
    request: SampleRequest
    dataset: Dataset
    devices: Devices
    customization: Customization
    class_names: list[str]
    is_tested = True

    def _split_by_class(self) -> list[tuple[Settings, Dataset, int]]:
        """One descent serves what the run itself covered. Else each class has its own reals."""
        settings, names, count = self.request.settings, self.class_names, self.request.count
        if not names or (settings.train.by_class and names == list(self.dataset.class_sizes)):
            return [(settings, self.dataset, count)]
        unresolved = Settings.model_validate(settings.model_dump())
        single_class, parts = unresolved.replace(train={"by_class": False, "team": "auto"}), []
        for index, name in enumerate(names[:count]):
            images = self.dataset.images[np.array(self.dataset.classes) == name]
            if settings.train.guard:
                check_distinct_count(images, f"class {name!r}")
            dataset = dataclasses.replace(self.dataset, images=images, classes=[name] * len(images))
            parts.append((single_class, dataset, len(range(index, count, len(names)))))
        return parts

    def iterate_batches(self, progress: Progress) -> Iterator[tuple[FilteredImages, SampleBatch]]:
        cycle_ends, count_limit = get_cycle_ends(self.request), self.request.settings.train.count
        batch_indices = itertools.count()
        for settings, dataset, count in self._split_by_class():
            trainer = compile_plan(
                build_sample_plan(
                    self.request,
                    settings,
                    dataset,
                    count,
                    self.devices,
                    self.customization,
                    progress,
                )
            )
            if dataset is not self.dataset:  # a descent on one class is tested against every class
                trainer = dataclasses.replace(trainer, detector=CopyDetector(self.dataset.images))
            groups, names = trainer.plan.step.groups, list(dataset.class_sizes)
            for first in range(0, count, count_limit):
                size = min(count_limit, count - first)
                result = descend_batch(trainer, next(batch_indices), size, cycle_ends, progress)
                labels = groups.get_labels(size)[result.indices]
                classes = [names[x] for x in labels if groups.class_count == len(names)]
                yield result, SampleBatch(result.images, result.is_copy, classes)


def get_cycle_ends(request: SampleRequest) -> list[int] | None:
    """The steps of a run that was cut short, or None for those of its settings."""
    summary = request.run.read_summary()
    return (
        [summary["step"]] if summary and summary["outcome"] in ("out of time", "stopped") else None
    )


def build_sample_plan(
    request: SampleRequest,
    settings: Settings,
    dataset: Dataset,
    count: int,
    devices: Devices,
    customization: Customization,
    progress: Progress,
) -> TrainingPlan:
    """With random batches, λ suits the run's own count, so that many images always descend."""
    if uses_neighbours(settings, dataset, customization.terms):
        settings = settings.replace(train={"count": min(count, settings.train.count)})
    return build_plan(
        settings, dataset, devices, customization, request.weights_directory, progress
    )


def descend_batch(
    trainer: Trainer, batch_index: int, size: int, cycle_ends: list[int] | None, progress: Progress
) -> FilteredImages:
    """The first `size` images of one descent, tested for copies."""
    seed_path = SeedPath(trainer.settings.train.seed, SAMPLE_PURPOSE, batch_index)
    schedule, start = (
        trainer.plan.build_schedule(cycle_ends),
        trainer.init_state(seed_path, progress),
    )
    with progress.task(f"sampling batch {batch_index + 1}", schedule.total_steps, "step") as update:
        for state in trainer.run_steps(start, seed_path, schedule):
            update(
                int(state.step), format_status(trainer.compute_metrics(state, schedule=schedule))
            )
    if has_failed_with_noise(trainer.plan, trainer.get_images(state), schedule.total_steps):
        raise GanntkError(*NOISE_ERROR)
    return rejection_sampling.filter_descended(trainer, state, seed_path, size, progress)


def open_descent_sampler(
    request: SampleRequest, devices: Devices, customization: Customization, progress: Progress
) -> DescentSampler:
    run, checkpoint = request.run, request.run.read_checkpoint()
    provenance.check_customization_given(run, checkpoint, customization)
    fingerprint = checkpoint.fingerprint if checkpoint else None
    dataset = load_run_data(
        run, request.settings, fingerprint, request.data, request.labels, progress
    )
    known = list(dataset.class_sizes)
    names = _resolve_classes(request.classes, known, "the run's images have no labels")
    return DescentSampler(request, dataset, devices, customization, names)
