"""Mixtures of Gaussians in the unit square, as "images" of two pixels."""

import numpy as np

from ganntk.data.raw import ArrayPart, RawDataset, concatenate_parts

POINT_COUNT = 2000
DEVIATION = 0.012
_RING = np.exp(2j * np.pi * np.arange(8) / 8)
MODES = {
    "gaussians-8": 0.5 + 0.4 * np.stack([_RING.real, _RING.imag], 1),
    "gaussians-25": 0.1 + 0.2 * np.indices((5, 5)).reshape(2, -1).T,
}


def draw_points(name: str) -> RawDataset:
    """Each mode is a class. RandomState's stream never changes, so stored runs find their data."""
    labels = np.arange(POINT_COUNT) % len(MODES[name])
    points = MODES[name][labels] + np.random.RandomState(0).normal(0, DEVIATION, (POINT_COUNT, 2))
    return concatenate_parts([ArrayPart(points.reshape(-1, 1, 2, 1), labels, name)])


def compute_mode_coverage(name: str, points: np.ndarray) -> dict[str, float]:
    """The modes with a point within three deviations, and the fraction of such points."""
    near = np.linalg.norm(points.reshape(-1, 1, 2) - MODES[name], axis=2) < 3 * DEVIATION
    return {
        "modes": len(MODES[name]),
        "covered": int(near.any(0).sum()),
        "near": float(near.any(1).mean()),
    }
