"""Measurements of a kernel on given images: its spectrum, separation and finite-width limits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ganntk.config.architecture import Layers
from ganntk.kernel.empirical import FiniteNetwork

type Measurements = dict[str, Any]

WIDTHS = tuple(2**power for power in range(1, 11))
WIDTH_COUNT, DRAW_COUNT = 5, 10
MAX_PARAMETERS, MAX_MULTIPLICATIONS = 10**7, 2**28  # a network takes a fraction of a second
FEATURE_COUNTS = tuple(4**power for power in range(2, 8))


def fit_log_slope(x: Any, y: Any) -> float | None:
    return float(np.polyfit(np.log(x), np.log(y), 1)[0]) if len(x) > 1 and min(y) > 0 else None


def measure_spectrum(gram: np.ndarray, bias_variance: float) -> Measurements:
    """An eigenvalue within rounding of zero counts as zero, and leaves no condition number."""
    values = np.linalg.eigvalsh(gram.astype(float))[::-1]
    rounding = 8 * np.finfo(gram.dtype).eps * math.sqrt(len(gram)) * float(gram.max())
    return {
        "images": len(gram),
        "eigenvalues": values.tolist(),
        "condition_number": values[0] / values[-1] if values[-1] > rounding else None,
        "positive_semidefinite": bool(values[-1] >= -rounding),
        "least_diagonal": float(gram.diagonal().min()),
        "diagonal_floor": bias_variance,
    }


def measure_separation(gram: np.ndarray, real_count: int, times: np.ndarray) -> list[float]:
    """For each λ, the mean D of the first `real_count` images minus that of the rest."""
    values, vectors = np.linalg.eigh(gram.astype(float))
    labels = np.arange(len(gram)) < real_count
    contrast = np.where(labels, 1 / real_count, -1 / (len(gram) - real_count))
    learned = -np.expm1(-times[:, None] * np.maximum(values, 0))
    return [float(x) for x in learned @ ((labels @ vectors) * (contrast @ vectors))]


def measure_finite_width(
    layers: Layers, images: np.ndarray, gram: np.ndarray, on_progress: Callable[[int], None]
) -> Measurements:
    """J Jᵀ of random networks against `gram`, at the largest widths that are quick to run."""
    _, height, width, channels = images.shape
    networks = [FiniteNetwork(layers, (height, width, channels), size) for size in WIDTHS]
    feasible_count = sum(
        x.parameter_count <= MAX_PARAMETERS and x.multiplication_count <= MAX_MULTIPLICATIONS
        for x in networks
    )
    networks, rng = networks[: max(feasible_count, 2)][-WIDTH_COUNT:], np.random.default_rng(0)
    gram, errors, minima = gram.astype(float), [], []
    for network in networks:
        draws = [
            network.empirical_ntk(network.sample_weights(rng), images) for _ in range(DRAW_COUNT)
        ]
        empirical = np.array(draws, float)
        errors.append(np.linalg.norm(empirical - gram, 2, (1, 2)).mean() / np.linalg.norm(gram, 2))
        minima.append(float(np.linalg.eigvalsh(empirical)[:, 0].min()))
        on_progress(len(errors))
    widths, limit = [x.width for x in networks], float(np.linalg.eigvalsh(gram)[0])
    safe = [size for i, size in enumerate(widths) if min(minima[i:]) >= 0.75 * limit]
    return {
        "images": len(images),
        "draws": DRAW_COUNT,
        "widths": widths,
        "errors": errors,
        "slope": fit_log_slope(widths, errors),
        "least_eigenvalues": minima,
        "least_eigenvalue_limit": limit,
        "safe_width": safe[0] if safe else None,
    }


def measure_random_features(images: np.ndarray) -> Measurements:
    """The Gram matrix of k random ReLU features of unit vectors, against its mean."""
    flat = images.reshape(len(images), -1).astype(float)
    dimensions, lengths = flat.shape[1], np.linalg.norm(flat, axis=1, keepdims=True)
    units = (flat / np.maximum(lengths, 1e-300))[: max(dimensions, 2)]
    # Only their span matters, and it has no more dimensions than there are vectors.
    units, present = np.linalg.qr(units.T, mode="r").T, np.linalg.norm(units, axis=1)
    angles = np.arccos(np.clip(units @ units.T, -1, 1))
    mean = np.outer(present, present) * (np.sin(angles) + (np.pi - angles) * np.cos(angles)) / np.pi
    limit, rng = float(np.linalg.eigvalsh(mean)[-1]), np.random.default_rng(0)
    errors, top_eigenvalues = [], []
    for count in FEATURE_COUNTS:
        features = np.maximum(units @ rng.standard_normal((8, units.shape[1], count)), 0)
        grams = 2 / count * features @ features.mT
        errors.append(np.abs(np.linalg.eigvalsh(grams - mean)).max(1).mean() / (limit or 1))
        top_eigenvalues.append(np.linalg.eigvalsh(grams)[:, -1].mean())
    return {
        "vectors": len(units),
        "dimensions": dimensions,
        "features": list(FEATURE_COUNTS),
        "errors": errors,
        "rates": [math.sqrt(math.log(max(dimensions, 2)) / count) for count in FEATURE_COUNTS],
        "slope": fit_log_slope(FEATURE_COUNTS, errors),
        "top_eigenvalues": top_eigenvalues,
        "top_eigenvalue_limit": limit,
    }
