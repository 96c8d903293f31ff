"""Choosing λ from the kernel of real images."""

import numpy as np
from jaxtyping import Float

CANDIDATE_TIMES = np.geomspace(1e-4, 1e4, 801)  # 2.3% apart; the result is interpolated
# The limit on λ times the median pair's half squared distance. Such a pair is then separated to
# within exp(-4), so a larger λ could only resolve near-duplicates, such as video frames.
MAX_SCALED_DISTANCE = 4.0
KERNEL_ERROR = 1e-5  # the tested relative accuracy of K in float32


def choose_time(gram: Float[np.ndarray, "n n"], fraction: float) -> float | None:
    """The λ at which D fits `fraction` of random labels on these images, or None if all are equal.

    D fits each eigenvector of K by 1 - exp(-λx), so `fraction` is the mean of that over the
    spectrum. With a much smaller λ, D depends only on the mean image. With a much larger one, it
    separates any two sets.
    """
    gram = np.asarray(gram, np.float64)
    diagonal = np.diag(gram)
    noise_level = KERNEL_ERROR * diagonal.max()
    distances = (diagonal[:, None] + diagonal) / 2 - gram
    if not (distances > noise_level).any():
        return None
    eigenvalues = np.linalg.eigvalsh(gram)
    # Duplicates add zero eigenvalues, which no λ can fit.
    eigenvalues = eigenvalues[eigenvalues > 10 * noise_level]
    fractions = -np.expm1(-CANDIDATE_TIMES[:, None] * eigenvalues).mean(1)
    max_time = MAX_SCALED_DISTANCE / np.median(distances[distances > noise_level])
    return float(min(np.interp(fraction, fractions, CANDIDATE_TIMES), max_time))
