"""An approximate engine for dense networks, whose distances come from one matrix product.

‖a‖² + ‖b‖² - 2 a·b has an absolute error of a few ε ‖a‖², which the kernel's cusp at a = b would
amplify to sqrt(ε). Distances near that error are shrunk smoothly to zero instead. The kernel is
then smooth, and equal images still give equal rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ganntk.backend.xla import fusion_barrier, get_matmul_precision
from ganntk.config.architecture import Layers
from ganntk.kernel.fused import FusedEngine
from ganntk.kernel.recursion import Norms, RecursionVjp
from ganntk.types import Images

# δ in units of ε (‖a‖² + ‖b‖²), about 50 times the rounding error of a distance. In float32 it
# affects angles under 0.01, and changes them by at most 0.002.
SMOOTHING = 128


class FlatFeatures(NamedTuple):
    vectors: Array  # (images, values)
    squared_norms: Array  # (images,)
    norms: Norms


@dataclass(frozen=True)
class InnerProductEngine:
    exact: FusedEngine  # whose first layer is dense
    name = "fused"
    pair_size = 1

    @property
    def layers(self) -> Layers:
        return self.exact.layers

    def compute_features(self, images: Images) -> FlatFeatures:
        vectors = images.reshape(len(images), -1)
        squared_norms = jnp.vecdot(vectors, vectors, precision=get_matmul_precision())
        norms = self.exact.select_recursion(images.dtype).compute_norms(squared_norms[None, None])
        return FlatFeatures(vectors, squared_norms, norms)

    def compute_tile(self, a: FlatFeatures, b: FlatFeatures) -> Float[Array, "a b"]:
        return self._propagate(_smooth_distances(*self._compute_pair_terms(a, b)), a, b)[0]

    def add_tile_vjp(
        self, total: FlatFeatures, a: FlatFeatures, b: FlatFeatures, cotangent: Float[Array, "a b"]
    ) -> FlatFeatures:
        terms, terms_vjp = jax.vjp(lambda b: self._compute_pair_terms(a, b), b)
        backpropagate = self._propagate(_smooth_distances(*terms), a, b)[1]
        distance_gradient, norm_gradients = backpropagate(cotangent)
        (gradient,) = terms_vjp(_smooth_distances_vjp(terms, distance_gradient[0, 0]))
        total = total._replace(norms=tuple(map(jnp.add, total.norms, norm_gradients)))
        return FlatFeatures(*jax.tree.map(jnp.add, total, gradient))

    def _compute_pair_terms(self, a: FlatFeatures, b: FlatFeatures) -> tuple[Array, ...]:
        """a·b, ‖a‖² + ‖b‖², and ra - rb of the first layer on the scale of the inputs."""
        products = jnp.matmul(a.vectors, b.vectors.T, precision=get_matmul_precision())
        gaps = (a.norms[0][0].T - b.norms[0][0]) * self.exact.stages[0].weight ** -0.5
        return products, a.squared_norms[:, None] + b.squared_norms[None], gaps

    def _propagate(
        self, distances: Array, a: FlatFeatures, b: FlatFeatures
    ) -> tuple[Array, RecursionVjp]:
        recursion = self.exact.select_recursion(distances.dtype)
        return recursion.propagate(distances[None, None], a.norms, b.norms)


def _smooth_distances(products: Array, norm_sums: Array, gaps: Array) -> Array:
    """The squared distance, with its angular part e replaced by e³ / (e² + δ²)."""
    eps = float(jnp.finfo(products.dtype).eps)
    angular = jnp.maximum(norm_sums - 2 * products - gaps**2, 0)
    ratio = (angular * (1 / (norm_sums + eps))) ** 2  # eps keeps two zero images finite
    return gaps**2 + angular * (1 - (SMOOTHING * eps) ** 2 / (ratio + (SMOOTHING * eps) ** 2))


@fusion_barrier
def _smooth_distances_vjp(terms: tuple[Array, ...], cotangent: Array) -> tuple[Array, ...]:
    return tuple(jax.vjp(_smooth_distances, *terms)[1](cotangent))
