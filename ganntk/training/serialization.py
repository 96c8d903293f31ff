"""The training state as named arrays. The keys are part of the run format: never rename one."""

from typing import Any

import jax
import numpy as np

from ganntk.errors import InputError, format_argument
from ganntk.neighbours.batches import NeighbourBatches
from ganntk.optimization.convergence import ConvergenceStats
from ganntk.optimization.objective import LossAndGradient
from ganntk.optimization.optimizers import (
    GradientDescent,
    LineSearchState,
    OptaxOptimizer,
    Optimizer,
    TwoPhaseOptimizer,
    TwoPhaseState,
    is_prng_key,
)
from ganntk.optimization.state import Teachers, TrainState
from ganntk.storage.checkpoint import Checkpoint
from ganntk.storage.outputs import CONFIG
from ganntk.storage.run_directory import RunDirectory

STATS_KEYS = ConvergenceStats(
    loss="stats.loss",
    grad_norm_sq="stats.grad_norm_sq",
    outputs="stats.outputs",
    min_grad_norm_sq="stats.min_grad_norm_sq",
    max_grad_norm_sq="stats.max_grad_norm_sq",
    first_loss="stats.first_loss",
    last_loss="stats.last_loss",
    min_rate="stats.min_rate",
    rate_sum="stats.rate_sum",
    failed_step="stats.failed_step",
    safe_rate="stats.safe_rate",
)

NEIGHBOUR_KEYS = NeighbourBatches(
    anchors="neighbours.anchors",
    indices="neighbours.indices",
    flows="neighbours.flows",
    masks="neighbours.masks",
    gains="neighbours.gains",
    is_copy="neighbours.is_copy",
)
TEACHER_KEYS = Teachers(images="teachers.images", codes="teachers.codes", labels="teachers.labels")


def _get_line_search_keys(prefix: str) -> LineSearchState:
    evaluation = LossAndGradient(f"{prefix}.loss", f"{prefix}.gradient", f"{prefix}.outputs")
    return LineSearchState(f"{prefix}.is_evaluated", evaluation, f"{prefix}.rate")


def _get_optimizer_keys(optimizer: Optimizer, opt_state: Any) -> Any:
    match optimizer:
        case TwoPhaseOptimizer():
            stochastic = _get_optimizer_keys(optimizer.stochastic, opt_state.stochastic)
            return TwoPhaseState(stochastic, _get_line_search_keys("certified"), "certified.anchor")
        case GradientDescent():
            return _get_line_search_keys("gd")
        case OptaxOptimizer() if optimizer.schedule is not None:
            return opt_state._replace(count="adam.count", mu="adam.mu", nu="adam.nu")
    # The state of a user's optimiser is stored by position, so optax may rename its fields.
    leaves, structure = jax.tree.flatten(opt_state)
    return jax.tree.unflatten(structure, [f"optimizer.{index}" for index in range(len(leaves))])


def _get_keys(state: TrainState, optimizer: Optimizer) -> TrainState:
    """A tree like `state`, whose leaves are checkpoint keys."""
    return TrainState(
        step="step",
        status="status",
        params="params",
        opt_state=_get_optimizer_keys(optimizer, state.opt_state),
        stats=STATS_KEYS,
        ema_params=None if state.ema_params is None else "ema_params",
        batch_indices=None if state.batch_indices is None else "batch_indices",
        neighbours=None if state.neighbours is None else NEIGHBOUR_KEYS,
        teachers=None if state.teachers is None else TEACHER_KEYS,
    )


def serialize_state(state: TrainState, optimizer: Optimizer) -> dict[str, np.ndarray]:
    pairs = zip(*map(jax.tree.leaves, (_get_keys(state, optimizer), state)), strict=True)
    return {key: np.asarray(jax.random.key_data(x) if is_prng_key(x) else x) for key, x in pairs}


def restore_state(
    template: TrainState, optimizer: Optimizer, checkpoint: Checkpoint, run: RunDirectory
) -> TrainState:
    """The state in `checkpoint`, which must have the shapes and types of `template`."""
    for key, expected in serialize_state(template, optimizer).items():
        stored = checkpoint.arrays.get(key)
        if stored is None or (stored.shape, stored.dtype) != (expected.shape, expected.dtype):
            raise InputError(
                f"the checkpoint in {run.path} does not match its {CONFIG} ({key} differs)",
                f"undo any edit to {CONFIG}, or start a new run with "
                + format_argument("config", run.path / CONFIG),
            )

    def restore_leaf(key: str, leaf: Any) -> Any:
        if is_prng_key(leaf):
            data = jax.numpy.asarray(checkpoint.arrays[key])
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        return checkpoint.arrays[key]

    return TrainState(*jax.tree.map(restore_leaf, _get_keys(template, optimizer), template))
