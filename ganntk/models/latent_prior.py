"""The distribution of a distilled generator's latents: a mixture of small Gaussians.

A single Gaussian would put most of its mass between the codes, where the network has seen nothing.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Each component has the mean and covariance of this many adjacent codes. With more, its images
# differ more from the teachers, and are blurrier.
COMPONENT_SIZE = 4


class LatentPrior(NamedTuple):
    components: Any  # (n, COMPONENT_SIZE, latent): the codes of each, sorted by class
    class_starts: Any  # (classes + 1,) indices into `components`

    def sample_latent(self, key: Array, label: Array) -> Array:
        index_key, noise_key = jax.random.split(key)
        start, stop = self.class_starts[label], self.class_starts[label + 1]
        codes = self.components[jax.random.randint(index_key, (), start, stop, jnp.int32)]
        noise = jax.random.normal(noise_key, (len(codes), 1), jnp.float32)
        mean = codes.mean(0)
        return jnp.asarray(mean + (noise * (codes - mean[None])).sum(0) / len(codes) ** 0.5)


def fit_prior(codes: np.ndarray, labels: np.ndarray) -> LatentPrior:
    """A component for each code. Every class needs `COMPONENT_SIZE` codes."""
    from scipy.spatial import KDTree  # slow to import, and only distillation needs it

    by_class = [codes[labels == label] for label in range(labels.max() + 1)]
    components = [x[KDTree(x).query(x, COMPONENT_SIZE)[1]] for x in by_class]
    starts = np.cumsum([0, *map(len, by_class)], dtype=np.int32)
    return LatentPrior(np.concatenate(components).astype(np.float32), starts)
