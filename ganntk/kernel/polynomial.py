"""The kernel of a dense ReLU network with a bias in its first layer only, as one polynomial.

Such a network is positively homogeneous after the first layer, so its kernel is ra rb f(θ), with
the norms and the angle of that layer. f has a cusp in cos θ at both ends, but is analytic in
x = sin(θ/2) - cos(θ/2) on all of [-1, 1]. A polynomial in x replaces an arccos for each layer.
"""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import Chebyshev, Polynomial

from ganntk.backend.xla import fusion_barrier
from ganntk.kernel.angles import divide_by_sine, evaluate_polynomial
from ganntk.kernel.recursion import (
    LayerRecursion,
    Norms,
    PairNorms,
    RecursionVjp,
    ReluInputs,
    Stage,
    apply_relu,
    compute_versine,
    sum_rows,
)

MAX_ERROR = 1e-6  # relative to f(0): a tenth of the kernel's tested accuracy in float32
MAX_DEGREE = 24  # beyond this, coefficients grow until float32 rounding exceeds MAX_ERROR


@dataclass(frozen=True)
class PolynomialRecursion:
    """Equivalent to the `LayerRecursion` that it was fitted to, in float32."""

    stage: Stage  # the first
    coefficients: tuple[float, ...]  # of f in x, lowest power first

    def compute_norms(self, squared_norms: Float[Array, "1 1 n"]) -> Norms:
        return LayerRecursion((self.stage,)).compute_norms(squared_norms)

    def propagate(
        self, distances: Float[Array, "1 1 a b"], norms_a: Norms, norms_b: Norms
    ) -> tuple[Float[Array, "a b"], RecursionVjp]:
        norms = PairNorms.from_norms(norms_a[0], norms_b[0])
        versine = compute_versine(distances, norms, self.stage)
        sine, cosine = jnp.sqrt(versine / 2), jnp.sqrt(jnp.abs(1 - versine / 2))  # of θ/2
        values = _evaluate(self.coefficients, sine, cosine)

        def backpropagate(cotangent: Array) -> tuple[Array, Norms]:
            slopes = _differentiate(self.coefficients, sine, cosine)
            cotangent, ra, rb = cotangent[None, None], norms.a, norms.b
            norm_gradient = cotangent * (ra * values + slopes * (ra - rb - versine * ra))
            return self.stage.weight / 2 * cotangent * slopes, (sum_rows(norm_gradient),)

        return (norms.a * norms.b * values)[0, 0], backpropagate


@functools.partial(fusion_barrier, static_argnames="coefficients")
def _evaluate(coefficients: tuple[float, ...], sine: Array, cosine: Array) -> Array:
    return evaluate_polynomial(coefficients, sine - cosine)


@functools.partial(fusion_barrier, static_argnames="coefficients")
def _differentiate(coefficients: tuple[float, ...], sine: Array, cosine: Array) -> Array:
    """df/du, by dx/du = (sin(θ/2) + cos(θ/2)) / (2 sin θ)."""
    derivative = [power * c for power, c in enumerate(coefficients)][1:]
    slope = evaluate_polynomial(derivative, sine - cosine)
    return divide_by_sine(slope * (sine + cosine) / 2, 2 * sine * cosine)


def _compute_profile(stages: tuple[Stage, ...], x: np.ndarray) -> np.ndarray:
    """f, by the layer recursion in float64 on two inputs of norm 1."""
    variance, tangent = 1.0, np.zeros_like(x)
    distance = 2 + 2 * x * np.sqrt(2 - x * x)
    for stage in stages[1:]:
        versine = np.clip(distance / (2 * variance), 0, 2)
        angle = 2 * np.arcsin(np.sqrt(versine / 2))
        inputs = ReluInputs(versine, np.sin(angle), angle, tangent)
        distance, tangent = (stage.weight * y for y in apply_relu(inputs, *[variance**0.5] * 2))
        variance *= stage.weight / 2
    return np.asarray(tangent + variance - distance / 2)


@functools.cache
def fit_polynomial(stages: tuple[Stage, ...]) -> PolynomialRecursion | None:
    """None if the network is not of this kind, or is too deep for a polynomial in float32."""
    is_dense = all(axis.input_size == 1 for axis in stages[0].window)
    is_homogeneous = all(stage.bias == 0 for stage in stages[1:])
    if not (is_dense and is_homogeneous and stages[1:] and all(x.has_relu for x in stages[:-1])):
        return None
    compute_profile = functools.partial(_compute_profile, stages)
    points = np.linspace(-1, 1, 257)
    expected = compute_profile(points)
    for degree in range(4, MAX_DEGREE + 1):
        fit = Chebyshev.interpolate(compute_profile, degree).convert(kind=Polynomial)
        rounding_error = np.finfo(np.float32).eps / 2 * np.abs(fit.coef).sum()
        if np.abs(fit(points) - expected).max() + rounding_error < MAX_ERROR * expected[0]:
            return PolynomialRecursion(stages[0], tuple(map(float, fit.coef)))
    return None
