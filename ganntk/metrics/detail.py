"""The amount of fine detail, which exposes the blur and noise that feature distances overlook."""

import numpy as np

from ganntk.backend.filters import build_blur_matrix, to_rgb
from ganntk.types import Pixels

DETAIL_SIGMA = 0.7  # in pixels, so that only the finest scale is measured
MIN_REAL_DETAIL = 1e-3  # in grey levels; below it there is only rounding error to divide by
CHUNK_SIZE = 256


def measure_fine_detail(images: Pixels) -> np.ndarray:
    """The RMS of the images minus their blur: of its channel mean, and of the remainder."""
    rows, columns = (build_blur_matrix(size, DETAIL_SIGMA) for size in images.shape[1:3])
    energies = np.zeros(2)
    for start in range(0, len(images), CHUNK_SIZE):
        chunk = images[start : start + CHUNK_SIZE]
        planes = np.moveaxis(to_rgb(chunk) if chunk.shape[3] == 4 else chunk, 3, 1).astype(float)
        detail = planes - rows @ planes @ columns.T
        luma = detail.mean(1, keepdims=True)
        energies += len(chunk) * np.array([np.mean(luma**2), np.mean((detail - luma) ** 2)])
    return np.asarray(np.sqrt(energies / len(images)))


def compute_detail_ratios(images: Pixels, real_detail: np.ndarray) -> dict[str, float]:
    """Below 1 is blur and above 1 is noise. Greyscale reals give no `chroma_ratio`."""
    ratios = zip(("luma", "chroma"), measure_fine_detail(images), real_detail, strict=True)
    return {
        f"{name}_ratio": float(detail / real)
        for name, detail, real in ratios
        if real > MIN_REAL_DETAIL
    }
