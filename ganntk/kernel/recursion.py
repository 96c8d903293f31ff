"""The kernel's recursion through conv, dense and ReLU layers, with a hand-written gradient.

Without pooling only equal positions of two images interact, so a pair needs two numbers at each
position: the tangent kernel Θ and the squared distance d = Σaa + Σbb - 2 Σab. Propagating d in
place of Σab keeps near-equal images and patches accurate, and equal ones exact.

With the norms r = sqrt(Σaa), R = ra rb and u = 1 - cos θ = (d - (ra - rb)²) / 2R:

    affine    d' = σw² mean(d)      Θ' = σw² mean(Θ) + Σab'
    ReLU      d' = d/2 - R (sin θ - θ cos θ) / π      Θ' = Θ (π - θ) / 2π

Arrays of pairs are (height, width, a, b), so the innermost loop runs over images.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ganntk.backend.xla import add_all, fusion_barrier, is_cpu_backend
from ganntk.kernel.angles import compute_angle, compute_sine, divide_by_sine
from ganntk.kernel.windows import Window, expand_blocks, spread_windows, sum_axes, sum_windows

# Up to this many rows of a tile, a CPU sums over them faster unrolled than by a reduction.
MAX_UNROLLED_ROWS = 16

type Norms = tuple[Array, ...]  # sqrt(Σaa) at each stage, as (height, width, images)
# From the cotangent of the kernel to those of the input distances and of the norms of `b`.
type RecursionVjp = Callable[[Array], tuple[Array, Norms]]


@dataclass(frozen=True)
class Stage:
    """An affine layer, and the ReLU after it if there is one."""

    window: Window
    weight: float  # σw² over the number of values in a window
    bias: float  # σb²
    has_relu: bool


class PairNorms(NamedTuple):
    """The norms of both images and their reciprocals, shaped to broadcast over pairs."""

    a: Array
    b: Array
    inverse_a: Array
    inverse_b: Array

    @staticmethod
    def from_norms(norms_a: Array, norms_b: Array) -> "PairNorms":
        a, b = norms_a[..., :, None], norms_b[..., None, :]
        return PairNorms(a, b, 1 / a, 1 / b)


class ReluInputs(NamedTuple):
    versine: Any
    sine: Any
    angle: Any
    tangent: Any  # σw² mean(Θ), without this layer's own Σab


@dataclass(frozen=True)
class LayerRecursion:
    """The kernel from the squared distances between inputs, one stage at a time."""

    stages: tuple[Stage, ...]

    def compute_norms(self, squared_norms: Float[Array, "h w n"]) -> Norms:
        variance, norms = squared_norms, []
        for stage in self.stages:
            variance = apply_affine(variance, stage) + stage.bias
            norms.append(jnp.sqrt(variance))
            variance = variance / 2 if stage.has_relu else variance
        return tuple(norms)

    def propagate(
        self, distances: Float[Array, "h w a b"], norms_a: Norms, norms_b: Norms
    ) -> tuple[Float[Array, "a b"], RecursionVjp]:
        tangent = jnp.zeros((), distances.dtype)
        saved: list[tuple[Stage, PairNorms, ReluInputs | None]] = []
        pair_norms = map(PairNorms.from_norms, norms_a, norms_b)
        for stage, norms in zip(self.stages, pair_norms, strict=True):
            if saved:  # Θ is zero before the first layer
                tangent = apply_affine(tangent, stage)
            if stage.has_relu:
                versine = compute_versine(distances, norms, stage)
                sine = compute_sine(versine)
                inputs = ReluInputs(versine, sine, compute_angle(versine, sine), tangent)
                distances, tangent = _apply_relu_in_own_loop(inputs, norms.a, norms.b)
            else:
                inputs, distances = None, apply_affine(distances, stage)
                tangent = tangent + (norms.a**2 + norms.b**2 - distances) / 2
            saved.append((stage, norms, inputs))

        def backpropagate(cotangent: Array) -> tuple[Array, Norms]:
            # The cotangents of d and Θ, with one value for each block of `next_window`.
            blocks = [jnp.zeros_like(cotangent)[None, None], cotangent[None, None]]
            next_window, norm_gradients = None, []
            for stage, norms, inputs in reversed(saved):
                *sums, norm_gradient = _compute_stage_vjp(inputs, norms, blocks, stage, next_window)
                blocks, next_window = [spread_windows(x, stage.window) for x in sums], stage.window
                norm_gradients.append(norm_gradient)
            return expand_blocks(blocks[0], self.stages[0].window), tuple(norm_gradients[::-1])

        return tangent[0, 0], backpropagate


def apply_relu(inputs: ReluInputs, ra: Any, rb: Any) -> tuple[Any, Any]:
    """d and Θ after a ReLU. Arithmetic alone, so NumPy arrays work too."""
    u, sine, angle, tangent = inputs
    distance = (ra - rb) ** 2 / 2 + ra * rb * (u - (sine - angle * (1 - u)) * (1 / math.pi))
    return distance, (tangent + ra * rb * (1 - u)) * (0.5 - angle * (1 / math.tau))


_apply_relu_in_own_loop = fusion_barrier(apply_relu)


@functools.partial(fusion_barrier, static_argnames="stage")
def apply_affine(x: Array, stage: Stage) -> Array:
    return stage.weight * sum_windows(x, stage.window)


@functools.partial(fusion_barrier, static_argnames="stage")
def compute_versine(distances: Array, norms: PairNorms, stage: Stage) -> Array:
    """u after the affine layer of `stage`, from the squared distances before it."""
    distances = stage.weight * sum_windows(distances, stage.window)
    gap = distances - (norms.a - norms.b) ** 2
    # Rounding can make `gap` negative; abs is cheaper than a clamp and errs no more.
    return jnp.abs(gap * (norms.inverse_a / 2) * norms.inverse_b)


def should_unroll_rows(row_count: int) -> bool:
    return row_count <= MAX_UNROLLED_ROWS and is_cpu_backend()


def sum_rows(x: Float[Array, "h w a b"]) -> Float[Array, "h w b"]:
    if should_unroll_rows(x.shape[2]):
        return add_all(x[:, :, row] for row in range(x.shape[2]))
    return sum_axes(x, (2,))


@functools.partial(fusion_barrier, static_argnames=("stage", "next_window"))
def _compute_stage_vjp(
    inputs: ReluInputs | None,
    norms: PairNorms,
    blocks: list[Array],
    stage: Stage,
    next_window: Window | None,
) -> tuple[Array, Array, Array]:
    """The cotangents of the stage's window sums of d and Θ, and of rb. `g_x` is that of x."""
    if next_window is not None:
        blocks = [expand_blocks(x, next_window) for x in blocks]
    (g_distance, g_tangent), ra, rb = blocks, norms.a, norms.b
    combined = g_distance - g_tangent / 2  # Θ depends on d too, through Σab
    if inputs is None:
        return stage.weight * combined, stage.weight * g_tangent, sum_rows(g_tangent * rb)
    u, sine, angle, tangent = inputs
    gain = 0.5 - angle * (1 / math.tau)
    # The part that comes through θ in Θ', by dθ/du = 1 / sin θ.
    ratio = tangent * norms.inverse_a * norms.inverse_b + 1 - u
    singular = divide_by_sine(g_tangent * ratio * (1 / math.tau), sine)
    g_norm = (
        rb * (g_tangent / 2 + combined * angle * (1 / math.pi))
        + singular * (rb - ra + u * ra)
        - ra * (1 / math.pi) * g_distance * sine
    )
    g_distance = combined * gain - singular / 2
    return stage.weight * g_distance, stage.weight * gain * g_tangent, sum_rows(g_norm)
