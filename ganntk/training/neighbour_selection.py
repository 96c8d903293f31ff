"""Choose the neighbour batch of each generated image, by trial descents that pass the guard."""

import functools
from collections.abc import Callable

import numpy as np

from ganntk.metrics.warped_copies import WarpedCopyDetector
from ganntk.models.dinov2 import DINOV2_SMALL
from ganntk.models.encoders import GRADIENT_ENCODER, load_dinov2_encoder
from ganntk.models.hub import find_weights
from ganntk.neighbours.batches import NeighbourBatches, Query, build_batches, get_anchor_query
from ganntk.neighbours.index import ImageIndex, build_index, select_pool
from ganntk.neighbours.realism import measure_realism
from ganntk.progress import Progress
from ganntk.training.plan import TrainingPlan
from ganntk.types import Pixels

# Anchors for each image. Keeping the best of many more would keep only the commonest kinds.
ANCHOR_SURPLUS = 1.25
# Extra rounds retry the anchors that have failed the guard, so that uniform kinds such as trousers
# keep their share. After the first few, other anchors' second trials may take their place.
RETRY_ROUNDS, MAX_EXTRA_ROUNDS = 1, 8
REJECTION_USES = 2.5  # a failed trial counts as so many uses of its reals, for that anchor alone
# This fraction of the anchor's own realism is discounted, or unusual anchors would never be kept.
ANCHOR_DISCOUNT = 0.5

# Descends on the batches, and returns the images and whether each fails the guard.
type RunTrial = Callable[[NeighbourBatches], tuple[Pixels, np.ndarray]]


