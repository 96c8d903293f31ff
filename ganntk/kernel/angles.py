"""The angle between two vectors, from its versine u = 1 - cos θ.

Near θ = 0 a cosine has lost half its digits, and arccos turns that loss into an error of
sqrt(ε). The versine keeps them.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial

# By the bits of a float: the lowest degrees at which θ / sin θ is accurate to rounding.
DEGREE = {32: 8, 64: 19}
# In units of ε. A smaller sine is rounding error, so the two vectors count as parallel.
MIN_SINE = 64


def evaluate_polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Lowest power first. Horner's rule in x² halves the chain of dependent operations."""
    square = x * x

    def apply_horner(part: Sequence[float]) -> Array:
        total = jnp.full_like(x, part[-1])
        for coefficient in part[-2::-1]:
            total = total * square + coefficient
        return total

    return apply_horner(coefficients[::2]) + x * apply_horner(coefficients[1::2])


@functools.cache
def _fit_angle_ratio(bits: int) -> list[float]:
    """θ / sin θ as a polynomial in u - 1/2, for u in [0, 1]."""

    def compute_ratio(x: np.ndarray) -> np.ndarray:
        return np.asarray(1 / np.sinc(2 * np.arcsin(np.sqrt((x + 0.5) / 2)) / np.pi))

    fit = Chebyshev.interpolate(compute_ratio, DEGREE[bits], domain=[-0.5, 0.5])
    return [float(c) for c in fit.convert(kind=Polynomial).coef]


def compute_sine(versine: Array) -> Array:
    return jnp.sqrt(jnp.abs(versine * (2 - versine)))


def compute_angle(versine: Array, sine: Array) -> Array:
    """θ in [0, π]. A polynomial vectorizes, where XLA's arccos calls the C library."""
    coefficients = _fit_angle_ratio(jnp.finfo(versine.dtype).bits)
    acute = sine * evaluate_polynomial(coefficients, 0.5 - jnp.abs(1 - versine))
    return jnp.where(versine < 1, acute, np.pi - acute)


def divide_by_sine(x: Array, sine: Array) -> Array:
    """x / sin θ, and 0 on the cusp at parallel vectors, which is the mean of its slopes."""
    return jnp.where(sine > MIN_SINE * jnp.finfo(sine.dtype).eps, x / sine, 0)
