"""The inputs of the compiled loop when each image has its own neighbour batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.mapping import map_items
from ganntk.neighbours.batches import NeighbourBatches, render_batch
from ganntk.neighbours.edits import Edit, adapt_reals
from ganntk.optimization.aligned_patches import AlignedPatchLoss
from ganntk.optimization.state import TrainState
from ganntk.optimization.step import MultiStepInputs, StepInputs
from ganntk.training.batches import draw_step_numbers
from ganntk.training.plan import TrainingPlan
from ganntk.training.schedule import Cycle
from ganntk.types import SeedPath


class NeighbourLoader:
    """The reals never change, so they are rendered once and kept on the devices."""

    def __init__(self, plan: TrainingPlan, chunk_size: int, edit: Edit | None = None) -> None:
        self.chunk_size, self._plan, self._edit = chunk_size, plan, edit
        self._batches: NeighbourBatches | None = None
        self._rendered: Any = None

    def get_reals(self, batches: NeighbourBatches) -> np.ndarray:
        """uint8 (images, k, h, w, c), as the loss sees them."""
        return np.asarray(self._render(batches)[1][0])

    def get_initial_images(self, batches: NeighbourBatches) -> np.ndarray:
        """The mean of each batch."""
        return np.asarray(self._render(batches)[0])

    def load_chunk(
        self, state: TrainState, seed_path: SeedPath, stop_step: int, cycle: Cycle
    ) -> MultiStepInputs:
        _, reals, prepared = self._render(state.neighbours)
        steps = cycle.list_input_steps(int(state.step), stop_step, self.chunk_size)
        offsets, seeds = draw_step_numbers(seed_path, steps, len(self._plan.terms), 0)
        stop, start, end = np.array([stop_step, cycle.start, cycle.certified_start], np.int32)
        return MultiStepInputs(StepInputs(reals, None, offsets, seeds), stop, start, end, prepared)

    def _render(self, batches: NeighbourBatches) -> Any:
        if batches is not self._batches:
            plan, dtype = self._plan, self._plan.settings.train.dtype
            losses = tuple(term.aligned_loss for term in plan.step.objective.terms)
            initial, reals, prepared = map_items(
                plan.devices,
                _bind_losses(losses, dtype),
                plan.sampler.get_pixels(batches.indices),
                batches.flows,
                batches.masks,
                batches.gains,
                *(self._edit.get_arrays() if self._edit else ()),
                dtype=dtype,
            )
            self._batches = batches
            self._rendered = initial, *jax.tree.map(plan.devices.replicate, (reals[None], prepared))
        return self._rendered


@functools.cache
def _bind_losses(losses: tuple[AlignedPatchLoss | None, ...], dtype: str) -> Callable[..., Any]:
    def render_and_prepare(
        images: Array, flows: Array, masks: Array, gains: Array, *edit: Array
    ) -> Any:
        reals, weights = render_batch(images, flows, masks, gains)
        reals, weights = (
            (adapt_reals(reals, *edit) if edit else reals).astype(dtype),
            weights.astype(dtype),
        )
        prepared = [loss and loss.prepare(reals, weights) for loss in losses]
        images = jnp.moveaxis(reals, 1, 3)
        return images.mean(0), jnp.rint(255 * images).astype(jnp.uint8), prepared

    return render_and_prepare
