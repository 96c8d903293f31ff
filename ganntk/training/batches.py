"""The random inputs of each step, which depend only on the seed path and the step number."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ganntk.backend.devices import Devices
from ganntk.config.resolved import ResolvedSettings, ResolvedTrainSettings
from ganntk.data import Dataset
from ganntk.metrics.similarity import select_references
from ganntk.optimization.copy_guard import CANDIDATES_PER_SLOT, MarginCalculator
from ganntk.optimization.groups import ImageGroups, count_groups
from ganntk.optimization.state import TrainState
from ganntk.optimization.step import MultiStepInputs, StepInputs
from ganntk.training.schedule import Cycle
from ganntk.types import Pixels, SeedPath

# The first entry of a seed sequence, which separates the uses of one seed path.
INIT_STREAM, REALS_STREAM, OFFSETS_STREAM, NEIGHBOURS_STREAM = range(4)
MAX_CHUNK_BYTES = 2**26


@dataclass(frozen=True)
class RealImageSampler:
    """Draws class-balanced indices. An index past the last image denotes a mirror image."""

    images: Pixels
    labels: np.ndarray  # all 0 unless the run is by class
    class_indices: list[np.ndarray]

    def round_count(self, count: int) -> int:
        """`count` rounded up to equal classes, none larger than the largest class."""
        class_count = len(self.class_indices)
        return class_count * min(-(-count // class_count), max(map(len, self.class_indices)))

    def get_pixels(self, indices: np.ndarray) -> np.ndarray:
        pixels, is_mirrored = self.images[indices % len(self.images)], indices >= len(self.images)
        pixels[is_mirrored] = pixels[is_mirrored][:, :, ::-1]
        return np.asarray(pixels)

    def draw_indices(self, count: int, rng: np.random.Generator | None) -> np.ndarray:
        """With no `rng`, the first of each class. A class with too few images repeats them."""
        size = count // len(self.class_indices)
        rows = self.class_indices
        if rng is not None:
            rows = [rng.choice(row, min(size, len(row)), replace=False) for row in rows]
        return _interleave(rows, size)

    def get_fixed_sample(self, count: int) -> Pixels:
        """About `count` images, the same in every run and release."""
        rows = [np.random.RandomState(0).permutation(row) for row in self.class_indices]
        return self.get_pixels(_interleave(rows, self.round_count(count) // len(rows)))


def _interleave(rows: list[np.ndarray], size: int) -> np.ndarray:
    """`size` entries of each class, in the order of `cycle_labels`."""
    return np.stack([np.resize(row, size) for row in rows], 1).ravel()


def build_sampler(dataset: Dataset, settings: ResolvedSettings) -> RealImageSampler:
    labels = dataset.labels if settings.train.by_class else np.zeros(len(dataset.images), int)
    tiled = np.tile(labels, 2 if settings.data.mirror else 1)
    class_indices = [np.flatnonzero(tiled == label) for label in range(labels.max() + 1)]
    return RealImageSampler(dataset.images, labels, class_indices)


def build_groups(settings: ResolvedSettings, sampler: RealImageSampler) -> ImageGroups:
    """Groups of equal size, at most `train.team` rounded up to whole rows of classes."""
    train, class_count = settings.train, len(sampler.class_indices)
    if settings.is_distilled:
        return ImageGroups(train.count, train.count, train.count, train.count, class_count)
    if real_count := settings.neighbours.count:
        return ImageGroups(train.count, 1, real_count, real_count, class_count)
    row_count = train.count // class_count
    max_rows = math.ceil((train.count if train.team == "all" else train.team) / class_count)
    size = class_count * math.ceil(row_count / count_groups(row_count, max_rows))
    if train.batch == "all":
        batch_size = sampler.round_count(10**18)
    else:
        # Small groups get few reals, which leaves the guard some to choose from.
        limit = train.batch if size >= train.count else 3 * size // 2 + 1
        batch_size = sampler.round_count(min(train.batch, limit))
    candidate_count = sampler.round_count(batch_size * (CANDIDATES_PER_SLOT if train.guard else 1))
    return ImageGroups(train.count, size, batch_size, candidate_count, class_count)


def draw_step_numbers(
    seed_path: SeedPath, steps: list[int], term_count: int, seed_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the seeds of each step."""
    rngs = (np.random.default_rng((OFFSETS_STREAM, step, *seed_path)) for step in steps)
    numbers = np.stack([rng.integers(2**30, size=2 * term_count + seed_count) for rng in rngs])
    offsets, seeds = np.split(numbers, [2 * term_count], 1)
    return offsets.reshape(-1, term_count, 2).astype(np.int32), seeds.astype(np.uint32)


