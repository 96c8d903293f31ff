"""Image similarity: the correlation of high-pass detail.

It is invariant to brightness, contrast and a colour cast, which hide a copy from a pixel distance.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ganntk.backend.filters import average_pool, build_blur_matrix, to_greyscale
from ganntk.types import Pixels

type GreyImages = Float[np.ndarray, "_n _h _w"]

DESCRIPTOR_SIDE = 32  # images of twice this or more are pooled first, which tolerates small shifts
LAYOUT_SIDE = 8
REFERENCE_COUNT = 256  # real images among which an image's nearest real neighbour is sought
DUPLICATE_THRESHOLD = 0.97  # two images this similar are the same image
# So are those whose distance is under this fraction of the next larger one. Distances to distinct
# images are dense, so a gap this wide appears only after duplicates and adjacent video frames.
GAP_RATIO = 0.7
# If even the least similar pair of a set exceeds this, the set shows one scene. Within one class
# of Fashion-MNIST, the most uniform real data tried, the least similar pair is below 0.1.
SINGLE_SCENE_SIMILARITY = 0.5


class Transform(NamedTuple):
    """A rotation and scaling, with its mirror image and every shift up to `max_shift`."""

    degrees: float
    scale: float
    max_shift: int  # in 32nds of the side


type Transforms = tuple[Transform, ...]

ALL_TRANSFORMS: Transforms = (
    Transform(0.0, 1.0, 4),
    *(Transform(degrees, 1.0, 1) for degrees in (-15.0, -10.0, -5.0, 5.0, 10.0, 15.0)),
    *(Transform(0.0, scale, 1) for scale in (0.8, 0.9, 1.1, 1.2)),
)
MIRROR_ONLY: Transforms = (Transform(0.0, 1.0, 0),)  # the views in which training shows a real
ADJACENT_FRAME: Transforms = (Transform(0.0, 1.0, 2),)


def to_small_greyscale(images: Any) -> Any:
    """(n, h, w, c) images as (n, h, w) floats, pooled towards `DESCRIPTOR_SIDE`. NumPy or JAX."""
    factor = max(1, min(images.shape[1:3]) // DESCRIPTOR_SIDE)
    return to_greyscale(average_pool(images, factor))[..., 0]


def high_pass(images: Any) -> Any:
    """Greyscale images minus their blur. NumPy or JAX."""
    _, height, width = images.shape
    images = images - images[:, :1, :1]  # so that a flat image leaves no rounding error
    sigma = min(height, width) / 16
    return images - build_blur_matrix(height, sigma) @ images @ build_blur_matrix(width, sigma).T


def compute_detail_descriptors(images: GreyImages) -> np.ndarray:
    """Unit vectors of high-pass detail; zero for a flat image."""
    detail = high_pass(images).reshape(len(images), -1)
    return np.asarray(detail / ((detail * detail).sum(1, keepdims=True) + np.float32(1e-12)) ** 0.5)


def compute_layout(images: Any) -> Any:
    """The colours of about 8x8 blocks, centred on their mean. NumPy or JAX."""
    blocks = average_pool(images, max(1, min(images.shape[1:3]) // LAYOUT_SIDE))
    flat = blocks.reshape(len(images), -1)
    return flat - flat.mean(1, keepdims=True)


def compute_robust_descriptors(images: Pixels) -> list[np.ndarray]:
    """Unit vectors that a few outlier pixels hardly change: the layout, and saturated detail."""
    detail = high_pass(to_small_greyscale(images)).reshape(len(images), -1)
    saturated = np.tanh(detail / (np.abs(detail).mean(1, keepdims=True) / 2 + 1e-9))
    vectors = (compute_layout(images), saturated - saturated.mean(1, keepdims=True))
    return [x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-3) for x in vectors]


def _rotate_and_scale(images: GreyImages, degrees: float, scale: float) -> GreyImages:
    if (degrees, scale) == (0, 1):
        return images
    from scipy.ndimage import affine_transform  # slow to import, and training starts without it

    rotation = scale * np.exp(1j * np.radians(degrees))
    linear = np.array([[rotation.real, -rotation.imag], [rotation.imag, rotation.real]])
    matrix, centre = np.eye(4), (np.array(images.shape[1:]) - 1) / 2
    matrix[1:3, 1:3], matrix[1:3, 3] = linear, (np.eye(2) - linear) @ centre
    return np.asarray(affine_transform(images, matrix, order=1, mode="nearest"))


def iterate_views(images: GreyImages, transforms: Transforms) -> Iterator[np.ndarray]:
    """Detail descriptors of the transformed images, (views, n, pixels) at a time."""
    pixels_per_shift = min(images.shape[1:]) / DESCRIPTOR_SIDE
    stride = max(1, round(pixels_per_shift))
    for degrees, scale, max_shift in transforms:
        detail = compute_detail_descriptors(_rotate_and_scale(images, degrees, scale))
        limit = stride * min(max_shift, int(max_shift * pixels_per_shift + 0.5))
        shifts = range(-limit, limit + 1, stride)
        for direction, row_shift in itertools.product((1, -1), shifts):
            oriented = detail.reshape(images.shape)[:, :, ::direction]
            rolled = [np.roll(oriented, (row_shift, shift), (1, 2)) for shift in shifts]
            yield np.reshape(rolled, (len(shifts), len(images), -1))


def compute_max_correlation(
    views: list[np.ndarray] | Iterator[np.ndarray], targets: np.ndarray
) -> Float[np.ndarray, "_a _b"]:
    """The maximum over `views` of the correlation with each of the descriptors `targets`."""
    maxima = (
        (group.reshape(-1, targets.shape[1]) @ targets.T).reshape(*group.shape[:2], -1).max(0)
        for group in views
    )
    return np.asarray(functools.reduce(lambda best, x: np.maximum(best, x, out=best), maxima))


def compute_similarity(
    a: GreyImages, b: GreyImages, transforms: Transforms = ALL_TRANSFORMS
) -> Float[np.ndarray, "_a _b"]:
    """The highest correlation over all views of `a`."""
    return compute_max_correlation(iterate_views(a, transforms), compute_detail_descriptors(b))


def compute_paired_similarity(
    a: GreyImages, b: GreyImages, transforms: Transforms
) -> Float[np.ndarray, "_a _k"]:
    """`compute_similarity` of image i of `a` to images k i to k (i + 1) of `b`."""
    targets = compute_detail_descriptors(b).reshape(len(a), len(b) // len(a), -1)
    maxima = ((targets @ x.transpose(1, 2, 0)).max(2) for x in iterate_views(a, transforms))
    return np.asarray(functools.reduce(np.maximum, maxima))


def select_references(images: Pixels) -> Pixels:
    """A fixed subset of the training images. RandomState's stream is the same in every release."""
    return np.asarray(images[np.random.RandomState(0).permutation(len(images))[:REFERENCE_COUNT]])


