"""The loss and its gradient from a projection of K on a small Krylov subspace.

Block Lanczos starts from the constant vector and the targets t, so the subspace holds exp(-sK) t.
The cotangent of the squared loss is 1 - t + exp(-λK) t, up to scale, so one subspace serves that
loss and its gradient. The cross-entropy needs a second one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ganntk.discriminator.solution import (
    LossName,
    Solution,
    build_targets,
    compute_loss,
    convert_to_outputs,
)

# Tried in turn until the error estimate passes. The paper's presets pass with the first.
SUBSPACE_SIZES = (32, 128, 1024)
# By the bits of a float. The estimate is pessimistic: these give a loss within 1e-5 and 1e-11.
DEFAULT_TOLERANCE = {32: 1e-4, 64: 1e-10}


class RitzPairs(NamedTuple):
    """The eigenpairs of K restricted to a subspace."""

    values: Float[Array, " k"]
    vectors: Float[Array, "k n"]  # orthonormal rows, or zero rows once the subspace is exhausted
    # K · vectors - values · vectors = residual_weights · residual
    residual_weights: Float[Array, "k 2"]
    residual: Float[Array, "2 n"]


def solve_by_lanczos(
    gram: Float[Array, "n n"],
    labels: Float[Array, " n"],
    time: Float[Array, ""],
    loss: LossName,
    tolerance: float | None = None,
) -> Solution:
    """Grow the subspace until the estimated relative error is below `tolerance`."""
    image_count, mean = len(gram), gram.mean()
    centered, targets = gram - mean, build_targets(labels, loss)
    max_error = tolerance or DEFAULT_TOLERANCE[jnp.finfo(gram.dtype).bits]

    def grow_subspace(size: int, *larger_sizes: int) -> Solution:
        size = min(size, image_count + image_count % 2)
        right = _compute_ritz_pairs(centered, mean, targets, time, size)
        target_weights = right.vectors @ targets
        decayed = jnp.exp(-time * right.values) * target_weights
        scores = targets - decayed @ right.vectors
        value, cotangent = compute_loss(scores, loss)
        left = right
        if loss != "squared":
            left = _compute_ritz_pairs(centered, mean, cotangent, time, size)
        cotangent_weights = left.vectors @ cotangent

        def build_solution() -> Solution:
            # Daleckii-Krein: the Fréchet derivative of exp(-λK) along cotangent · targetsᵀ.
            core = _compute_divided_differences(left.values[:, None], right.values[None], time)
            core = core * jnp.outer(cotangent_weights, target_weights)
            gradient = left.vectors.T @ (core @ right.vectors)
            return Solution(value, convert_to_outputs(scores, loss), gradient)

        def build_fallback() -> Solution:
            if larger_sizes:
                return grow_subspace(*larger_sizes)
            return Solution(*(jnp.full_like(x, jnp.nan) for x in (value, scores, gram)))

        if size >= image_count:
            return build_solution()
        error = jnp.hypot(
            _estimate_error(right, target_weights, time),
            _estimate_error(left, image_count / 2 * cotangent_weights, time),
        )
        # Relative to exp(-λK) t, unless that has decayed to under 1% of t.
        scale = jnp.maximum(jnp.linalg.norm(decayed), jnp.linalg.norm(target_weights) / 100)
        return Solution(*lax.cond(error <= max_error * scale, build_solution, build_fallback))

    return grow_subspace(*SUBSPACE_SIZES)


def _compute_divided_differences(a: Array, b: Array, time: Array) -> Array:
    """The divided difference of exp(-λx) between a and b, and its limit where they coincide."""
    gap = time * jnp.abs(a - b)
    ratio = jnp.where(gap > 0, -jnp.expm1(-gap) / gap, 1)
    return -time * jnp.exp(-time * jnp.minimum(a, b)) * ratio


def _estimate_error(pairs: RitzPairs, weights: Array, time: Array) -> Array:
    """The residual of exp(-sK) v, integrated over s in [0, λ], for v = weights · vectors."""
    integrals = _compute_divided_differences(pairs.values, jnp.zeros_like(pairs.values), time)
    return jnp.asarray(
        jnp.linalg.norm((weights * integrals) @ pairs.residual_weights @ pairs.residual)
    )


def _normalize(vector: Array, min_norm: float) -> Array:
    norm = jnp.linalg.norm(vector)
    return jnp.where(norm > min_norm, vector / norm, 0)


def _orthonormalize(block: Array, min_norm: float) -> Array:
    first = _normalize(block[0], min_norm)
    return jnp.stack([first, _normalize(block[1] - (first * block[1]).sum() * first, min_norm)])


def _compute_ritz_pairs(
    centered: Array, mean: Array, start: Array, time: Array, size: int
) -> RitzPairs:
    """K = centered + mean on the Krylov subspace of 1 and `start`, of an even `size`.

    The mean gives K one eigenvalue far above the rest, whose rounding error would dominate them.
    It acts on the first basis vector alone, so it is added after the projection.
    """
    image_count = len(centered)

    def project_out(basis: Array, block: Array) -> Array:
        return block - (block @ basis.T) @ basis

    def add_block(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        basis, products, residual = state
        # Orthogonalizing twice is enough. A vector that the second pass halves is rounding error.
        block = _orthonormalize(project_out(basis, _orthonormalize(residual, 0.0)), 0.5)
        product = block @ centered
        basis = lax.dynamic_update_slice_in_dim(basis, block, 2 * index, 0)
        products = lax.dynamic_update_slice_in_dim(products, product, 2 * index, 0)
        return basis, products, project_out(basis, product)

    zeros = jnp.zeros((size, image_count), centered.dtype)
    first_block = jnp.stack([jnp.ones_like(start), start])
    basis, products, residual = lax.fori_loop(0, size // 2, add_block, (zeros, zeros, first_block))
    matrix = basis @ products.T
    matrix = ((matrix + matrix.T) / 2).at[0, 0].add(mean * image_count)
    # eigh errs by ε times the largest eigenvalue, and exp(-λx) depends on the smallest. The
    # resolvent has the same eigenvectors, with the order of the eigenvalues reversed.
    shift = 1 / time + jnp.finfo(matrix.dtype).eps * matrix[0, 0]
    resolvent = jnp.linalg.inv(matrix + shift * jnp.eye(size, dtype=matrix.dtype))
    rotation = jnp.linalg.eigh(resolvent)[1]
    values = jnp.maximum((rotation * (matrix @ rotation)).sum(0), 0)
    return RitzPairs(values, rotation.T @ basis, rotation[-2:].T, residual)
