"""The loss and its gradient from a Chebyshev series, by matrix-vector products alone.

For a bound b on ‖K‖, z = λb/2 and X = I - 2K/b, exp(-λK) = Σ c_k T_k(X), with about sqrt(32 z)
terms above float32 rounding. The gradient is the adjoint of the three-term recurrence, so it is
the exact gradient of the value. Its error is absolute: where D saturates and the gradient decays
exponentially, its relative accuracy is lower than that of the other solvers.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ganntk.discriminator.solution import (
    LossName,
    Solution,
    build_targets,
    compute_loss,
    compute_scaled_norm,
    convert_to_outputs,
)

# Covers λ‖K‖ up to 2,200 in float32, where the gradient's error reaches 1e-3. The default's
# patches have 100 to 350.
MAX_TERMS = 192
CHUNK_SIZE = 16  # outer products in one matrix product; smaller ones run below peak speed

type Recurrence = tuple[Array, Array]  # a vector, and its difference from the previous one


def is_in_range(gram: Float[Array, "*heads n n"], time: Float[Array, ""]) -> Bool[Array, ""]:
    """Whether `solve_by_chebyshev` converges. False if `gram` or `time` is not finite."""
    return _count_terms(_choose_z(gram, time)) < MAX_TERMS


def solve_by_chebyshev(
    gram: Float[Array, "*heads n n"],
    labels: Float[Array, " n"],
    time: Float[Array, ""],
    loss: LossName,
) -> Solution:
    """Valid only where `is_in_range`. All heads share the series of the largest ‖K‖."""
    z = _choose_z(gram, time)
    term_count, coefficients = _count_terms(z).astype(jnp.int32), _compute_coefficients(z)
    scale = 2 * time / z  # 2 (I - X) = scale · K

    # Subtracting the mean shrinks the partial sums of each product, and so their rounding error.
    mean = gram.mean((-2, -1))[..., None]
    centered = gram - mean[..., None]

    def multiply(vector: Array) -> Array:
        # K is symmetric, so take whichever product XLA runs faster.
        product = vector @ centered if gram.ndim == 2 else jnp.matvec(centered, vector)
        return product + mean * vector.sum(-1, keepdims=True)

    def advance(state: Recurrence, forcing: Array | float) -> Recurrence:
        # Reinsch's form of the recurrence. X itself would round away the small eigenvalues of K.
        difference = state[1] - scale * multiply(state[0]) + forcing
        return state[0] + difference, difference

    targets = jnp.broadcast_to(build_targets(labels, loss), gram.shape[:-1])
    zeros, buffer = jnp.zeros_like(targets), jnp.zeros((MAX_TERMS, *targets.shape), gram.dtype)

    def add_term(
        k: Array, carry: tuple[Recurrence, Array, Array]
    ) -> tuple[Recurrence, Array, Array]:
        state, scores, vectors = carry
        vectors, state = (
            lax.dynamic_update_index_in_dim(vectors, state[0], k, 0),
            advance(state, 0.0),
        )
        return state, scores + coefficients[k + 1] * (targets - state[0]), vectors  # as Σ c_k = 1

    start = targets, scale / 2 * multiply(targets)  # T_0 t, and T_0 t - T_(-1) t
    _, scores, vectors = lax.fori_loop(0, term_count, add_term, (start, zeros, buffer))
    value, cotangent = compute_loss(scores, loss)

    def add_adjoint(index: Array, carry: tuple[Recurrence, Array]) -> tuple[Recurrence, Array]:
        k = term_count - 1 - index
        state = advance(carry[0], coefficients[k + 1] * cotangent)
        # T_1 = X T_0 lacks the factor 2 of every later step.
        adjoint = jnp.where(k == 0, -scale / 2, -scale) * state[0]
        return state, lax.dynamic_update_index_in_dim(carry[1], adjoint, k, 0)

    adjoints = lax.fori_loop(0, term_count, add_adjoint, ((zeros, zeros), buffer))[1]

    def add_outer_products(chunk: Array, total: Array) -> Array:
        factors = (
            lax.dynamic_slice_in_dim(x, chunk * CHUNK_SIZE, CHUNK_SIZE) for x in (adjoints, vectors)
        )
        return total + jnp.einsum("k...i,k...j->...ij", *factors)

    chunk_count = -(-term_count // CHUNK_SIZE)
    gradient = lax.fori_loop(0, chunk_count, add_outer_products, jnp.zeros_like(gram))
    return Solution(value, convert_to_outputs(scores, loss), gradient)


def _choose_z(gram: Array, time: Array) -> Array:
    # Below z = 1 the coefficients would cancel their digits.
    return jnp.maximum(compute_scaled_norm(gram, time).max() / 2, 1)


def _count_terms(z: Array) -> Array:
    """Enough that the first omitted coefficient, about exp(-k²/2z), is below ε.

    The constant covers small z, where the coefficients decay more slowly than that.
    """
    log_accuracy = -math.log(jnp.finfo(z.dtype).eps)
    return jnp.sqrt(2 * log_accuracy * z) + log_accuracy / 7


@functools.cache
def _build_cosine_transform() -> tuple[np.ndarray, np.ndarray]:
    """1 - x at the Chebyshev nodes, and the matrix from values there to coefficients."""
    angles = (np.arange(MAX_TERMS) + 0.5) * np.pi / MAX_TERMS
    matrix = 2 / MAX_TERMS * np.cos(np.outer(angles, np.arange(MAX_TERMS)))
    return 2 * np.sin(angles / 2) ** 2, matrix


def _compute_coefficients(z: Array) -> Array:
    """c_k for k ≥ 1. The series never uses c_0."""
    nodes, matrix = (jnp.asarray(x, z.dtype) for x in _build_cosine_transform())
    return jnp.exp(-z * nodes) @ matrix
