"""Build the neighbour batch of a query, and render it from the training images."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.devices import Devices
from ganntk.backend.mapping import Gathered, map_items
from ganntk.backend.planar import OVERSAMPLING, resize, to_planar, warp
from ganntk.metrics.optical_flow import FLOW_SIDE
from ganntk.models.encoders import TOKEN_SIDE
from ganntk.neighbours.alignment import Alignment, align_candidates, rank_candidates
from ganntk.neighbours.index import Embeddings, ImageIndex, compute_descriptors

SHORTLIST_SIZE, CANDIDATE_COUNT = 48, 16  # reals whose flow is fitted, and of those, refined
# An anchor's own geometry is mostly given up, or the result would repeat its outline.
ANCHOR_DRIFT = 0.8
# Subtracted from a real's score for each use, or a few typical images would serve every query.
REUSE_PENALTY = 0.04
# Each part moves this far, on a log scale, to the colours of the query and the other parts.
RECOLOUR_EXPONENT, BLACK_OFFSET = 0.7, 0.1
UNUSABLE_SCORE = -1e3  # of a second view of one image, or of padding in a small pool


class NeighbourBatches(NamedTuple):
    """How to render k reals for each of m images. It holds no pixel of a training image."""

    anchors: Any  # (m,) indices into the data set; -1 for a query from outside it
    indices: Any  # (m, k) into the data set; adding its length denotes a mirror image
    flows: Any  # (m, k, 2, FLOW_SIDE, FLOW_SIDE)
    masks: Any  # (m, k, FLOW_SIDE, FLOW_SIDE): the part that each real supplies
    gains: Any  # (m, k, c) factors on the colours
    is_copy: Any  # (m,) whether a trial descent failed the guard

    def take(self, rows: np.ndarray) -> "NeighbourBatches":
        return NeighbourBatches(*(array[rows] for array in self))


def allocate_batches(image_count: int, real_count: int, channel_count: int) -> NeighbourBatches:
    reals, grid = (image_count, real_count), (FLOW_SIDE, FLOW_SIDE)
    return NeighbourBatches(
        np.zeros(image_count, np.int32),
        np.zeros(reals, np.int32),
        np.zeros((*reals, 2, *grid), np.float32),
        np.zeros((*reals, *grid), np.float32),
        np.ones((*reals, channel_count), np.float32),
        np.zeros(image_count, bool),
    )


@dataclass(frozen=True)
class Query:
    """What a batch is matched with. The query itself is never in its batch."""

    embeddings: Embeddings  # of the query and its mirror image
    rows: np.ndarray  # of the index, that may be its neighbours
    drift: float
    known: np.ndarray = field(default_factory=lambda: np.ones((FLOW_SIDE, FLOW_SIDE), np.float32))


def get_anchor_query(index: ImageIndex, row: int) -> Query:
    """`row` may be that of a mirror image."""
    count = index.image_count
    pair = index.embeddings.take([row, (row + count) % (2 * count)])
    return Query(pair, index.list_rows(index.labels[row % count], row % count), ANCHOR_DRIFT)


def build_batches(
    index: ImageIndex,
    queries: list[Query],
    real_count: int,
    use_counts: np.ndarray,
    rng: np.random.Generator,
    devices: Devices,
) -> NeighbourBatches:
    """The batch of each query, with `indices` as rows of `index`.

    `use_counts` is (queries, pool images): each image's uses so far, as each query counts them.
    """
    from scipy.optimize import linear_sum_assignment

    pool, image_count = index.embeddings, index.image_count
    tokens = np.stack([query.embeddings.tokens for query in queries])
    thumbnails = np.stack([query.embeddings.thumbnails[0] for query in queries])
    known = np.stack([query.known for query in queries])
    descriptors = compute_descriptors(tokens[:, 0], known)
    rows = index.find_nearest(descriptors, [query.rows for query in queries], SHORTLIST_SIZE)
    flows, cosines, scores = map_items(
        devices,
        rank_candidates,
        tokens[:, 0],
        thumbnails,
        known,
        Gathered(pool.tokens, rows),
        Gathered(pool.thumbnails, rows),
    )
    scores = scores - REUSE_PENALTY * np.take_along_axis(use_counts, rows % image_count, 1)
    order = np.argsort(-scores, 1, kind="stable")
    is_repeat = _flag_repeats(np.take_along_axis(rows, order, 1) % image_count)
    usable_first = np.argsort(is_repeat, 1, kind="stable")[:, :CANDIDATE_COUNT]
    best = np.arange(len(queries))[:, None], np.take_along_axis(order, usable_first, 1)
    rows, is_repeat = rows[best], np.take_along_axis(is_repeat, usable_first, 1)

    # Tokens averaged with those of the mirror image do not tell left from right.
    mirrored = tokens[:, 1].reshape(len(queries), TOKEN_SIDE, TOKEN_SIDE, -1)[:, :, ::-1]
    symmetric = tokens[:, 0] + mirrored.reshape(tokens[:, 0].shape)
    drifts = np.array([query.drift for query in queries], np.float32)
    alignments = map_items(
        devices,
        align_candidates,
        symmetric,
        thumbnails,
        known,
        Gathered(pool.thumbnails, rows),
        flows[best],
        cosines[best],
        drifts,
        rng.random((len(queries), real_count), np.float32),
    )
    batches = allocate_batches(len(queries), real_count, thumbnails.shape[1])
    new_uses = np.zeros(image_count)
    for i, alignment in enumerate(map(Alignment, *alignments)):
        uses = (use_counts[i] + new_uses)[rows[i] % image_count]
        benefit = alignment.quality + UNUSABLE_SCORE * is_repeat[i] - REUSE_PENALTY * uses
        _, chosen = linear_sum_assignment(benefit, maximize=True)
        new_uses[rows[i, chosen] % image_count] += 1
        batches.indices[i], batches.flows[i] = rows[i, chosen], alignment.flows[chosen]
        batches.masks[i], batches.gains[i] = alignment.masks, _compute_gains(alignment, chosen)
    return batches


def _flag_repeats(values: np.ndarray) -> np.ndarray:
    """Whether each entry equals an earlier one in its row."""
    return np.asarray(np.tril(values[:, :, None] == values[:, None], -1).any(2))


def _compute_gains(alignment: Alignment, chosen: np.ndarray) -> np.ndarray:
    colours = alignment.colours[:, chosen]
    own, target = np.einsum("ppc->pc", colours), (alignment.query_colours + colours.mean(1)) / 2
    ratios = (np.maximum(target, 0) + BLACK_OFFSET) / (np.maximum(own, 0) + BLACK_OFFSET)
    gains = ratios**RECOLOUR_EXPONENT
    gains[:, 3:] = 1  # opacity is not a colour
    return np.asarray(gains)


def render_batch(images: Array, flows: Array, masks: Array, gains: Array) -> tuple[Array, Array]:
    """The (k, c, h, w) warped and recoloured reals of one batch, and their (k, h, w) weights."""
    reals = jax.vmap(lambda image, flow: warp(image, flow, OVERSAMPLING))(to_planar(images), flows)
    reals = (reals + BLACK_OFFSET) * gains[:, :, None, None] - BLACK_OFFSET
    return jnp.clip(reals, 0, 1), resize(masks, images.shape[1:3])
