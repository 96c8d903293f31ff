"""Whether a region of an image repeats the same region of another, whatever surrounds it."""

import functools

import numpy as np

from ganntk.metrics.similarity import compute_neighbour_distance, high_pass, to_small_greyscale
from ganntk.types import Pixels

# A region has fewer pixels than an image, so chance matches are closer, and the limit is lower.
REGION_RATIO = 0.3
NEAREST_COUNT = 8


class RegionCopyDetector:
    """Compares with the images `pool` of `training`, and with their mirror images."""

    def __init__(self, training: Pixels, pool: np.ndarray) -> None:
        self._training, self._pool = training, pool

    @functools.cached_property
    def _reals(self) -> Pixels:
        images = self._training[self._pool]
        return np.concatenate([images, images[:, :, ::-1]])

    def find_matches(self, image: np.ndarray, region: np.ndarray) -> np.ndarray:
        """Indices into `training`."""
        return np.asarray(self._pool[match_region(image, region, self._reals) % len(self._pool)])


def match_region(image: np.ndarray, region: np.ndarray, reals: Pixels) -> np.ndarray:
    """The indices of the `reals` whose detail inside the boolean `region` the `image` copies.

    As for whole images, a distance is judged against that from the real to its nearest other real.
    """
    weights = to_small_greyscale(region[None, :, :, None].astype(np.float32))[0]
    grey = to_small_greyscale(np.concatenate([image[None], reals]))
    # Pixels outside the region must not reach into it through the blur.
    mean = (grey * weights).sum((1, 2), keepdims=True) / (weights.sum() + 1e-9)
    is_inside = weights == 1
    detail = high_pass((grey - mean) * is_inside)[:, is_inside]
    # The floor, of one grey level, keeps a flat region from resembling anything.
    detail /= np.sqrt((detail**2).sum(1, keepdims=True) + max(1, is_inside.sum()))
    distances = 1 - detail[1:] @ detail[0]
    nearest = np.argsort(distances)[:NEAREST_COUNT]
    similarity = detail[1:][nearest] @ detail[1:].T
    similarity[np.arange(len(nearest)), nearest] = 1
    limits = REGION_RATIO * compute_neighbour_distance(similarity)
    return np.asarray(nearest[distances[nearest] < limits])
