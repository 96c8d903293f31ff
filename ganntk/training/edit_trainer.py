"""Variations, inpainting and upscaling: the one loop, with initial images and pixel bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ganntk.backend.mapping import map_items
from ganntk.metrics.region_copies import RegionCopyDetector, match_region
from ganntk.neighbours.batches import NeighbourBatches
from ganntk.neighbours.edits import FULL_BLEND_STRENGTH, Edit, build_start
from ganntk.neighbours.index import select_pool
from ganntk.optimization.optimizers import Bounds
from ganntk.optimization.state import TrainState
from ganntk.progress import SILENT, Progress
from ganntk.training.edit_selection import build_queries, select_edit_batches
from ganntk.training.neighbour_loader import NeighbourLoader
from ganntk.training.neighbour_selection import (
    NeighbourSelector,
)
from ganntk.training.trainer import Trainer
from ganntk.types import Pixels, SeedPath

# A training image that an input matches at this ratio counts as the user's own. It is never a
# neighbour, so any resemblance of the result to it comes from the input.
OWN_IMAGE_RATIO = 0.75
# How far an enlarged pixel may move. Random batches are not fitted to the input, so they get less.
UPSCALING_RADIUS, RANDOM_BATCH_UPSCALING_RADIUS = 0.5, 0.03
REGION_POOL_SIZE = 2048


@dataclass(frozen=True)
class EditTrainer(Trainer):
    edit: Edit
    starts: Pixels  # the inputs at the output size, with any hidden pixels filled smoothly
    own_images: list[np.ndarray]  # for each input, the indices of the training images that it is
    regions: RegionCopyDetector

    def init_state(self, seed_path: SeedPath, progress: Progress = SILENT) -> TrainState:
        state = super().init_state(seed_path, progress)
        if self.selector:
            return state
        fraction = 0.0 if self.edit.is_upscaling else self.edit.strength
        start = (1 - fraction) * self.starts / 255 + fraction * state.params
        return state._replace(
            params=np.clip(start, *self.constants.bounds).astype(state.params.dtype)
        )

    def get_replacement_labels(self) -> np.ndarray:
        return np.arange(len(self.starts))

    def _flag_matches(self, rows: np.ndarray, matches: np.ndarray) -> np.ndarray:
        pairs = zip(rows, matches, strict=True)
        return np.array([self._has_other_image(row, x[x >= 0]) for row, x in pairs])

    def _has_other_image(self, row: int, matches: np.ndarray) -> bool:
        return not np.isin(matches, self.own_images[row]).all()

    def flag_copies(self, state: TrainState, *, is_trial: bool = False) -> np.ndarray:
        """A filled region is also tested on its own, against the pool and its own aligned reals."""
        is_copy, images = super().flag_copies(state, is_trial=is_trial), self.get_images(state)
        rows, holes = np.flatnonzero(~is_copy & self.edit.is_inpainting).tolist(), self.edit.holes
        for row in rows:
            is_copy[row] = self._has_other_image(
                row, self.regions.find_matches(images[row], holes[row])
            )
        # Where the reals fade in over the input, they resemble it and each other by design.
        if isinstance(self.loader, NeighbourLoader) and self.edit.strength >= FULL_BLEND_STRENGTH:
            reals = self.loader.get_reals(state.neighbours)
            for row in rows:
                is_copy[row] |= len(match_region(images[row], holes[row], reals[row])) > 0
        return is_copy

    def _select_batches(
        self,
        selector: NeighbourSelector,
        seed_path: SeedPath,
        rng: np.random.Generator,
        progress: Progress,
    ) -> NeighbourBatches:
        def run_trial(rows: np.ndarray, batches: NeighbourBatches) -> tuple[Pixels, np.ndarray]:
            own_images = [self.own_images[row] for row in rows]
            trainer = _bind_edit(
                self, self.edit.take(rows), self.starts[rows], own_images, self.regions
            )
            return trainer.run_trial(seed_path, batches)

        queries = build_queries(
            selector.get_index(progress), self.edit, self.starts, self.own_images
        )
        return select_edit_batches(
            selector, self.plan, self.edit, queries, run_trial, rng, progress
        )


def condition_trainer(trainer: Trainer, edit: Edit) -> EditTrainer:
    """`trainer` must have masked pixels, and `edit` an entry for each of its images."""
    starts = map_items(trainer.plan.devices, build_start, edit.inputs, edit.hidden)
    images, selector = trainer.plan.dataset.images, trainer.selector
    pool = selector.pool if selector else select_pool(np.zeros(len(images), int), REGION_POOL_SIZE)
    regions = RegionCopyDetector(images, pool)
    matches = trainer.detector.detect(starts, OWN_IMAGE_RATIO).matches
    if selector:
        matches = np.hstack([matches, selector.find_warped_matches(starts, OWN_IMAGE_RATIO, None)])
    # An input that is ignored entirely gives no licence to resemble anything.
    is_ignored = ~edit.is_inpainting & edit.ignores_holes
    own_images = [x[(x >= 0) & ~is_ignored[row]] for row, x in enumerate(matches)]
    for row in np.flatnonzero(edit.is_inpainting):
        own_images[row] = np.r_[
            own_images[row], regions.find_matches(starts[row], ~edit.holes[row])
        ]
    return _bind_edit(trainer, edit, starts, own_images, regions)


def _bind_edit(
    trainer: Trainer,
    edit: Edit,
    starts: Pixels,
    own_images: list[np.ndarray],
    regions: RegionCopyDetector,
) -> EditTrainer:
    plan, has_neighbours = trainer.plan, trainer.selector is not None
    radius = edit.strength / FULL_BLEND_STRENGTH if has_neighbours else edit.strength
    if edit.is_upscaling:
        radius = UPSCALING_RADIUS if has_neighbours else RANDOM_BATCH_UPSCALING_RADIUS
    sides = (
        np.clip(starts / 255 + sign * radius * edit.holes[..., None], 0, 1) for sign in (-1, 1)
    )
    bounds = Bounds(*(side.astype(plan.settings.train.dtype) for side in sides))
    fields: dict[str, Any] = vars(trainer) | {
        "constants": trainer.constants._replace(bounds=bounds)
    }
    if has_neighbours:
        fields["loader"] = NeighbourLoader(plan, trainer.loader.chunk_size, edit)
    fields |= {"edit": edit, "starts": starts, "own_images": own_images, "regions": regions}
    return EditTrainer(**fields)
