"""The one training loop: many steps in one compiled call, with no transfer to the host."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ganntk.optimization.convergence import init_stats
from ganntk.optimization.features import Normalization
from ganntk.optimization.gradient_noise import GradientNoise
from ganntk.optimization.groups import ImageGroups
from ganntk.optimization.objective import LossAndGradient, Objective, ObjectiveInputs
from ganntk.optimization.optimizers import (
    Bounds,
    Optimizer,
    StepContext,
    TwoPhaseOptimizer,
    to_host,
)
from ganntk.optimization.parameterization import Parameterization
from ganntk.optimization.state import Status, TrainState
from ganntk.types import Images

# Descent on one fixed patch grid fits the seams of that grid, so the frozen loss has several.
CERTIFIED_OFFSET_COUNT = 3
OFFSET_STRIDE = (3, 5)  # between those grids: three of them split an 8x8 patch evenly


class StepInputs(NamedTuple):
    """What is random in a step. `MultiStepInputs` stacks each field along a first axis."""

    candidates: Any  # uint8 (groups, candidates, h, w, c)
    margins: Any  # (groups, candidates, descriptors), or None without the guard
    offsets: Any  # (terms, 2)
    seeds: Any  # (seed_count,), or a distilled generator's (seed_count, latent) codes


class MultiStepInputs(NamedTuple):
    steps: StepInputs  # a field with one row holds for every step
    stop_step: Any
    cycle_start: Any
    certified_start: Any  # the step at which the stochastic phase of the cycle ends
    prepared_reals: Any = None  # for each aligned term, with a first axis of groups


class Constants(NamedTuple):
    """Arguments rather than literals, so that one compiled program serves any data of its shape."""

    normalization: Normalization
    times: Any  # λ for each term
    real_grams: Any  # K(X, X) for each term where it never changes, or None
    bounds: Bounds


@dataclass(frozen=True)
class TrainStep:
    objective: Objective
    groups: ImageGroups
    parameterization: Parameterization
    optimizer: Optimizer
    has_guard: bool
    gradient_noise: GradientNoise | None = None

    @property
    def output_count(self) -> int:
        return self.groups.count * self.groups.batch_size + self.groups.image_count

    def init_state(self, rng: np.random.Generator) -> TrainState:
        params, ema_params = self.parameterization.init_params(rng)
        zero, batch_shape = np.zeros((), np.int32), (self.groups.count, self.groups.batch_size)
        keeps_batch = self.has_guard and isinstance(self.optimizer, TwoPhaseOptimizer)
        return TrainState(
            step=zero,
            status=zero,
            params=params,
            opt_state=to_host(self.optimizer.init(params, self.output_count)),
            stats=init_stats(self.output_count, params.dtype),
            ema_params=ema_params,
            batch_indices=np.zeros(batch_shape, np.int32) if keeps_batch else None,
        )

    def begin_phase(self, state: TrainState) -> TrainState:
        """Reset the statistics and the line search, which describe one loss."""
        params, opt_state = np.asarray(state.params), state.opt_state
        if isinstance(self.optimizer, TwoPhaseOptimizer):
            search = self.optimizer.certified.init(params, self.output_count)
            opt_state = opt_state._replace(certified=search, anchor=params)
        stats = init_stats(self.output_count, params.dtype)
        return state._replace(opt_state=opt_state, stats=stats)

    def apply_steps(
        self, state: TrainState, inputs: MultiStepInputs, constants: Constants
    ) -> TrainState:
        first_step, dtype = state.step, state.params.dtype

        def apply_next(state: TrainState) -> TrainState:
            # An index past the end is clamped, so a single row serves every step.
            step_inputs = jax.tree.map(
                lambda x: lax.dynamic_index_in_dim(x, state.step - first_step, keepdims=False),
                inputs.steps,
            )
            length = (inputs.certified_start - inputs.cycle_start).astype(dtype)
            progress = (state.step - inputs.cycle_start).astype(dtype) / length
            context = StepContext(progress, state.step >= inputs.certified_start, constants.bounds)
            objective_inputs = ObjectiveInputs(
                constants.normalization,
                constants.times,
                step_inputs.offsets,
                constants.real_grams,
                # In a later cycle the images have their fine detail already, so every term is on.
                jnp.where(inputs.cycle_start > 0, 1, progress),
                inputs.prepared_reals,
            )
            return self._apply_step(state, step_inputs, objective_inputs, context)

        def is_running(state: TrainState) -> Array:
            return jnp.logical_and(state.step < inputs.stop_step, state.status == Status.RUNNING)

        return lax.while_loop(is_running, apply_next, state)

    def _apply_step(
        self,
        state: TrainState,
        inputs: StepInputs,
        objective_inputs: ObjectiveInputs,
        context: StepContext,
    ) -> TrainState:
        parameterization = self.parameterization
        point = self.optimizer.propose(state, context)
        images, render_vjp = jax.vjp(lambda x: parameterization.render(x, inputs.seeds), point)
        reals, repulsion = inputs.candidates, jnp.zeros_like(images)
        if self.has_guard:
            # The trials of a line search share the batch that was selected where it started.
            is_trial = point is not state.params
            current = parameterization.render(state.params, inputs.seeds) if is_trial else images
            indices, repulsion = self._run_guard(state, inputs, current, context)
            reals = jax.vmap(lambda candidates, rows: candidates[rows])(reals, indices)
            if state.batch_indices is not None:
                state = state._replace(batch_indices=indices)

        evaluation = self._evaluate(reals, images, objective_inputs, context)
        gradient = parameterization.compute_gradient(render_vjp, evaluation.gradient, repulsion)
        if self.gradient_noise:
            gradient = self.gradient_noise.perturb(gradient, state.step, inputs.offsets[0])
        new = self.optimizer.update(state, evaluation._replace(gradient=gradient), context)
        finished = parameterization.finish_step(new, repulsion, context.bounds)
        return TrainState(*optax.tree.where(new.step > state.step, finished, new))

    def _evaluate(
        self, reals: Array, images: Images, inputs: ObjectiveInputs, context: StepContext
    ) -> LossAndGradient:
        """The certified phase averages over several offsets, in a loop that is compiled once."""

        def evaluate(index: Array | int) -> LossAndGradient:
            offsets = inputs.offsets + index * np.array(OFFSET_STRIDE, np.int32)[None]
            return self.groups.evaluate(
                self.objective, reals, images, inputs._replace(offsets=offsets)
            )

        uses_offset = any(term.extractor.uses_offset for term in self.objective.terms)
        if not (uses_offset and isinstance(self.optimizer, TwoPhaseOptimizer)):
            return evaluate(0)
        count = jnp.where(context.is_certified, CERTIFIED_OFFSET_COUNT, 1).astype(jnp.int32)
        zeros = (jnp.zeros(shape, images.dtype) for shape in ((), images.shape, self.output_count))
        total = lax.fori_loop(
            jnp.int32(0),
            count,
            lambda i, total: optax.tree.add(total, evaluate(i)),
            LossAndGradient(*zeros),
        )
        return LossAndGradient(*optax.tree.scale(1 / count.astype(images.dtype), total))

    def _run_guard(
        self, state: TrainState, inputs: StepInputs, images: Images, context: StepContext
    ) -> tuple[Array, Images]:
        """The batch and the repulsion. The certified phase freezes the first and has no second."""

        def select() -> tuple[Array, Images]:
            return self.groups.select_reals(
                self.objective.mesh,
                inputs.candidates.astype(images.dtype) / 255,
                inputs.margins,
                images,
                erase_only=self.parameterization.erases_only,
            )

        if state.batch_indices is None:
            return select()
        indices, repulsion = lax.cond(
            context.is_certified, lambda: (state.batch_indices, jnp.zeros_like(images)), select
        )
        return indices, repulsion