class BatchLoader:
    """Builds the inputs of one compiled call, of at most `chunk_size` steps."""

    def __init__(
        self,
        sampler: RealImageSampler,
        groups: ImageGroups,
        train: ResolvedTrainSettings,
        devices: Devices,
        *,
        term_count: int,
        seed_count: int,
        max_chunk_size: int,
    ) -> None:
        self._sampler, self._groups, self._train, self._devices = sampler, groups, train, devices
        self._term_count, self._seed_count = term_count, seed_count
        self._is_redrawn = train.batch != "all"
        step_bytes = groups.count * groups.candidate_count * sampler.images[0].nbytes
        limit = MAX_CHUNK_BYTES // step_bytes if self._is_redrawn else max_chunk_size
        self.chunk_size = max(1, min(max_chunk_size, limit))
        # While the draw is held, the previous chunk's reals are on the devices already.
        self._load_reals = functools.lru_cache(1)(self._draw_reals)

    def load_chunk(
        self, state: TrainState, seed_path: SeedPath, stop_step: int, cycle: Cycle
    ) -> MultiStepInputs:
        steps = cycle.list_input_steps(int(state.step), stop_step, self.chunk_size)
        # The draw of reals is held towards the end, which lets each patch settle on one target.
        length = cycle.certified_start - cycle.start
        last_draw = cycle.certified_start - 1 - int(self._train.settle * (length - 1))
        draws = tuple(min(t, last_draw) for t in steps) if self._is_redrawn else (0,)
        numbers = draw_step_numbers(seed_path, steps, self._term_count, self._seed_count)
        inputs = StepInputs(*self._load_reals(seed_path, draws), *numbers)
        return MultiStepInputs(inputs, *np.int32([stop_step, cycle.start, cycle.certified_start]))

    def _draw_reals(self, seed_path: SeedPath, draws: tuple[int, ...]) -> tuple[object, object]:
        groups, indices = self._groups, {}
        for draw in set(draws):
            rng = np.random.default_rng((REALS_STREAM, draw, *seed_path))
            indices[draw] = np.stack(
                [
                    self._sampler.draw_indices(
                        groups.candidate_count, rng if self._is_redrawn else None
                    )
                    for _ in range(groups.count)
                ]
            )
        pixels = self._sampler.get_pixels(np.stack([indices[draw] for draw in draws]))
        if not self._train.guard:
            return self._devices.replicate(pixels), None
        margins = {draw: self._get_margins(rows) for draw, rows in indices.items()}
        return self._devices.replicate(pixels), np.stack([margins[draw] for draw in draws])

    def _get_margins(self, indices: np.ndarray) -> np.ndarray:
        indices = indices % len(self._sampler.images)
        if self._all_margins is not None:
            return np.asarray(self._all_margins[indices])
        margins = self._margin_calculator.compute_margins(self._sampler.images[indices.ravel()])
        return margins.reshape(*indices.shape, -1)

    @functools.cached_property
    def _margin_calculator(self) -> MarginCalculator:
        return MarginCalculator(select_references(self._sampler.images))

    @functools.cached_property
    def _all_margins(self) -> np.ndarray | None:
        """None for a set larger than all the draws of a run: each draw is then measured."""
        train, groups = self._train, self._groups
        draw_count = 1 + (1 - train.settle) * min([*train.restarts, train.steps])
        if len(self._sampler.images) > draw_count * groups.count * groups.candidate_count:
            return None
        return self._margin_calculator.compute_margins(self._sampler.images)
