"""Divide an image into semantic parts, so that both eyes, for example, follow the same real."""

import jax
import jax.numpy as jnp
from jax import Array, lax

ITERATION_COUNT = 25
TEMPERATURE = (
    0.15  # of the soft assignment, which sets how gradually one part gives way to the next
)
BALANCE_RATE = 0.7  # below 1, so that equal mass is preferred and not enforced
UNIFORM_MASS = 0.2  # the rest of the mass follows the detail, so a plain background is one part


def compute_mass(energy: Array) -> Array:
    """How much each position counts. The sum is 1."""
    mass = (1 - UNIFORM_MASS) * energy / (energy.sum() + 1e-9) + UNIFORM_MASS / energy.size
    return mass / mass.sum()


def segment_parts(tokens: Array, mass: Array, uniforms: Array) -> Array:
    """Soft spherical k-means of (d, h, w) tokens, into (k, h, w) masks that sum to 1.

    The k `uniforms`, in [0, 1), choose the initial centres in proportion to `mass`.
    """
    points, weights, part_count = tokens.reshape(len(tokens), -1), mass.ravel(), len(uniforms)
    points = _normalize_columns(points - points.mean(1, keepdims=True))

    def assign_points(centres: Array, offsets: Array) -> Array:
        return jax.nn.softmax(centres.T @ points / TEMPERATURE + offsets[:, None], 0)

    def update_centres(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        weighted = assign_points(*state) * weights
        offsets = BALANCE_RATE * (state[1] - jnp.log(part_count * weighted.sum(1) + 1e-6))
        return _normalize_columns(points @ weighted.T), offsets

    # One centre from each k-th of the mass, so that no two start at the same position.
    quantiles = (jnp.arange(part_count) + uniforms) / part_count
    first = (jnp.cumsum(weights)[:-1] < quantiles[:, None]).sum(1)
    state = lax.fori_loop(1, ITERATION_COUNT, update_centres, (points[:, first], 0 * uniforms))
    return assign_points(*state).reshape(part_count, *mass.shape)


def _normalize_columns(x: Array) -> Array:
    return x * lax.rsqrt((x**2).sum(0, keepdims=True) + 1e-12)
