"""The test that ends every run: does an image reproduce a training image?"""

from dataclasses import dataclass

import numpy as np

from ganntk.metrics.similarity import (
    ALL_TRANSFORMS,
    DUPLICATE_THRESHOLD,
    MIRROR_ONLY,
    Transforms,
    compute_detail_descriptors,
    compute_max_correlation,
    compute_neighbour_distance,
    compute_paired_similarity,
    compute_robust_descriptors,
    compute_similarity,
    iterate_views,
    select_references,
    to_small_greyscale,
)
from ganntk.types import Pixels

# The ratios are fractions of the distance from a training image to its nearest real neighbour.
# They are the largest at which unseen photographs are almost never flagged; the planted copies in
# tests/metrics/test_copy_detection.py bound them from below.
COPY_RATIO = 0.6
SUSPECT_RATIO = 0.8  # a generator's image within this is compared in every view
LAYOUT_RATIO = 0.1
# The further an image is from all others, the less of it is needed to recognise it. So for
# saturated detail the ratio is that distance itself, within these bounds.
SATURATED_RATIO_RANGE = (0.45, 0.7)
NEAREST_COUNT = 8  # training images examined for each image, once all have been scanned
CHUNK_SIZE, BATCH_SIZE = 4096, 512  # training images and query images at a time
MAX_VIEW_VALUES = 2**25  # the transformed views of a batch of queries stay under this


@dataclass(frozen=True)
class CopyDetectionResult:
    nearest: np.ndarray  # (n, NEAREST_COUNT) indices of training images, most similar first
    similarity: np.ndarray  # (n, NEAREST_COUNT)
    is_match: np.ndarray  # (n, NEAREST_COUNT): which of those each image is a copy of

    @property
    def is_copy(self) -> np.ndarray:
        return np.asarray(self.is_match.any(1))

    @property
    def matches(self) -> np.ndarray:
        """The indices of the copied training images, padded with -1."""
        return np.where(self.is_match, self.nearest, -1)


