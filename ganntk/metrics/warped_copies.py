"""Detect a training image that has been warped or recoloured, from brightness alone.

1. Correlate every rigid view of the image with every training image, at 16x16: one matrix product.
2. Refine the flow of the best few, and correlate their fine texture.
3. Compare that distance with the training image's own distance, so measured, to another real one.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.devices import Devices
from ganntk.backend.mapping import Gathered, map_items
from ganntk.backend.planar import (
    Planar,
    blur,
    get_coordinates,
    resize,
    sample_bilinear,
    to_planar,
    warp,
)
from ganntk.metrics.copy_detection import COPY_RATIO
from ganntk.metrics.optical_flow import FLOW_SIDE, refine_flow
from ganntk.types import Pixels

MIN_SIDE = 16  # a smaller image has no texture by which to tell a warped copy from a new image
SEARCH_SIDE, TEXTURE_SIDE, MAX_LUMA_SIDE = 16, 48, 64
MATCH_COUNT, PAIR_BATCH_SIZE = 18, 6  # matches refined for each image, and in one call
CALIBRATED_COUNT = 3  # the nearest of those, whose own neighbour distance is measured
# Matches this close, or this much closer than the next, are the training image itself.
DUPLICATE_DISTANCE, DUPLICATE_GAP = 0.03, 0.6
# For each pass of refinement: the two blurs of the band, the window and the damping.
REFINEMENTS = ((0.9, 2.5, 4.0, 0.02), (0.3, 1.5, 2.5, 0.08))
_SHIFTS = np.linspace(-0.12, 0.12, 7)
# A view maps the point p, a complex number about the centre, to factor * p + offset.
VIEW_FACTORS, VIEW_OFFSETS = np.array(
    [
        (scale * np.exp(1j * np.radians(degrees)), down + 1j * across)
        for scale, degrees, down, across in itertools.product(
            (0.87, 1, 1.15), (-16, -8, 0, 8, 16), _SHIFTS, _SHIFTS
        )
    ],
    np.complex64,
).T


class WarpedCopyDetector:
    """Row i + len(training) denotes the mirror image of training image i."""

    def __init__(self, training: Pixels, devices: Devices) -> None:
        self._devices, self._count = devices, len(training)
        luma, descriptors = map_items(devices, _describe, training)
        self._luma = np.concatenate([luma, luma[..., ::-1]])
        both = np.concatenate([descriptors, descriptors[..., ::-1]])
        self._descriptors = devices.replicate(both.reshape(len(both), -1))
        self._neighbour_distances = np.full(len(training), np.nan, np.float32)

    def flag_copies(self, images: Pixels) -> np.ndarray:
        return np.asarray((self.find_matches(images) >= 0).any(1))

    def find_matches(
        self,
        images: Pixels,
        ratio: float = COPY_RATIO,
        sources: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """For each image, the training images that it is a copy of, padded with -1.

        `sources` are (n, k) rows and their flows, tested besides those that the search finds.
        """
        luma, _ = map_items(self._devices, _describe, images)
        rows, distances = self._find_nearest(luma, sources)
        order = np.argsort(distances, 1)[:, :CALIBRATED_COUNT]
        rows, distances = (np.take_along_axis(x, order, 1) for x in (rows % self._count, distances))
        close = np.unique(rows[distances < ratio])  # no neighbour distance is much over 1
        if len(new := close[np.isnan(self._neighbour_distances[close])]):
            self._neighbour_distances[new] = _skip_duplicates(
                self._find_nearest(self._luma[new])[1]
            )
        return np.where(distances < ratio * self._neighbour_distances[rows], rows, -1)

    def _find_nearest(
        self, luma: np.ndarray, sources: tuple[np.ndarray, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, flows = map_items(self._devices, _search_views, luma, shared=(self._descriptors,))
        if sources is not None:
            rows, flows = np.hstack([rows, sources[0]]), np.hstack([flows, sources[1]])
        columns = np.resize(
            np.arange(rows.shape[1]), -(-rows.shape[1] // PAIR_BATCH_SIZE) * PAIR_BATCH_SIZE
        )
        distances = map_items(
            self._devices,
            _measure_distances,
            Gathered(luma, np.arange(len(luma)).repeat(len(columns) // PAIR_BATCH_SIZE)),
            Gathered(self._luma, rows[:, columns].reshape(-1, PAIR_BATCH_SIZE)),
            flows[:, columns].reshape(-1, PAIR_BATCH_SIZE, *flows.shape[2:]),
        )
        return rows, distances.reshape(len(luma), -1)[:, : rows.shape[1]]


def _skip_duplicates(distances: np.ndarray) -> np.ndarray:
    """The smallest distance of each row to an image that is not a duplicate."""
    distances = np.sort(distances, 1)[:, : MATCH_COUNT - 2]
    is_same = distances[:, :-1] < np.maximum(DUPLICATE_DISTANCE, DUPLICATE_GAP * distances[:, 1:])
    skipped_count = (is_same * np.arange(1, distances.shape[1])).max(1, initial=0)
    return np.asarray(distances[np.arange(len(distances)), skipped_count])


def _extract_band(luma: Planar, side: int, fine: float, coarse: float) -> Array:
    """The band between two blurs over its local RMS, so that outlines count no more than fur."""
    luma = resize(luma, side)
    band = blur(luma, fine) - blur(luma, coarse)
    return band * jax.lax.rsqrt(blur(band**2, 2 * coarse) + 0.02 * (band**2).mean() + 1e-9)


def _normalize(x: Array) -> Array:
    return x * jax.lax.rsqrt((x**2).sum((-2, -1), keepdims=True) + 1e-9)


def _extract_search_band(luma: Array) -> Array:
    return _extract_band(luma, FLOW_SIDE, *REFINEMENTS[0][:2])


def _describe(image: Array) -> tuple[Array, Array]:
    """The brightness as a square, and the search descriptor."""
    luma = resize(to_planar(image).mean(0, keepdims=True), min(MAX_LUMA_SIDE, max(image.shape[:2])))
    return luma, _normalize(
        sample_bilinear(_extract_search_band(luma), get_coordinates(SEARCH_SIDE))
    )


def _transform_grid(factors: Planar, offsets: Planar, side: int) -> Array:
    """(2, views, side, side) coordinates."""
    rows, columns = get_coordinates(side) - 0.5
    points = jnp.asarray(factors)[:, None, None] * (rows + 1j * columns) + offsets[:, None, None]
    return jnp.stack([points.real, points.imag]) + 0.5


def _is_inside(points: Planar) -> Array:
    return (jnp.abs(points - 0.5) < 0.5).all(0)


def _search_views(descriptors: Array, luma: Array) -> tuple[Array, Array]:
    """The best rows, and the flow of the rigid view that matches each."""
    points = _transform_grid(VIEW_FACTORS, VIEW_OFFSETS, SEARCH_SIDE)
    views = _normalize(sample_bilinear(_extract_search_band(luma), points)[0] * _is_inside(points))
    correlations = descriptors @ views.reshape(len(views), -1).T
    _, rows = jax.lax.top_k(correlations.max(1), min(MATCH_COUNT, len(descriptors)))
    best = correlations[rows].argmax(1)
    factors, offsets = jnp.asarray(VIEW_FACTORS)[best], jnp.asarray(VIEW_OFFSETS)[best]
    inverse = _transform_grid(1 / factors, -offsets / factors, FLOW_SIDE).swapaxes(0, 1)
    return rows, inverse - get_coordinates(FLOW_SIDE)


def _measure_distances(luma: Array, reals: Array, flows: Array) -> Array:
    """1 - the correlation of fine texture, after refining each real's flow onto `luma`."""
    side = min(TEXTURE_SIDE, luma.shape[-1])

    def measure_distance(real: Array, flow: Array) -> Array:
        for fine, coarse, window, damping in REFINEMENTS:
            template, source = (_extract_band(x, FLOW_SIDE, fine, coarse) for x in (luma, real))
            flow = refine_flow(template, source, flow, 6, window, damping)
        is_inside = _is_inside(get_coordinates(side) + resize(flow, side))
        pair = luma, warp(real, flow, oversampling=2)
        a, b = (_normalize(_extract_band(x, side, 0.1, 1.0) * is_inside) for x in pair)
        return 1 - (a * b).sum()

    return jax.vmap(measure_distance)(reals, flows)
