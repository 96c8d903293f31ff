"""The pool of real images from which neighbours are retrieved, with their tokens."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.devices import Devices
from ganntk.backend.filters import average_pool
from ganntk.backend.mapping import map_items
from ganntk.backend.planar import resize, to_planar
from ganntk.metrics.optical_flow import FLOW_SIDE
from ganntk.metrics.similarity import (
    Transform,
    compute_neighbour_distance,
    compute_similarity,
    to_small_greyscale,
)
from ganntk.models.encoders import TOKEN_SIDE, Encoder
from ganntk.progress import Progress
from ganntk.storage.array_cache import load_or_compute
from ganntk.types import Pixels

COMPONENT_COUNT, PROJECTION_IMAGE_COUNT = 96, 128  # principal components, and the images fitted
DESCRIPTOR_COMPONENT_COUNT, DESCRIPTOR_SIDE = 32, 3
MIN_POOL_SHARE = 32


@dataclass(frozen=True)
class Embeddings:
    """What retrieval and alignment need of each of some images."""

    tokens: np.ndarray  # float16 (n, TOKEN_SIDE², COMPONENT_COUNT), of unit length
    thumbnails: np.ndarray  # float16 (n, c, FLOW_SIDE, FLOW_SIDE)

    def take(self, items: np.ndarray | list[int]) -> "Embeddings":
        return Embeddings(self.tokens[items], self.thumbnails[items])

    @functools.cached_property
    def descriptors(self) -> np.ndarray:
        return compute_descriptors(self.tokens)


def compute_descriptors(tokens: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """Unit vectors for the shortlist: the first components, pooled over a coarse grid.

    Tokens outside the (n, FLOW_SIDE, FLOW_SIDE) weights `known` do not count.
    """
    grid = tokens[..., :DESCRIPTOR_COMPONENT_COUNT].reshape(len(tokens), TOKEN_SIDE, TOKEN_SIDE, -1)
    grid = grid.astype(np.float32)
    if known is not None:
        centres = ((np.arange(TOKEN_SIDE) + 0.5) * FLOW_SIDE / TOKEN_SIDE).astype(int)
        grid *= known[:, centres][:, :, centres, None]
    blocks = average_pool(grid, TOKEN_SIDE // DESCRIPTOR_SIDE)
    pooled = (blocks + blocks.mean((1, 2), keepdims=True)).reshape(len(tokens), -1)
    return np.asarray(pooled / (np.linalg.norm(pooled, axis=1, keepdims=True) + 1e-6))


@dataclass(frozen=True)
class ImageIndex:
    """Row i + `image_count` is the mirror image of row i."""

    dataset_indices: np.ndarray  # of the images in the pool, which has no duplicates
    labels: np.ndarray
    embeddings: Embeddings
    embed: Callable[[Pixels], Embeddings]  # for other images
    uses_mirror_images: bool  # as neighbours; they are embedded in any case

    @property
    def image_count(self) -> int:
        return len(self.dataset_indices)

    def list_rows(self, label: int | None, excluded_row: int | None = None) -> np.ndarray:
        """Those that may be neighbours: of this class, if any, and not the excluded image."""
        rows = np.arange(self.image_count * (2 if self.uses_mirror_images else 1))
        is_allowed = rows % self.image_count != excluded_row
        return rows[
            is_allowed
            if label is None
            else is_allowed & (self.labels[rows % self.image_count] == label)
        ]

    def find_nearest(
        self, descriptors: np.ndarray, allowed_rows: list[np.ndarray], count: int
    ) -> np.ndarray:
        """For each descriptor, the `count` most similar of its rows. Too few rows are repeated."""
        pairs = zip(descriptors @ self.embeddings.descriptors.T, allowed_rows, strict=True)
        return np.stack(
            [np.resize(rows[np.argsort(-x[rows], kind="stable")], count) for x, rows in pairs]
        )


def select_pool(labels: np.ndarray, size: int) -> np.ndarray:
    """The indices of a fixed subset, with at most an equal share of `size` from each class."""
    shuffled, classes = np.random.RandomState(0).permutation(len(labels)), np.unique(labels)
    share = max(-(-size // len(classes)), MIN_POOL_SHARE)
    return np.concatenate([shuffled[labels[shuffled] == label][:share] for label in classes])


def build_index(
    images: Pixels,
    labels: np.ndarray,
    pool_size: int,
    encoder: Encoder,
    devices: Devices,
    progress: Progress,
    *,
    uses_mirror_images: bool,
) -> ImageIndex:
    """Of at most about `pool_size` of the `images`. The result is cached by their content."""
    pool, classes = select_pool(labels, pool_size), np.unique(labels)
    weights = jax.tree.map(devices.replicate, encoder.weights)

    def embed(images: Pixels, projection: Any, update: Callable[[int], None]) -> Embeddings:
        function, shared = _bind_encoder(encoder.encode), (weights, projection)
        return Embeddings(*map_items(devices, function, images, shared=shared, on_progress=update))

    def compute_arrays() -> dict[str, np.ndarray]:
        kept = np.concatenate(
            [
                x[_flag_distinct(images[pool[x]])]
                for x in (np.flatnonzero(labels[pool] == label) for label in classes)
            ]
        )
        both = np.concatenate([plain := images[pool[kept]], plain[:, :, ::-1]])
        sample = both[np.random.RandomState(0).permutation(len(both))[:PROJECTION_IMAGE_COUNT]]
        with progress.task("embedding", len(sample) + len(both), "image") as update:
            raw = map_items(
                devices,
                encoder.encode,
                sample,
                shared=(weights,),
                on_progress=lambda done: update(done, ""),
            )
            mean, axes = _fit_projection(raw)
            embeddings = embed(both, (mean, axes), lambda done: update(len(sample) + done, ""))
        return {"kept": kept, "mean": mean, "axes": axes, **vars(embeddings)}

    if jax.process_count() > 1:  # they compute together, so none may skip that by reading a cache
        arrays = compute_arrays()
    else:
        arrays = load_or_compute(
            encoder.encode.__name__, [images[pool], labels[pool]], compute_arrays
        )
    return ImageIndex(
        pool[arrays["kept"]],
        labels[pool[arrays["kept"]]],
        Embeddings(arrays["tokens"], arrays["thumbnails"]),
        lambda images: embed(images, (arrays["mean"], arrays["axes"]), lambda done: None),
        uses_mirror_images,
    )


def _flag_distinct(images: Pixels) -> np.ndarray:
    """False for a duplicate, mirror image or adjacent video frame of an earlier, distinct image."""
    grey = to_small_greyscale(images)
    similarity = compute_similarity(grey, grey, (Transform(0.0, 1.0, 1),))
    is_same = 1 - similarity < compute_neighbour_distance(similarity)[:, None]
    is_distinct = np.ones(len(images), bool)
    for index in np.flatnonzero(np.tril(is_same, -1).any(1)):
        is_distinct[index] = not (is_same[index, :index] & is_distinct[:index]).any()
    return is_distinct


def _fit_projection(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat = tokens.reshape(-1, tokens.shape[-1])
    centred = flat - (mean := flat.mean(0))
    return mean, np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :COMPONENT_COUNT].copy()


@functools.cache
def _bind_encoder(encode: Callable[[Any, Array], Array]) -> Callable[..., tuple[Array, Array]]:
    def embed_image(
        weights: Any, projection: tuple[Array, Array], image: Array
    ) -> tuple[Array, Array]:
        tokens = (encode(weights, image) - projection[0]) @ projection[1]
        tokens /= jnp.linalg.norm(tokens, axis=1, keepdims=True) + 1e-6
        return tokens.astype(jnp.float16), resize(to_planar(image), FLOW_SIDE).astype(jnp.float16)

    return embed_image
