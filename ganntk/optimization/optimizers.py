"""The optimisers. Each iteration evaluates the loss at one point, so the loss is compiled once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ganntk.optimization.objective import LossAndGradient
from ganntk.optimization.state import Status, TrainState

LOSS_ROUNDING = 4  # the loss is accurate to this many ε
# Backtracking multiplies the rate by this after a success, so about one trial in four is rejected.
RATE_GROWTH = 1.25
FIRST_STEP_LENGTH = 0.1  # the first rate tried moves the steepest pixel this far


class Bounds(NamedTuple):
    """The box on which the parameters are projected. Each side broadcasts against them."""

    lower: Any
    upper: Any

    def project(self, params: Array) -> Array:
        return jnp.asarray(optax.projections.projection_box(params, self.lower, self.upper))


class StepContext(NamedTuple):
    progress: Any  # from 0 to 1 over the stochastic phase of a cycle
    is_certified: Any  # whether the step is in the certified phase
    bounds: Bounds


class Optimizer(Protocol):
    def init(self, params: np.ndarray, output_count: int) -> Any:
        """The optimiser's state before the first step."""

    def propose(self, state: TrainState, context: StepContext) -> Array:
        """The parameters at which `update` needs the loss and its gradient."""

    def update(
        self, state: TrainState, evaluation: LossAndGradient, context: StepContext
    ) -> TrainState:
        """Take at most one step."""


def _reject_non_finite(new: TrainState, old: TrainState, evaluation: LossAndGradient) -> TrainState:
    """Keep the last finite state."""
    is_finite = jnp.isfinite(
        evaluation.loss + jnp.sum(evaluation.gradient**2) + jnp.sum(new.params)
    )
    return _select(is_finite, new, old._replace(status=jnp.int32(Status.NON_FINITE)))


def _select(condition: Array, if_true: TrainState, if_false: TrainState) -> TrainState:
    return TrainState(*optax.tree.where(condition, if_true, if_false))


@dataclass(frozen=True)
class OptaxOptimizer:
    """Projected descent with an optax transformation."""

    transformation: optax.GradientTransformation
    # If set, the transformation gives only a direction, and this gives the rate from the progress.
    schedule: Callable[[Array], Array] | None = None

    def init(self, params: np.ndarray, output_count: int) -> Any:
        return self.transformation.init(params)

    def propose(self, state: TrainState, context: StepContext) -> Array:
        return jnp.asarray(state.params)

    def update(
        self, state: TrainState, evaluation: LossAndGradient, context: StepContext
    ) -> TrainState:
        params, gradient, bounds = state.params, evaluation.gradient, context.bounds
        updates, opt_state = optax.with_extra_args_support(self.transformation).update(
            gradient, state.opt_state, params, value=evaluation.loss
        )
        if self.schedule is not None:
            updates *= -self.schedule(context.progress)
        # A component that only pushes a parameter further into its bound does not count.
        is_blocked = jnp.where(gradient > 0, params <= bounds.lower, params >= bounds.upper)
        new = state._replace(
            step=state.step + 1,
            params=bounds.project(optax.apply_updates(params, updates)),
            opt_state=optax.tree.cast_like(opt_state, state.opt_state),
            stats=state.stats.add_step(
                evaluation, jnp.sum(jnp.where(is_blocked, 0, gradient) ** 2)
            ),
        )
        return _reject_non_finite(new, state, evaluation)


def build_adam(peak_rate: float) -> OptaxOptimizer:
    # The gradient of a mean loss is tiny, so optax's usual ε of 1e-8 would damp it. Its scale
    # changes as terms join, so the second moment forgets faster than usual.
    moments = optax.scale_by_adam(b1=0.9, b2=0.99, eps=1e-12)
    return OptaxOptimizer(moments, optax.cosine_decay_schedule(peak_rate, 1))


def build_short_adam(rate: float) -> OptaxOptimizer:
    """For a few dozen steps on a fixed loss. The certified phase takes the place of a decay."""
    moments = optax.scale_by_adam(b1=0.8, b2=0.95, eps=1e-12)
    return OptaxOptimizer(moments, optax.constant_schedule(rate))


