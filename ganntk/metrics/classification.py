"""Whether synthetic images help a classifier: held-out accuracy with and without them.

The classifier is ridge regression on one-hot labels with the NTK of a dense network on the pixels.
It has a closed form and no pretrained part, so its accuracy depends on the training images alone.
"""

from typing import NamedTuple

import jax
import numpy as np

from ganntk.backend.filters import average_pool
from ganntk.kernel import build_kernel
from ganntk.types import Pixels

ARCHITECTURE = "fnn"
RIDGE = 1e-3  # of the mean diagonal of K, enough to keep duplicate images from making it singular
MAX_SIDE = 32  # larger images are pooled first


class LabelledImages(NamedTuple):
    images: Pixels
    classes: np.ndarray  # the name of each image's class


def compare_training_sets(
    real: LabelledImages, synthetic: LabelledImages, held_out: LabelledImages
) -> dict[str, dict[str, float]]:
    """The accuracy after training on "real", "synthetic" and "both", and the "gain" of the last.

    Each has its standard error over the held-out images. The gain is a paired difference.
    """
    images, classes = (np.concatenate(parts) for parts in zip(real, synthetic, strict=True))
    factor = -(-min(images.shape[1:3]) // MAX_SIDE)
    inputs, queries = (average_pool(x, factor) for x in (images, held_out.images))
    mean = inputs[: len(real.images)].mean(0, keepdims=True)
    deviation = max(float((inputs[: len(real.images)] - mean).std()), 1.0)
    inputs, queries = ((x - mean) / np.float32(deviation) for x in (inputs, queries))
    kernel = build_kernel(ARCHITECTURE, inputs.shape[1:])
    gram = np.asarray(jax.jit(kernel.gram)(inputs), float)
    cross = np.asarray(jax.jit(kernel.cross)(queries, inputs), float)

    def test_classifier(rows: slice) -> np.ndarray:
        """1 for each held-out image that is classified correctly, and otherwise 0."""
        names, own_gram = np.unique(classes[rows]), gram[rows, rows]
        targets = (classes[rows, None] == names) - 1 / len(names)
        ridge = RIDGE * own_gram.diagonal().mean() * np.eye(len(own_gram))
        scores = cross[:, rows] @ np.linalg.solve(own_gram + ridge, targets)
        return np.asarray(names[scores.argmax(1)] == held_out.classes, float)

    outcomes = {
        "real": test_classifier(slice(len(real.images))),
        "synthetic": test_classifier(slice(len(real.images), None)),
        "both": test_classifier(slice(None)),
    }
    outcomes["gain"] = outcomes["both"] - outcomes["real"]
    return {
        name: {"accuracy": float(x.mean()), "error": float(x.std(ddof=1) / np.sqrt(len(x)))}
        for name, x in outcomes.items()
    }
