"""Distances between two sets of feature vectors."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

type Vectors = Float[np.ndarray, "_n _d"]

NEIGHBOUR_COUNT = 5


def kid(fakes: Vectors, reals: Vectors) -> tuple[float, float]:
    """The unbiased KID (Bińkowski et al., 2018), and its jackknife standard error."""

    def kernel(a: Vectors, b: Vectors) -> np.ndarray:
        return np.asarray((a @ b.T / a.shape[1] + 1) ** 3)

    cross = kernel(fakes, reals)
    estimate, variance = -2 * cross.mean(), 0.0
    for vectors, cross_means in ((fakes, cross.mean(1)), (reals, cross.mean(0))):
        n, within = len(vectors), kernel(vectors, vectors)
        rows = within.sum(1) - np.diag(within)
        estimate += rows.sum() / (n * (n - 1))
        # The estimate without each vector in turn, up to a constant.
        leave_one_out = -2 * rows / ((n - 1) * (n - 2)) + 2 * cross_means / (n - 1)
        variance += (n - 1) * leave_one_out.var()
    return float(estimate), float(np.sqrt(variance))


def frechet_distance(fakes: Vectors, reals: Vectors) -> float:
    """The squared Fréchet distance between Gaussians fitted to the two sets."""

    def factor_covariance(x: Vectors) -> np.ndarray:
        centred = (x - x.mean(0)) / np.sqrt(len(x) - 1)
        return np.asarray(np.linalg.qr(centred, mode="r") if len(x) > x.shape[1] else centred)

    a, b = factor_covariance(fakes), factor_covariance(reals)
    # With covariances aᵀa and bᵀb, the trace of the root of their product is a nuclear norm.
    covariance_term = (a**2).sum() + (b**2).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return float(((fakes.mean(0) - reals.mean(0)) ** 2).sum() + covariance_term)


def compute_neighbourhood_metrics(fakes: Vectors, reals: Vectors) -> dict[str, float]:
    """Precision, recall (Kynkäänniemi et al., 2019), density, coverage (Naeem et al., 2020)."""
    fake_radii, real_radii = (
        np.partition(cdist(x, x), NEIGHBOUR_COUNT, axis=1)[:, NEIGHBOUR_COUNT]
        for x in (fakes, reals)
    )
    cross = cdist(fakes, reals)
    in_real_ball = cross < real_radii
    return {
        "precision": float(in_real_ball.any(1).mean()),
        "recall": float((cross < fake_radii[:, None]).any(0).mean()),
        "density": float(in_real_ball.sum(1).mean() / NEIGHBOUR_COUNT),
        "coverage": float(in_real_ball.any(0).mean()),
    }
