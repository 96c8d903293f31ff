"""The annealed gradient noise of the authors' code."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array


@dataclass(frozen=True)
class GradientNoise:
    """Gaussian noise with the deviation `scale` (1 + 2t)^-`decay` at step t = 1, 2, and so on."""

    scale: float
    decay: float

    def perturb(self, gradient: Array, completed_steps: Array, entropy: Array) -> Array:
        """`entropy` is two random integers that depend only on the seed path and the step."""
        key = jax.random.wrap_key_data(entropy.astype(jnp.uint32), impl="threefry2x32")
        step = completed_steps.astype(gradient.dtype) + 1
        deviation = self.scale * (1 + 2 * step) ** -self.decay
        return gradient + deviation * jax.random.normal(key, gradient.shape, gradient.dtype)
