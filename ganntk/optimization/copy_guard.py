"""The copy guard: a real image is excluded from the batch while a generated image resembles it.

Resemblance is measured against the real image's nearest real neighbour, so no image is held out.
Fine detail alone is not enough: descent then returns a real image's layout and colours with its
detail blurred, or one recognisable part of it. So the layout and nine parts are compared too.

The constants give a weak guard whose `nearest.png` shows no whole copy, for sets of 8 to 2,048
images.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ganntk.backend.xla import get_matmul_precision
from ganntk.metrics.similarity import (
    compute_layout,
    compute_neighbour_distance,
    high_pass,
    to_small_greyscale,
)
from ganntk.types import Images, Pixels

CANDIDATES_PER_SLOT = 3  # reals drawn for each one in the batch
CHUNK_SIZE = 1024
# For each descriptor (the detail, the layout, nine parts): the margin around a real image, as a
# fraction of its neighbour distance. Among so many parts some are always close: they get less.
MARGIN_FRACTIONS = np.array([1.0, 1.0, *[0.7] * 9], np.float32)
VIOLATION_WEIGHTS = np.array([4.0, 1.0, *[1.0] * 9], np.float32)
REPULSION_FRACTION = 0.85  # of the margin, within which an image is repelled
GENERIC_DISTANCE = 0.03  # detail that many reals share this closely, such as a straight edge
# Most layouts are shared by many images. Only this fraction of a layout's margin repels: the
# margin itself, within these bounds, so that an unusual layout gets more.
LAYOUT_FRACTION_RANGE = (0.25, 0.7)
REPULSION_RATE = 0.15  # the fraction of a violation that each step removes


def compute_descriptors(images: Any, detach_fraction: Array | None = None) -> list[Any]:
    """Stacks of unit vectors: the detail, the colour layout, and 3x3 half-size windows.

    `detach_fraction` changes only the gradient: it is the fraction of each norm held constant.
    Takes NumPy and JAX arrays.
    """

    def normalize(vectors: Any, epsilon: float) -> Any:
        norm = ((vectors * vectors).sum(-1, keepdims=True) + np.float32(epsilon)) ** 0.5
        if detach_fraction is not None:
            norm += detach_fraction * (lax.stop_gradient(norm) - norm)
        return vectors / norm

    grey = to_small_greyscale(images)
    count, height, width = grey.shape
    detail = normalize(high_pass(grey).reshape(count, -1), 1e-12).reshape(count, height, width)
    corners = itertools.product(*([0, side // 4, side // 2] for side in (height, width)))
    parts = [detail[:, i : i + height // 2, j : j + width // 2] for i, j in corners]
    return [
        detail.reshape(1, count, -1),
        normalize(compute_layout(images), 1e-9)[None],
        # A part with a hundredth of the image's detail is background, and resembles nothing.
        normalize(detail.__array_namespace__().stack(parts).reshape(9, count, -1), 1e-2),
    ]


def _correlate(a: list[Any], b: list[Any]) -> Any:
    """(descriptors, a, b), in NumPy or JAX."""
    return a[0].__array_namespace__().concat([x @ y.mT for x, y in zip(a, b, strict=True)])


class MarginCalculator:
    """The distance to keep from a training image in each descriptor, given reference images."""

    def __init__(self, references: Pixels) -> None:
        self._references = compute_descriptors(np.concatenate([references, references[:, :, ::-1]]))

    def compute_margins(self, images: Pixels) -> Float[np.ndarray, "_n 11"]:
        chunks = (images[i : i + CHUNK_SIZE] for i in range(0, len(images), CHUNK_SIZE))
        return np.asarray(
            np.hstack(list(map(self._compute_distances, chunks))).T * MARGIN_FRACTIONS
        )

    def _compute_distances(self, images: Pixels) -> list[np.ndarray]:
        plain, mirrored = np.split(_correlate(compute_descriptors(images), self._references), 2, 2)
        detail, layout, *parts = np.maximum(plain, mirrored)
        return [
            compute_neighbour_distance(detail),
            # All trousers share a layout, so a gap in layouts separates classes, not images.
            compute_neighbour_distance(layout, gap_similarity=detail),
            *map(compute_neighbour_distance, parts),
        ]


def select_reals(
    candidates: Images,
    margins: Float[Array, "candidates 11"],
    fakes: Images,
    candidate_labels: np.ndarray,
    batch_labels: np.ndarray,
    *,
    erase_only: bool = False,
) -> tuple[Array, Images]:
    """The indices of the candidates that form the batch, and the repulsion of each fake.

    The batch is the candidates that no fake resembles, and then the least resembled. A small set
    contributes at least half of itself, repeated: with fewer reals, some fakes have no target.

    Excluding a real does not undo what was copied from it, so in time none would be free. The
    repulsion moves a fake out of any margin that it has violated deeply. With `erase_only` it only
    removes shared detail, which suits a generator: that would learn to add noise to everything.
    """
    with jax.default_matmul_precision(get_matmul_precision()):
        reals = compute_descriptors(candidates)
        similarity = _correlate(compute_descriptors(fakes), reals)
    violation = jnp.maximum(1 - (1 - similarity.max(1).T) / margins, 0) * VIOLATION_WEIGHTS[None]
    members, slots = _group_by_label(candidate_labels), _group_by_label(batch_labels)
    violation, slot_count = violation.max(1)[members], slots.shape[1]
    free_count = jnp.sum(violation == 0, 1, jnp.int32, keepdims=True)
    min_count = min(slot_count, -(-members.shape[1] // 2))
    ranks = jnp.arange(slot_count, dtype=jnp.int32)[None] % jnp.clip(
        free_count, min_count, slot_count
    )
    chosen = jnp.take_along_axis(jnp.argsort(violation, 1, stable=True), ranks, 1)
    batch = jnp.take_along_axis(jnp.asarray(members), chosen, 1).ravel()[np.argsort(slots, None)]

    layout_fraction = jnp.clip(margins[:, 1], *LAYOUT_FRACTION_RANGE)
    radius = REPULSION_FRACTION * jnp.asarray(margins).at[:, 1].multiply(layout_fraction)
    depth = jnp.maximum(similarity - (1 + GENERIC_DISTANCE - radius.T[:, None]), 0)
    # The repulsion removes what is shared, and amplifies what is the fake's own. With few reals
    # free it has nothing of its own, and amplifying would only hide a copy under outlier pixels.
    detach = jnp.clip(1 - 2 * free_count.mean() / min_count, float(erase_only), 1)
    with jax.default_matmul_precision(get_matmul_precision()):
        _, similarity_vjp = jax.vjp(
            lambda x: _correlate(compute_descriptors(x, detach.astype(x.dtype)), reals), fakes
        )
        (direction,) = similarity_vjp(depth)
    # A Newton step towards zero depth, along the gradient.
    length = (depth**2).sum((0, 2)) / ((direction.reshape(len(fakes), -1) ** 2).sum(1) + 1e-12)
    return batch, -REPULSION_RATE * length[:, None, None, None] * direction


def _group_by_label(labels: np.ndarray) -> np.ndarray:
    """(classes, members) indices into `labels`, in which every class is equally frequent."""
    return np.argsort(labels, kind="stable").astype(np.int32).reshape(labels.max() + 1, -1)
