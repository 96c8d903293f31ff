"""Filters and warps of planar images, (..., channels, height, width), in JAX.

Coordinates are (row, column) pairs in which an image spans [0, 1] on both axes, whatever its size.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.filters import build_blur_matrix

type Planar = Array | np.ndarray

OVERSAMPLING = 3  # Lanczos enlargement before bilinear sampling, so that a warp does not blur


def to_planar(image: Planar) -> Array:
    """uint8 (..., h, w, c) as float32 (..., c, h, w) in [0, 1]."""
    return jnp.moveaxis(jnp.asarray(image, jnp.float32), -1, -3) / 255


def apply_separable(x: Planar, row_matrix: np.ndarray, column_matrix: np.ndarray) -> Array:
    """row_matrix @ x @ column_matrixᵀ, as two plain matrix products."""
    rows, columns = (jnp.asarray(matrix.T, x.dtype) for matrix in (row_matrix, column_matrix))
    return jnp.dot(jnp.dot(x, columns).mT, rows).mT


def blur(x: Planar, sigma: float) -> Array:
    return apply_separable(x, *(build_blur_matrix(side, sigma) for side in x.shape[-2:]))


def resize(x: Planar, size: int | tuple[int, ...], method: str = "linear") -> Array:
    """With antialiasing."""
    sides = (size, size) if isinstance(size, int) else size
    return jnp.asarray(jax.image.resize(x, (*x.shape[:-2], *sides), method, precision=None))


def get_coordinates(size: int | tuple[int, ...]) -> np.ndarray:
    """(2, h, w) pixel centres."""
    sides = (size, size) if isinstance(size, int) else size
    return np.asarray((np.indices(sides) + 0.5) / np.reshape(sides, (2, 1, 1)), np.float32)


def sample_bilinear(image: Planar, coordinates: Planar) -> Array:
    """A (c, h, w) image at (2, ...) coordinates, reflected at its borders."""
    sides = np.reshape(image.shape[1:], (2, *[1] * (coordinates.ndim - 1))).astype(np.float32)
    position = jnp.clip((1 - jnp.abs(1 - jnp.abs(coordinates))) * sides - 0.5, 0, sides - 1.001)
    corner, width = position.astype(jnp.int32), image.shape[2]
    down, across = (position - corner)[..., None]
    pixels, index = jnp.asarray(image).reshape(len(image), -1).T, corner[0] * width + corner[1]
    top, bottom = (
        pixels[index + row] * (1 - across) + pixels[index + row + 1] * across for row in (0, width)
    )
    return jnp.moveaxis(top * (1 - down) + bottom * down, -1, 0)


def warp(image: Planar, flow: Planar, oversampling: int = 1) -> Array:
    """Output pixel p is image(p + flow(p)). `flow` is (2, g, g), at any resolution g."""
    size = image.shape[1:]
    if oversampling > 1:
        image = resize(image, tuple(oversampling * side for side in size), "lanczos5")
    return sample_bilinear(image, get_coordinates(size) + resize(flow, size))
