"""The loss that ties each of a distilled generator's images to its teacher."""

import jax.numpy as jnp
from jax import Array

from ganntk.backend.planar import blur
from ganntk.types import Images

# Where the network cannot place a detail, the mean absolute error alone would leave it out. So the
# local RMS of each derivative is compared too, over a window of this many pixels.
ENERGY_SIGMA = 1.5
ENERGY_FLOOR = 1e-4  # keeps the slope of the square root finite on a flat background


def compute_reconstruction_loss(images: Images, teachers: Images) -> Array:
    a, b = jnp.moveaxis(images, 3, 1), jnp.moveaxis(teachers, 3, 1)
    loss = jnp.abs(a - b).mean()
    for axis in (2, 3):
        loss += jnp.abs(jnp.diff(a - b, axis=axis)).mean() / 2
        for order in (1, 2):
            energies = [_compute_local_rms(jnp.diff(x, order, axis)) for x in (a, b)]
            loss += jnp.abs(energies[0] - energies[1]).mean() / order
    return loss


def _compute_local_rms(x: Array) -> Array:
    return jnp.sqrt(blur(x * x, ENERGY_SIGMA) + ENERGY_FLOOR)
