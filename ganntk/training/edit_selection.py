"""Choose the neighbour batch of each image that starts from an input."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ganntk.config.data import DataSettings
from ganntk.data import build_dataset
from ganntk.metrics.optical_flow import FLOW_SIDE
from ganntk.neighbours.batches import ANCHOR_DRIFT, NeighbourBatches, Query, get_anchor_query
from ganntk.neighbours.edits import FULL_BLEND_STRENGTH, Edit
from ganntk.neighbours.index import ImageIndex
from ganntk.neighbours.realism import measure_realism
from ganntk.progress import Progress
from ganntk.training.neighbour_selection import (
    MAX_EXTRA_ROUNDS,
    REJECTION_USES,
    NeighbourSelector,
)
from ganntk.training.plan import TrainingPlan
from ganntk.types import Pixels

# Random prior uses of each real, so that trials of one input choose different neighbours.
VARIATION_USES = 2.0
MAX_TRIALS = 32  # of an input that keeps failing the guard

# Descends on batches for the given inputs, and returns the images and whether each fails the guard.
type RunEditTrial = Callable[[np.ndarray, NeighbourBatches], tuple[Pixels, np.ndarray]]


def build_queries(
    index: ImageIndex, edit: Edit, starts: Pixels, own_images: list[np.ndarray]
) -> list[Query]:
    """Each input is matched on its known pixels, and never with the training images that it is."""
    count = len(starts)
    embeddings = index.embed(np.concatenate([starts, starts[:, :, ::-1]]))
    masks = (~edit.hidden)[..., None].astype(np.uint8) * 255
    known = build_dataset(masks, None, DataSettings(size=FLOW_SIDE, range=(0, 255))).images
    rows = index.list_rows(None)
    dataset_indices = index.dataset_indices[rows % index.image_count]
    return [
        Query(
            embeddings.take([i, i + count]),
            rows[~np.isin(dataset_indices, own_images[i])],
            0.0,
            known[i, ..., 0] / np.float32(255),
        )
        for i in range(count)
    ]


def select_edit_batches(
    selector: NeighbourSelector,
    plan: TrainingPlan,
    edit: Edit,
    queries: list[Query],
    run_trial: RunEditTrial,
    rng: np.random.Generator,
    progress: Progress,
) -> NeighbourBatches:
    """Each input keeps its most realistic trial that passes the guard.

    After `neighbours.rounds`, the inputs that have not passed share all the trials of a round.
    """
    index, count, rounds = (
        selector.get_index(progress),
        len(queries),
        plan.settings.neighbours.rounds,
    )
    is_variation = ~edit.is_inpainting & (not edit.is_upscaling)
    rejections, trial_counts = np.zeros((count, index.image_count)), np.zeros(count, int)
    inputs, has_passed, trials = np.arange(count), np.zeros(count, bool), []
    with progress.task("choosing neighbours", rounds + MAX_EXTRA_ROUNDS, "round") as update:
        for round_index in range(rounds + MAX_EXTRA_ROUNDS):
            if round_index >= rounds:
                pending = np.flatnonzero(~has_passed & (trial_counts < MAX_TRIALS))
                if not len(pending):
                    break
                inputs = np.resize(pending, count)
            varied = [
                _vary_query(index, queries[i], edit.strength, rng)
                if is_variation[i]
                else queries[i]
                for i in inputs
            ]
            is_varied = is_variation[inputs, None] | (round_index >= rounds)
            random_uses = is_varied * rng.exponential(VARIATION_USES, rejections.shape)
            batches, pool_indices = selector.build_batches(
                varied,
                np.full(count, -1),
                REJECTION_USES * rejections[inputs] + random_uses,
                rng,
                progress,
            )
            if edit.is_upscaling:  # the input fixes all that the guard compares
                return batches
            images, is_copy = run_trial(inputs, batches)
            np.add.at(rejections, (inputs[is_copy, None], pool_indices[is_copy]), 1)
            np.add.at(trial_counts, inputs, 1)
            has_passed[inputs[~is_copy]] = True
            rows = [queries[i].rows for i in inputs]
            realism = measure_realism(index, index.embed(images), rows, plan.devices)
            trials.append((inputs, realism, *batches._replace(is_copy=is_copy)))
            update(round_index + 1, f"{has_passed.sum()} of {count} pass the guard")
    inputs, realism, *fields = map(np.concatenate, zip(*trials, strict=True))
    batches = NeighbourBatches(*fields)
    order = np.lexsort((-realism, batches.is_copy, inputs))
    return batches.take(order[np.searchsorted(inputs[order], np.arange(count))])


def _vary_query(
    index: ImageIndex, query: Query, strength: float, rng: np.random.Generator
) -> Query:
    """Beyond `FULL_BLEND_STRENGTH`, the anchor is one of ever more of the input's nearest."""
    excess = (strength - FULL_BLEND_STRENGTH) / (1 - FULL_BLEND_STRENGTH)
    if excess > 0:
        rank = rng.integers(round(len(query.rows) ** excess))
        row = index.find_nearest(query.embeddings.descriptors[:1], [query.rows], rank + 1)[0, -1]
        anchor = get_anchor_query(index, row)
        query = dataclasses.replace(anchor, rows=np.intersect1d(anchor.rows, query.rows))
    return dataclasses.replace(query, drift=ANCHOR_DRIFT * strength)
