"""A measure of copying: the highest SSIM (Wang et al., 2004) to any training image."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

STANDARD_WINDOW = 11
AM_SSIM_WINDOW = 4  # the authors' code uses it for their average maximum SSIM
SIGMA = 1.5
C1, C2 = 0.01**2, 0.03**2
CHUNK_SIZE = 1024


@functools.partial(jax.jit, static_argnums=2)
def _ssim(a: Array, b: Array, window: int) -> Array:
    """Between each of two batches of uint8 images: the mean over windows and channels."""
    sides = [min(window, side) for side in a.shape[1:3]]
    rows, columns = (np.exp(-((np.arange(n) - (n - 1) / 2) ** 2) / (2 * SIGMA**2)) for n in sides)
    weights = jnp.asarray(
        np.outer(rows, columns).reshape(-1, 1) / (rows.sum() * columns.sum()), np.float32
    )
    positions = np.indices(
        (a.shape[1] - sides[0] + 1, a.shape[2] - sides[1] + 1, a.shape[3]), np.int32
    )
    a, b = (jnp.moveaxis(x, 0, -1) / np.float32(255) for x in (a, b))

    def compute_moments(images: Array, position: Array) -> tuple[Array, Array, Array]:
        start = (position[0], position[1], position[2], np.int32(0))
        pixels = lax.dynamic_slice(images, start, (*sides, 1, images.shape[3])).reshape(
            weights.size, -1
        )
        mean = (weights * pixels).sum(0, keepdims=True)
        centred = jnp.sqrt(weights) * (pixels - mean)
        return mean, (centred**2).sum(0, keepdims=True), centred

    def add_window(total: Array, position: Array) -> tuple[Array, None]:
        (ma, va, xa), (mb, vb, xb) = compute_moments(a, position), compute_moments(b, position)
        numerator = (2 * ma.T * mb + C1) * (2 * jnp.dot(xa.T, xb, precision="highest") + C2)
        return total + numerator / ((ma.T**2 + mb**2 + C1) * (va.T + vb + C2)), None

    zeros = jnp.zeros((a.shape[3], b.shape[3]), np.float32)
    return jnp.divide(
        lax.scan(add_window, zeros, jnp.asarray(positions.reshape(3, -1).T))[0], positions[0].size
    )


def compute_best_ssim(
    images: np.ndarray, training: np.ndarray, window: int = STANDARD_WINDOW
) -> np.ndarray:
    """Each image's highest SSIM to any training image."""
    parts = (
        _ssim(images, training[i : i + CHUNK_SIZE], window)
        for i in range(0, len(training), CHUNK_SIZE)
    )
    return np.asarray(np.max([np.asarray(part).max(1) for part in parts], 0))