class NeighbourSelector:
    """It builds the index on first use, because a resumed run has its batches already."""

    def __init__(self, plan: TrainingPlan, indexed_images: Pixels | None = None) -> None:
        """`indexed_images` are the training images at another size, whose tokens may be cached."""
        self._plan = plan
        self._indexed_images = plan.dataset.images if indexed_images is None else indexed_images
        self._index: ImageIndex | None = None

    def get_index(self, progress: Progress) -> ImageIndex:
        if self._index is None:
            plan, encoder = self._plan, GRADIENT_ENCODER
            if plan.settings.neighbours.encoder == "dinov2":
                weights_path = find_weights(DINOV2_SMALL, plan.weights_directory, progress)
                encoder = load_dinov2_encoder(weights_path)
            self._index = build_index(
                self._indexed_images,
                plan.sampler.labels,
                plan.settings.neighbours.pool,
                encoder,
                plan.devices,
                progress,
                uses_mirror_images=plan.settings.data.mirror,
            )
        return self._index

    @functools.cached_property
    def pool(self) -> np.ndarray:
        plan = self._plan
        return np.sort(select_pool(plan.sampler.labels, plan.settings.neighbours.pool))

    @functools.cached_property
    def _warped_detector(self) -> WarpedCopyDetector:
        """Only the images of the pool are ever warped."""
        return WarpedCopyDetector(self._plan.dataset.images[self.pool], self._plan.devices)

    def find_warped_matches(
        self, images: Pixels, ratio: float, batches: NeighbourBatches | None
    ) -> np.ndarray:
        """Indices into the data set, padded with -1."""
        sources = None
        if batches:
            is_mirrored, indices = np.divmod(batches.indices, len(self._plan.dataset.images))
            sources = (
                np.searchsorted(self.pool, indices) + len(self.pool) * is_mirrored,
                batches.flows,
            )
        matches = self._warped_detector.find_matches(images, ratio, sources)
        return np.asarray(np.where(matches < 0, -1, self.pool[matches]))

    def build_batches(
        self,
        queries: list[Query],
        anchors: np.ndarray,
        use_counts: np.ndarray,
        rng: np.random.Generator,
        progress: Progress,
    ) -> tuple[NeighbourBatches, np.ndarray]:
        """The batches, with `anchors` and indices into the data set; and their rows in the pool."""
        plan, index = self._plan, self.get_index(progress)
        batches = build_batches(
            index, queries, plan.settings.neighbours.count, use_counts, rng, plan.devices
        )
        is_mirrored, rows = np.divmod(batches.indices, index.image_count)
        indices = index.dataset_indices[rows] + len(plan.dataset.images) * is_mirrored
        return batches._replace(
            anchors=anchors.astype(np.int32), indices=indices.astype(np.int32)
        ), rows

    def select_batches(
        self, run_trial: RunTrial, rng: np.random.Generator, progress: Progress
    ) -> NeighbourBatches:
        """Each round tries `train.count` batches, on the anchors that need one most."""
        plan, index = self._plan, self.get_index(progress)
        settings, labels = (
            plan.settings.neighbours,
            plan.step.groups.get_labels(plan.settings.train.count),
        )
        classes, class_size = np.unique(labels), np.count_nonzero(labels == 0)
        surplus = round(ANCHOR_SURPLUS * class_size)
        anchors = np.stack(
            [
                np.resize(rng.permutation(np.flatnonzero(index.labels == x)), surplus)
                for x in classes
            ]
        )
        trial_counts, pass_counts = np.zeros((2, *anchors.shape), int)
        use_counts, rejections = (
            np.zeros(index.image_count),
            np.zeros((*anchors.shape, index.image_count), np.float32),
        )
        trials = []
        with progress.task(
            "choosing neighbours", settings.rounds + MAX_EXTRA_ROUNDS, "round"
        ) as update:
            for round_index in range(settings.rounds + MAX_EXTRA_ROUNDS):
                slots = _choose_slots(trial_counts, pass_counts, labels)
                queries = [get_anchor_query(index, row) for row in anchors[labels, slots]]
                counts = use_counts + REJECTION_USES * rejections[labels, slots]
                batches, pool_indices = self.build_batches(
                    queries, index.dataset_indices[anchors[labels, slots]], counts, rng, progress
                )
                images, is_copy = run_trial(batches)
                np.add.at(trial_counts, (labels, slots), 1)
                np.add.at(pass_counts, (labels, slots), ~is_copy)
                np.add.at(use_counts, pool_indices[~is_copy], 1 / settings.rounds)
                np.add.at(
                    rejections,
                    (labels[is_copy, None], slots[is_copy, None], pool_indices[is_copy]),
                    1,
                )
                trials.append((images, slots, *batches._replace(is_copy=is_copy)))
                is_retrying = round_index + 1 < settings.rounds + RETRY_ROUNDS
                usable_counts = (pass_counts > 0 if is_retrying else pass_counts).sum(1)
                passed_count = np.minimum(usable_counts, class_size).sum()
                update(round_index + 1, f"{passed_count} of {len(labels)} pass the guard")
                if round_index + 1 >= settings.rounds and passed_count == len(labels):
                    break
        images, slots, *fields = map(np.concatenate, zip(*trials, strict=True))
        batches, all_labels = NeighbourBatches(*fields), np.tile(labels, len(trials))
        scores = self._score_trials(index, images, anchors[all_labels, slots], batches.is_copy)
        chosen = np.empty(len(labels), int)
        for label in classes:
            rows = np.flatnonzero(all_labels == label)
            best = _rank_trials(scores[rows], slots[rows], batches.is_copy[rows])[:class_size]
            chosen[labels == label] = rng.permutation(rows[best])
        return batches.take(chosen)

    def _score_trials(
        self, index: ImageIndex, images: Pixels, anchor_rows: np.ndarray, is_copy: np.ndarray
    ) -> np.ndarray:
        scores, passed = np.zeros(len(images)), np.flatnonzero(~is_copy)
        if not len(passed):
            return scores
        devices, anchors = self._plan.devices, np.unique(anchor_rows[passed])
        all_rows = [index.list_rows(None)] * len(passed)
        realism = measure_realism(index, index.embed(images[passed]), all_rows, devices)
        other_rows = [index.list_rows(None, row) for row in anchors]
        baseline = measure_realism(index, index.embeddings.take(anchors), other_rows, devices)
        scores[passed] = (
            realism - ANCHOR_DISCOUNT * baseline[np.searchsorted(anchors, anchor_rows[passed])]
        )
        return scores


def _choose_slots(
    trial_counts: np.ndarray, pass_counts: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """For each image, an anchor of its class: those that have not passed, then the least tried."""
    slots = np.empty(len(labels), int)
    for label, (trials, passes) in enumerate(zip(trial_counts, pass_counts, strict=True)):
        size = np.count_nonzero(labels == label)
        order = np.lexsort((trials, passes))
        # Anchors that have been tried and have not passed get two trials, if there is room.
        retried = order[(passes[order] == 0) & (trials[order] > 0)]
        slots[labels == label] = np.r_[
            order[passes[order] == 0], retried, order[passes[order] > 0]
        ][:size]
    return slots


def _rank_trials(scores: np.ndarray, slots: np.ndarray, is_copy: np.ndarray) -> np.ndarray:
    """Copies come last, and every anchor's best trial precedes any second-best one."""
    order = np.lexsort((-scores, is_copy))
    ranks, seen = np.empty(len(order), int), np.zeros(slots.max() + 1, int)
    for trial in order:
        ranks[trial] = seen[slots[trial]]
        seen[slots[trial]] += 1
    return np.lexsort((-scores, ranks, is_copy))
