"""The loss and its gradient by scaling and squaring: a fixed number of matrix products.

Each power is an exponential minus I, which keeps the digits of those that are close to I.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ganntk.backend.xla import is_cpu_backend
from ganntk.discriminator.solution import (
    LossName,
    Solution,
    build_targets,
    compute_loss,
    compute_scaled_norm,
    convert_to_outputs,
)

# By the bits of a float. s squarings of a second-order Taylor series err by at most 0.23 / 4^s
# for λ‖K‖ up to 2^(s + 1). The first count meets the tested accuracy; the second extends the
# range to where the rounding of K itself dominates exp(-λK).
SQUARING_COUNTS = {32: (10, 18), 64: (20, 28)}
MAX_STEP_NORM = 1.9  # 1 - x + x²/2 exceeds 1 from x = 2
# The largest powers act on vectors. That removes K's dominant eigenvectors from one side before
# any outer product is rounded, which would otherwise swamp the gradient of a saturated D.
LOW_RANK_COUNT = 4


def solve_by_squaring(
    gram: Float[Array, "*heads n n"],
    labels: Float[Array, " n"],
    time: Float[Array, ""],
    loss: LossName,
) -> Solution:
    """NaN for each head whose λ‖K‖ is beyond the larger of `SQUARING_COUNTS`."""
    targets = jnp.broadcast_to(build_targets(labels, loss), gram.shape[:-1])

    def solve_with(squaring_count: int, *, unroll: bool) -> Solution:
        step, first_power = _start_series(gram, time, squaring_count)
        last_power, powers = lax.scan(
            lambda power, _: (_square(power), power),
            first_power,
            length=squaring_count,
            unroll=unroll,
        )
        scores = -jnp.matvec(last_power, targets)
        value, cotangent = compute_loss(scores, loss)

        def apply_power(direction: Array, power: Array) -> tuple[Array, None]:
            return direction + _symmetrize(power @ direction), None

        # The derivative of each squaring averages E·L and L·E, and these steps commute.
        direction = _apply_powers_to_vectors(cotangent, targets, powers[-LOW_RANK_COUNT:])
        direction = apply_power(_symmetrize(direction), step)[0]
        gradient = (
            -time * lax.scan(apply_power, direction, powers[:-LOW_RANK_COUNT], unroll=unroll)[0]
        )
        return Solution(value, convert_to_outputs(scores, loss), gradient)

    short_count, long_count = SQUARING_COUNTS[jnp.finfo(gram.dtype).bits]
    if is_cpu_backend():  # where this solver is rare, and a second branch only adds compile time
        return solve_with(long_count, unroll=False)
    return Solution(
        *lax.cond(
            compute_scaled_norm(gram, time).max() < MAX_STEP_NORM * 2**short_count,
            lambda: solve_with(short_count, unroll=True),
            lambda: solve_with(long_count, unroll=False),
        )
    )


def compute_dual_weights(
    gram: Float[Array, "n n"], labels: Float[Array, " n"], time: Float[Array, ""]
) -> Float[Array, " n"]:
    """α with D(x) = K(x, X) α: the integral of exp(-sK) y over s in [0, λ].

    JAX differentiates it, which it cannot do through `eigh` where eigenvalues coincide.
    """
    squaring_count = SQUARING_COUNTS[jnp.finfo(gram.dtype).bits][-1]
    step, first_power = _start_series(gram, time, squaring_count)

    def double_interval(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        power, weights = state
        return _square(power), 2 * weights + power @ weights

    first_weights = time / 2**squaring_count * (labels + step @ labels / 2)
    return jnp.asarray(
        lax.fori_loop(0, squaring_count, double_interval, (first_power, first_weights))[1]
    )


def _apply_powers_to_vectors(left: Array, right: Array, powers: Array) -> Array:
    """The mean of (E^j left) (E^(J-j) right)ᵀ over j, for I + `powers` = E, E², E⁴ and so on."""
    vectors = jnp.stack([left, right], -2)
    for power in powers:
        vectors = jnp.concatenate([vectors, vectors + vectors @ power], -2)
    return jnp.divide(vectors[..., ::2, :].mT @ vectors[..., ::-2, :], 2 ** len(powers))


def _start_series(gram: Array, time: Array, squaring_count: int) -> tuple[Array, Array]:
    """A = -λK / 2^s and exp(A) - I, or NaN where squaring would diverge."""
    is_stable = compute_scaled_norm(gram, time) < MAX_STEP_NORM * 2**squaring_count
    step = jnp.where(is_stable, -time / 2**squaring_count, jnp.nan)[..., None, None] * gram
    return step, step + step @ step / 2


def _square(power: Array) -> Array:
    return 2 * power + power @ power


def _symmetrize(matrix: Array) -> Array:
    return (matrix + matrix.mT) / 2