class LineSearchState(NamedTuple):
    is_evaluated: Any  # whether `evaluation` is that of the current parameters
    evaluation: LossAndGradient
    rate: Any  # the next to try; 0 before the first is chosen


@dataclass(frozen=True)
class GradientDescent:
    """Projected gradient descent, with the test L(next) ≤ L - η ‖G‖² / 2 at every step.

    On one fixed loss, the evaluation that tests a step also starts the next.
    """

    rate: float | None  # None halves the rate until the test passes
    has_fixed_loss: bool
    # Whether backtracking stops once the decrease that it requires is below rounding error.
    # Otherwise such a step must also stop short of the minimum along its direction.
    can_stall: bool = True

    def init(self, params: np.ndarray, output_count: int) -> LineSearchState:
        zeros = (np.zeros(shape, params.dtype) for shape in ((), params.shape, output_count))
        rate = np.array(self.rate or 0, params.dtype)
        return LineSearchState(np.array(False), LossAndGradient(*zeros), rate)

    def propose(self, state: TrainState, context: StepContext) -> Array:
        trial, _ = self._compute_trial(state, context.bounds)
        return jnp.where(state.opt_state.is_evaluated, trial, state.params)

    def update(
        self, state: TrainState, evaluation: LossAndGradient, context: StepContext
    ) -> TrainState:
        search: LineSearchState = state.opt_state
        if self.rate is not None and not self.has_fixed_loss:
            # There is nothing to test: the next step has another loss.
            evaluated = state._replace(opt_state=search._replace(evaluation=evaluation))
            new = self._accept(evaluated, *self._compute_trial(evaluated, context.bounds))
            return _reject_non_finite(new, state, evaluation)

        first_rate = FIRST_STEP_LENGTH / jnp.maximum(jnp.abs(evaluation.gradient).max(), 1e-12)
        rate = jnp.where(search.rate > 0, search.rate, first_rate)
        evaluated = state._replace(opt_state=LineSearchState(jnp.array(True), evaluation, rate))
        tested = self._test_trial(state, evaluation, context.bounds)
        return _reject_non_finite(
            _select(search.is_evaluated, tested, evaluated), state, evaluation
        )

    def _test_trial(
        self, state: TrainState, at_trial: LossAndGradient, bounds: Bounds
    ) -> TrainState:
        search: LineSearchState = state.opt_state
        trial, grad_norm_sq = self._compute_trial(state, bounds)
        loss, rate = search.evaluation.loss, search.rate
        accepted = self._accept(state, trial, grad_norm_sq)
        accepted = accepted._replace(
            opt_state=LineSearchState(
                jnp.array(self.has_fixed_loss), at_trial, rate if self.rate else rate * RATE_GROWTH
            ),
            stats=accepted.stats._replace(last_loss=at_trial.loss),
        )
        required, decrease = rate * grad_norm_sq / 2, loss - at_trial.loss
        rounding = LOSS_ROUNDING * jnp.finfo(loss.dtype).eps * jnp.abs(loss)
        if self.rate is not None:
            # A parabola along the step with curvature c decreases by η‖G‖² (1 - cη/2).
            safe_rate = rate * required / (2 * required - decrease)
            failure = accepted.stats._replace(failed_step=accepted.step, safe_rate=safe_rate)
            is_first_failure = (decrease < required - rounding) & (state.stats.failed_step == 0)
            return _select(is_first_failure, accepted._replace(stats=failure), accepted)

        rejected = state._replace(opt_state=search._replace(rate=rate / 2))
        if not self.can_stall:
            is_resolved = required > rounding
            steady = accepted._replace(opt_state=accepted.opt_state._replace(rate=rate))
            # The loss cannot show that a short step overshoots, but its gradient can. Without this,
            # too high a rate oscillates unnoticed, and the sum of the tests fails.
            is_short = jnp.sum(at_trial.gradient * (state.params - trial)) >= 0
            passes = (decrease >= required - rounding) & is_short
            passes = jnp.where(is_resolved, decrease >= required, passes)
            return _select(passes, _select(is_resolved, accepted, steady), rejected)

        # A run that starts at a stationary point takes one empty step, so that it has a record.
        unmoved = self._accept(state, state.params, grad_norm_sq)
        unmoved = unmoved._replace(stats=unmoved.stats._replace(last_loss=loss))
        stalled = _select(state.stats.is_empty, unmoved, state)
        stalled = stalled._replace(status=jnp.int32(Status.STALLED))
        tested = _select(decrease >= required, accepted, rejected)
        return _select(required <= rounding, stalled, tested)

    def _compute_trial(self, state: TrainState, bounds: Bounds) -> tuple[Array, Array]:
        """The next parameters, and ‖G‖² for G = (Z - clip(Z - η∇L)) / η, without cancellation."""
        params, search = state.params, state.opt_state
        gradient, rate = search.evaluation.gradient, search.rate
        mapping = jnp.clip(gradient, (params - bounds.upper) / rate, (params - bounds.lower) / rate)
        return bounds.project(params - rate * gradient), jnp.sum(mapping**2)

    def _accept(self, state: TrainState, params: Array, grad_norm_sq: Array) -> TrainState:
        stats = state.stats.add_step(state.opt_state.evaluation, grad_norm_sq)
        rate = state.opt_state.rate
        stats = stats._replace(
            min_rate=jnp.minimum(stats.min_rate, rate), rate_sum=stats.rate_sum + rate
        )
        return state._replace(step=state.step + 1, params=params, stats=stats)


