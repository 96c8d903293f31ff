"""How closely each part of an image resembles the same part of some real images."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.devices import Devices
from ganntk.backend.mapping import Gathered, map_items
from ganntk.neighbours.alignment import POSITIONS, compute_squared_distances
from ganntk.neighbours.batches import SHORTLIST_SIZE
from ganntk.neighbours.index import Embeddings, ImageIndex

BEST_MATCH_COUNT = 3  # more than one, so that resembling a single real is not rewarded


def measure_realism(
    index: ImageIndex, embeddings: Embeddings, allowed_rows: list[np.ndarray], devices: Devices
) -> np.ndarray:
    """For each image, the mean over its tokens of their best nearby matches in its allowed rows."""
    rows = index.find_nearest(embeddings.descriptors, allowed_rows, SHORTLIST_SIZE)
    reals = Gathered(index.embeddings.tokens, rows)
    return np.asarray(map_items(devices, _match_tokens, embeddings.tokens, reals))


def _match_tokens(tokens: Array, real_tokens: Array) -> Array:
    cosines = real_tokens.astype(jnp.float32) @ tokens.astype(jnp.float32).T
    best = (cosines - compute_squared_distances(POSITIONS, POSITIONS)).max(1)
    return jnp.sort(best, 0)[-BEST_MATCH_COUNT:].mean()
