"""Many independent discriminators, one for each head, with their gradients in the fakes."""

import math
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ganntk.backend.xla import get_chunk, is_cpu_backend
from ganntk.discriminator.chebyshev import MAX_TERMS
from ganntk.discriminator.lanczos import SUBSPACE_SIZES
from ganntk.discriminator.loss import choose_solver, solve
from ganntk.discriminator.solution import LossName
from ganntk.discriminator.squaring import SQUARING_COUNTS
from ganntk.kernel import Kernel, approximate_kernel

# Values in the features and pair arrays of one batch of heads. A CPU's batch fits its L2 cache.
# An accelerator's holds 256 heads of the default, whose stored squarings take 0.3 GB.
CPU_BATCH_SIZE = 2**16
ACCELERATOR_BATCH_SIZE = 2**24
MIN_BATCH_SIZE = 4  # batched products have a fixed cost that fewer heads do not recover
# Arrays of each kind that are live at once, at most. A test compares the estimate with XLA's.
GRAM_ARRAYS, FEATURE_ARRAYS, BASIS_ARRAYS = 5, 6, 3


@runtime_checkable
class JointKernel(Protocol):
    def joint(self, a: Array, b: Array, real_gram: Array | None, /) -> Array:
        """The Gram matrix of [a; b], differentiable in `b`. `real_gram` is K(a, a) or None."""


def evaluate_heads(
    kernel: JointKernel,
    reals: Float[Array, "heads n *features"],
    fakes: Float[Array, "heads m *features"],
    time: ArrayLike,
    tolerance: float | None,
    loss: LossName = "squared",
    gram_scale: Float[Array, "size size"] | None = None,
    real_gram: Float[Array, "heads n n"] | None = None,
) -> tuple[Float[Array, " heads"], Float[Array, "heads m *features"], Float[Array, "heads n+m"]]:
    """The loss of each head, its gradient in `fakes`, and the outputs of D.

    A `tolerance` permits the approximate kernel and the cheaper solver. `gram_scale` multiplies
    each K element-wise, and `real_gram` is K(reals, reals) before that scaling. A single head
    uses the mesh of a `Kernel`; several run on the calling device.
    """
    head_count, real_count = reals.shape[:2]
    image_count, pair_size = real_count + fakes.shape[1], 1
    if isinstance(kernel, Kernel):
        kernel = kernel if head_count == 1 else Kernel(kernel.engine)
        kernel = kernel if tolerance is None else approximate_kernel(kernel)
        pair_size = kernel.engine.pair_size
    feature_count = math.prod(reals.shape[2:])
    batch_size = _choose_batch_size(head_count, image_count, feature_count, pair_size, tolerance)

    def compute_gram(reals: Array, fakes: Array, real_gram: Array | None) -> Array:
        gram = kernel.joint(reals, fakes, real_gram)
        return gram if gram_scale is None else gram * gram_scale

    def split_batches(x: Array) -> Array:
        """With a batch size of 1 there is no batch axis. The first heads pad the last batch."""
        if batch_size == 1:
            return x
        x = jnp.concatenate([x, x[: -head_count % batch_size]])
        return x.reshape(-1, batch_size, *x.shape[1:])

    def merge_batches(x: Array) -> Array:
        return x if batch_size == 1 else x.reshape(-1, *x.shape[2:])[:head_count]

    batches = jax.tree.map(split_batches, (reals, fakes, real_gram))
    compute_grams = compute_gram if batch_size == 1 else jax.vmap(compute_gram)

    def evaluate_batch(index: Array) -> tuple[Array, Array, Array]:
        reals, fakes, real_gram = get_chunk(batches, index)
        grams, gram_vjp = jax.vjp(lambda fakes: compute_grams(reals, fakes, real_gram), fakes)
        solution = solve(grams, real_count, time, tolerance, loss)
        return solution.loss, gram_vjp(solution.gram_gradient)[0], solution.outputs

    results = lax.map(evaluate_batch, jnp.arange(len(batches[0])))
    losses, gradients, outputs = map(merge_batches, results)
    return losses, gradients, outputs


def _choose_batch_size(
    head_count: int, image_count: int, feature_count: int, pair_size: int, tolerance: float | None
) -> int:
    """The size that needs the least padding, of those that fill over half of the budget."""
    if choose_solver(image_count, tolerance) == "lanczos":
        return 1
    budget = CPU_BATCH_SIZE if is_cpu_backend() else ACCELERATOR_BATCH_SIZE
    max_size = max(budget // (image_count * (image_count * pair_size + feature_count)), 1)
    if max_size < MIN_BATCH_SIZE:
        return 1
    sizes = range(min(max_size, head_count), max_size // 2, -1)
    return min(sizes, key=lambda size: -head_count % size, default=head_count)


def estimate_solver_bytes(
    head_count: int, image_count: int, feature_count: int, itemsize: int
) -> int:
    """An upper bound on the temporary arrays of `evaluate_heads`, at any tolerance.

    `image_count` is n + m. It excludes the arguments, the results and the kernel's tiles.
    """

    def count_values(tolerance: float | None) -> int:
        matrix_size = image_count**2
        values = GRAM_ARRAYS * matrix_size + FEATURE_ARRAYS * image_count * feature_count
        if choose_solver(image_count, tolerance) == "lanczos":
            basis_size = min(image_count, SUBSPACE_SIZES[-1])
            return values + BASIS_ARRAYS * basis_size * (image_count + 2 * basis_size)
        values += (SQUARING_COUNTS[8 * itemsize][-1] + GRAM_ARRAYS) * matrix_size
        values += BASIS_ARRAYS * MAX_TERMS * image_count
        return values * _choose_batch_size(head_count, image_count, feature_count, 1, tolerance)

    return itemsize * max(count_values(None), count_values(1.0))