def compute_neighbour_distance(
    similarity: Float[np.ndarray, "n references"], gap_similarity: np.ndarray | None = None
) -> Float[np.ndarray, " n"]:
    """1 - similarity from each image to its nearest neighbour that is a different image.

    The image itself, its duplicates, its mirror image and adjacent video frames are skipped: they
    exceed `DUPLICATE_THRESHOLD`, or lie before the last wide gap in the sorted distances. The gap
    is sought in `gap_similarity`, another measure of the same pairs, if that is given.
    """
    distances = np.sort(1 - similarity, axis=1)
    gapped = distances if gap_similarity is None else np.sort(1 - gap_similarity, axis=1)
    is_same = distances < 1 - DUPLICATE_THRESHOLD
    is_same[:, :-1] |= gapped[:, :-1] < GAP_RATIO * gapped[:, 1:]
    skipped_count = np.where(is_same.any(1), is_same.shape[1] - is_same[:, ::-1].argmax(1), 0)
    unrelated = np.ones((len(similarity), 1), similarity.dtype)
    return np.asarray(np.hstack([distances, unrelated])[np.arange(len(similarity)), skipped_count])


def estimate_distinct_count(images: Pixels) -> float:
    """The number of images, if duplicates, mirror images and adjacent video frames count as one."""
    sample = to_small_greyscale(select_references(images))
    similarity = compute_similarity(sample, sample, ADJACENT_FRAME)
    if similarity.min() > SINGLE_SCENE_SIMILARITY:
        return 1.0
    cluster_sizes = (1 - similarity < compute_neighbour_distance(similarity)[:, None]).sum(1)
    # An image that the sample holds only once stands for others that it does not hold.
    weights = np.where(
        cluster_sizes > 1, 1 / np.maximum(cluster_sizes, 1), len(images) / len(sample)
    )
    is_flat = cluster_sizes == 0  # no detail, so not even similar to itself
    return float(weights[~is_flat].sum() + is_flat.any())