class CopyDetector:
    """`neighbour_distances` may come from an earlier detector of the same training images."""

    def __init__(
        self,
        training: Pixels,
        transforms: Transforms = ALL_TRANSFORMS,
        neighbour_distances: np.ndarray | None = None,
    ) -> None:
        self._training, self._transforms = training, transforms
        self._references = select_references(training)
        self._robust_distances = np.full((2, len(training)), np.nan, np.float32)
        # From each training image to its nearest real neighbour. NaN until it is first needed.
        self.neighbour_distances = np.full(len(training), np.nan, np.float32)
        if neighbour_distances is not None:
            self.neighbour_distances[:] = neighbour_distances

    def detect(self, images: Pixels, ratio: float = COPY_RATIO) -> CopyDetectionResult:
        nearest, similarity = self._scan(images, self._transforms)
        return CopyDetectionResult(
            nearest, similarity, self._classify(images, nearest, similarity, ratio)
        )

    def flag_copies(self, images: Pixels, ratio: float = COPY_RATIO) -> np.ndarray:
        return self.detect(images, ratio).is_copy

    def flag_memorised(self, images: Pixels) -> np.ndarray:
        """`flag_copies` with a fraction of the views, for the images of a generator.

        It saw each real image in place or mirrored, so all are scanned in those two views. An
        image that comes near one is then compared with its nearest in every view.
        """
        nearest, similarity = self._scan(images, MIRROR_ONLY)
        suspects = np.flatnonzero(self._is_within(SUSPECT_RATIO, nearest, similarity).any(1))
        for start in range(0, len(suspects), BATCH_SIZE):
            rows = suspects[start : start + BATCH_SIZE]
            pair = map(to_small_greyscale, (images[rows], self._training[nearest[rows].ravel()]))
            similarity[rows] = compute_paired_similarity(next(pair), next(pair), self._transforms)
        return np.asarray(self._classify(images, nearest, similarity).any(1))

    def estimate_false_positive_rate(self) -> float:
        """How often a real image is flagged as a copy of another, not counting its duplicates."""
        similarity = self._measure_neighbours(np.arange(min(len(self._training), 2 * CHUNK_SIZE)))
        similarity[1 - similarity < compute_neighbour_distance(similarity)[:, None]] = -1
        nearest = np.argsort(-similarity, 1)[:, :NEAREST_COUNT]
        similarity = np.take_along_axis(similarity, nearest, 1)
        return float(self._classify(self._references, nearest, similarity).any(1).mean())

    def _classify(
        self, images: Pixels, nearest: np.ndarray, similarity: np.ndarray, ratio: float = COPY_RATIO
    ) -> np.ndarray:
        batches = [slice(i, i + BATCH_SIZE) for i in range(0, len(images), BATCH_SIZE)]
        matches = np.concatenate([self._match_robustly(images[x], nearest[x]) for x in batches])
        is_corrupted_copy = matches & (similarity > -1)
        return np.asarray(self._is_within(ratio, nearest, similarity) | is_corrupted_copy)

    def _match_robustly(self, images: Pixels, nearest: np.ndarray) -> np.ndarray:
        """Which of its nearest an image repeats, in place or mirrored, under speckle or a blot."""
        indices, inverse = np.unique(nearest, return_inverse=True)
        reals = compute_robust_descriptors(self._training[indices])

        def compute_distances(images: Pixels, reals: list[np.ndarray]) -> np.ndarray:
            plain, mirrored = map(compute_robust_descriptors, (images, images[:, :, ::-1]))
            views = zip(plain, mirrored, reals, strict=True)
            return 1 - np.stack([np.maximum(a @ real.T, b @ real.T) for a, b, real in views])

        if (is_new := np.isnan(self._robust_distances[0, indices])).any():
            distances = compute_distances(self._references, [x[is_new] for x in reals])
            neighbours = [compute_neighbour_distance(1 - x.T) for x in distances]
            self._robust_distances[:, indices[is_new]] = neighbours
        layout, saturated = np.take_along_axis(compute_distances(images, reals), inverse[None], 2)
        layout_scale, saturated_scale = self._robust_distances[:, nearest]
        saturated_limit = np.clip(saturated_scale, *SATURATED_RATIO_RANGE) * saturated_scale
        return np.asarray((layout < LAYOUT_RATIO * layout_scale) | (saturated < saturated_limit))

    def _measure_neighbours(self, indices: np.ndarray) -> np.ndarray:
        """Fill in these `neighbour_distances`, and return the (references, indices) similarity."""
        references, reals = map(to_small_greyscale, (self._references, self._training[indices]))
        similarity = compute_similarity(references, reals, self._transforms)
        self.neighbour_distances[indices] = compute_neighbour_distance(similarity.T)
        return similarity

    def _is_within(self, ratio: float, nearest: np.ndarray, similarity: np.ndarray) -> np.ndarray:
        # No neighbour distance exceeds 1, so a pair further apart than `ratio` needs none.
        close = np.unique(nearest[1 - similarity < ratio])
        if len(unmeasured := close[np.isnan(self.neighbour_distances[close])]):
            self._measure_neighbours(unmeasured)
        is_within = 1 - similarity < ratio * self.neighbour_distances[nearest]
        return np.asarray(is_within | (similarity > DUPLICATE_THRESHOLD))

    def _scan(self, images: Pixels, transforms: Transforms) -> tuple[np.ndarray, np.ndarray]:
        """Each image's nearest among all the training images, and their similarity."""
        queries = to_small_greyscale(images)
        view_values = sum(group.size for group in iterate_views(queries[:1], transforms))
        size = max(1, min(BATCH_SIZE, MAX_VIEW_VALUES // view_values))
        batches = (queries[i : i + size] for i in range(0, len(images), size))
        parts = [self._scan_batch(list(iterate_views(batch, transforms))) for batch in batches]
        nearest, similarity = (np.concatenate(part) for part in zip(*parts, strict=True))
        return nearest, similarity

    def _scan_batch(self, views: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        query_count = views[0].shape[1]
        nearest, best = np.empty((query_count, 0), int), np.empty((query_count, 0), np.float32)
        for start in range(0, len(self._training), CHUNK_SIZE):
            chunk = to_small_greyscale(self._training[start : start + CHUNK_SIZE])
            scores = compute_max_correlation(views, compute_detail_descriptors(chunk))
            indices = np.broadcast_to(start + np.arange(len(chunk)), scores.shape)
            nearest, best = np.hstack([nearest, indices]), np.hstack([best, scores])
            top = np.argpartition(-best, min(NEAREST_COUNT, best.shape[1]) - 1, 1)
            nearest, best = (
                np.take_along_axis(x, top[:, :NEAREST_COUNT], 1) for x in (nearest, best)
            )
        order = np.argsort(-best, 1, kind="stable")
        return np.take_along_axis(nearest, order, 1), np.take_along_axis(best, order, 1)
