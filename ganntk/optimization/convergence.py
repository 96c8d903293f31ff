"""The running statistics behind the convergence bound. docs/convergence.md derives it."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.optimization.objective import LossAndGradient


class ConvergenceStats(NamedTuple):
    """Of the current phase. They are updated on the device at every step, logged or not."""

    loss: Any  # at the start of the latest step
    grad_norm_sq: Any  # ‖G‖² there
    outputs: Any  # D there
    min_grad_norm_sq: Any
    max_grad_norm_sq: Any  # M
    first_loss: Any
    last_loss: Any  # after the latest step, where the optimiser measures it
    min_rate: Any  # 1 / β
    rate_sum: Any
    failed_step: Any  # the first step without sufficient decrease, or 0
    safe_rate: Any  # the rate that the curvature along that step allows

    @property
    def is_empty(self) -> Array:
        return jnp.isinf(self.min_grad_norm_sq)

    def add_step(self, evaluation: LossAndGradient, grad_norm_sq: Array) -> "ConvergenceStats":
        return self._replace(
            loss=evaluation.loss,
            outputs=evaluation.outputs,
            grad_norm_sq=grad_norm_sq,
            first_loss=jnp.where(self.is_empty, evaluation.loss, self.first_loss),
            min_grad_norm_sq=jnp.minimum(self.min_grad_norm_sq, grad_norm_sq),
            max_grad_norm_sq=jnp.maximum(self.max_grad_norm_sq, grad_norm_sq),
        )


def init_stats(output_count: int, dtype: Any) -> ConvergenceStats:
    zero, infinity = np.zeros((), dtype), np.array(np.inf, dtype)
    return ConvergenceStats(*[zero] * len(ConvergenceStats._fields))._replace(
        outputs=np.zeros(output_count, dtype),
        min_grad_norm_sq=infinity,
        min_rate=infinity,
        failed_step=np.zeros((), np.int32),
    )


class Certificate(NamedTuple):
    """The terms of the theorem after T steps of gradient descent on one fixed loss."""

    holds: bool
    loss_drop: float  # Δ
    beta: float
    max_grad_norm_sq: float  # M
    bound: float | None  # √(2 Δ β M / (T - 1)); None at T = 1, or if the certificate fails
    sharp_bound: float | None  # 2 Δ / Ση


def compute_certificate(stats: ConvergenceStats, step_count: int) -> Certificate:
    loss_drop, beta = float(stats.first_loss - stats.last_loss), 1 / float(stats.min_rate)
    maximum, sharp_bound = float(stats.max_grad_norm_sq), 2 * loss_drop / float(stats.rate_sum)
    # Each step is tested up to rounding, so the sum of the tests is checked as well.
    if int(stats.failed_step) or float(stats.min_grad_norm_sq) > sharp_bound:
        return Certificate(False, loss_drop, beta, maximum, None, None)
    bound = math.sqrt(2 * loss_drop * beta * maximum / (step_count - 1)) if step_count > 1 else None
    return Certificate(True, loss_drop, beta, maximum, bound, sharp_bound)
