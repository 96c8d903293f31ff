"""The trained discriminator D = (I - exp(-λK)) y and its loss, from K."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ganntk.backend.xla import get_matmul_precision, is_cpu_backend
from ganntk.discriminator.chebyshev import is_in_range, solve_by_chebyshev
from ganntk.discriminator.lanczos import solve_by_lanczos
from ganntk.discriminator.solution import LossName, Solution, build_labels
from ganntk.discriminator.squaring import solve_by_squaring

# Limits on n + m, beyond which Lanczos takes over.
MAX_ACCELERATOR_SQUARING_SIZE = 768  # up to here Lanczos is limited by its kernel launches
MAX_CPU_SQUARING_SIZE = 40  # up to here the products cost less than Lanczos's eigh, and they batch
MAX_CHEBYSHEV_SIZE = 256  # up to here K stays in the L2 cache for all the terms of the series
MIN_CHEBYSHEV_TOLERANCE = 1e-3  # the error of its gradient at the end of its range

type SolverName = Literal["chebyshev", "squaring", "lanczos"]


def choose_solver(image_count: int, tolerance: float | None) -> SolverName:
    """The fastest solver that meets `tolerance` on this backend. Lanczos takes one head at once."""
    if not is_cpu_backend():
        return "squaring" if image_count <= MAX_ACCELERATOR_SQUARING_SIZE else "lanczos"
    if image_count <= MAX_CHEBYSHEV_SIZE and (tolerance or 0) >= MIN_CHEBYSHEV_TOLERANCE:
        return "chebyshev"
    return "squaring" if image_count <= MAX_CPU_SQUARING_SIZE else "lanczos"


def solve(
    gram: Float[Array, "*heads n n"],
    real_count: int,
    time: ArrayLike,
    tolerance: float | None = None,
    loss: LossName = "squared",
) -> Solution:
    """The first `real_count` rows of K are the real images. NaN if λ‖K‖ is out of range."""
    labels, time = build_labels(gram, real_count), jnp.asarray(time, gram.dtype)
    with jax.default_matmul_precision(get_matmul_precision()):
        match choose_solver(len(labels), tolerance):
            case "chebyshev":
                return Solution(
                    *lax.cond(
                        is_in_range(gram, time),
                        lambda: solve_by_chebyshev(gram, labels, time, loss),
                        lambda: solve_by_squaring(gram, labels, time, loss),
                    )
                )
            case "squaring":
                return solve_by_squaring(gram, labels, time, loss)
            case "lanczos":
                return solve_by_lanczos(gram, labels, time, loss, tolerance)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 3, 4))
def gram_loss(
    gram: Float[Array, "n n"],
    real_count: int,
    time: ArrayLike,
    tolerance: float | None,
    loss: LossName = "squared",
) -> tuple[Float[Array, ""], Float[Array, " n"]]:
    """The loss, which is differentiable in `gram` and `time`, and D, which is not.

    `tolerance` is None for full accuracy, or the relative error that the gradient may have.
    """
    return _gram_loss_forward(gram, real_count, time, tolerance, loss)[0]


def _gram_loss_forward(
    gram: Array, real_count: int, time: ArrayLike, tolerance: float | None, loss: LossName
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    solution = solve(gram, real_count, time, tolerance, loss)
    # The loss depends on λK alone.
    time_gradient = (gram * solution.gram_gradient).sum() / time
    return (solution.loss, solution.outputs), (solution.gram_gradient, time_gradient)


def _gram_loss_backward(
    real_count: int,
    tolerance: float | None,
    loss: LossName,
    gradients: tuple[Array, Array],
    cotangents: tuple[Array, Array],
) -> tuple[Array, Array]:
    return cotangents[0] * gradients[0], cotangents[0] * gradients[1]


gram_loss.defvjp(_gram_loss_forward, _gram_loss_backward)