class TwoPhaseState(NamedTuple):
    stochastic: Any
    certified: LineSearchState
    anchor: Any  # the parameters at the start of the certified phase


@dataclass(frozen=True)
class TwoPhaseOptimizer:
    """Any optimiser in the stochastic phase, and backtracking descent in the certified one."""

    stochastic: Optimizer
    radius: float  # the certified phase keeps each parameter this close to its anchor
    certified: GradientDescent = GradientDescent(rate=None, has_fixed_loss=True, can_stall=False)

    def init(self, params: np.ndarray, output_count: int) -> TwoPhaseState:
        stochastic, certified = (x.init(params, output_count) for x in self._optimizers)
        return TwoPhaseState(stochastic, certified, params)

    def propose(self, state: TrainState, context: StepContext) -> Array:
        def propose_with(index: int) -> Array:
            own = state._replace(opt_state=state.opt_state[index])
            return self._optimizers[index].propose(own, self._get_context(index, state, context))

        return jnp.asarray(self._dispatch(propose_with, context))

    def update(
        self, state: TrainState, evaluation: LossAndGradient, context: StepContext
    ) -> TrainState:
        def update_with(index: int) -> TrainState:
            own = state._replace(opt_state=state.opt_state[index])
            new = self._optimizers[index].update(
                own, evaluation, self._get_context(index, state, context)
            )
            field = TwoPhaseState._fields[index]
            return new._replace(opt_state=state.opt_state._replace(**{field: new.opt_state}))

        return TrainState(*self._dispatch(update_with, context))

    @property
    def _optimizers(self) -> tuple[Optimizer, Optimizer]:
        return self.stochastic, self.certified

    def _get_context(self, index: int, state: TrainState, context: StepContext) -> StepContext:
        if self._optimizers[index] is self.stochastic:
            return context
        bounds, anchor = context.bounds, state.opt_state.anchor
        box = Bounds(bounds.project(anchor - self.radius), bounds.project(anchor + self.radius))
        return context._replace(bounds=box)

    def _dispatch(self, function: Any, context: StepContext) -> Any:
        return lax.cond(context.is_certified, lambda: function(1), lambda: function(0))


def to_host(tree: Any) -> Any:
    """`tree` with NumPy leaves, except for PRNG keys, which have no NumPy type."""
    return jax.tree.map(lambda x: x if is_prng_key(x) else np.asarray(x), tree)


def is_prng_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
