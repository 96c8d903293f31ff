"""Encoders of an image as a grid of tokens, by which parts of two images are matched."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.filters import average_pool
from ganntk.backend.planar import blur, resize, to_planar
from ganntk.models import dinov2

TOKEN_SIDE = 12  # fine enough to tell an eye from a nose in a face that fills the image
DINOV2_BLOCK_COUNT = 10  # the last two blocks describe the whole image more than its parts
CELL_SIDE, ORIENTATION_COUNT, CONTEXT_RADIUS = 4, 6, 2


@dataclass(frozen=True)
class Encoder:
    """`encode(weights, image)` maps a uint8 (h, w, c) image to (TOKEN_SIDE², features)."""

    encode: Callable[[Any, Array], Array]
    weights: Any = None


def load_dinov2_encoder(weights_path: Path) -> Encoder:
    return Encoder(
        _encode_dinov2, dinov2.load_weights(weights_path, TOKEN_SIDE, DINOV2_BLOCK_COUNT)
    )


def _encode_dinov2(weights: Any, image: Array) -> Array:
    x = to_planar(image)
    x = x[:3] * x[3:] + 1 - x[3:] if len(x) == 4 else x  # transparency over white
    x = jnp.broadcast_to(
        resize(x, side := TOKEN_SIDE * dinov2.PATCH_SIZE, "cubic"), (3, side, side)
    )
    return jax.nn.standardize(dinov2.compute_tokens(weights, jnp.moveaxis(x, 0, -1)[None])[0, 1:])


def _encode_gradients(_: None, image: Array) -> Array:
    """Histograms of oriented gradients, and colours, of each cell and the cells around it."""
    x = resize(to_planar(image), TOKEN_SIDE * CELL_SIDE, "cubic")
    luma = x.mean(0, keepdims=True)
    dy, dx = jnp.gradient(luma, axis=(1, 2))
    magnitude = jnp.sqrt(dy**2 + dx**2 + 1e-8)
    angles = np.linspace(0, np.pi, ORIENTATION_COUNT, False, dtype=np.float32)[:, None, None]
    oriented = ((dy * np.sin(angles) + dx * np.cos(angles)) / magnitude) ** 6 * magnitude
    histogram = jnp.sqrt(blur(oriented, 1.2) / (blur(magnitude, 6.0) + 0.01))
    band = luma - blur(luma, 5.0)
    band = band / jnp.sqrt(blur(band**2, 8.0) + 0.03**2)
    cells = average_pool(jnp.concatenate([histogram, 0.4 * band, luma, 2 * (x - luma)]), CELL_SIDE)
    padded = jnp.pad(cells, [(0, 0), *[(CONTEXT_RADIUS,) * 2] * 2], mode="edge")
    context = [
        float(np.exp(-((i - CONTEXT_RADIUS) ** 2 + (j - CONTEXT_RADIUS) ** 2) / 8))
        * padded[:, i : i + TOKEN_SIDE, j : j + TOKEN_SIDE]
        for i, j in np.ndindex(2 * CONTEXT_RADIUS + 1, 2 * CONTEXT_RADIUS + 1)
    ]
    return jnp.concatenate(context).reshape(-1, TOKEN_SIDE**2).T


GRADIENT_ENCODER = Encoder(_encode_gradients)  # needs no pretrained weights
