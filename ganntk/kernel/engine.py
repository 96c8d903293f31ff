"""The interface of an engine, so that one tiling loop serves them all."""

from typing import Any, Protocol, runtime_checkable

from jaxtyping import Array, Float

from ganntk.config.architecture import Layers
from ganntk.types import Images

type Features = Any  # a pytree of arrays that describe a batch of images


@runtime_checkable
class Engine(Protocol):
    """Evaluates the kernel of one architecture, on one image shape, a tile of pairs at a time."""

    @property
    def name(self) -> str: ...

    @property
    def layers(self) -> Layers: ...

    @property
    def pair_size(self) -> int:
        """How many values the largest array of `compute_tile` holds for each pair of images."""

    def compute_features(self, images: Images) -> Features:
        """Everything that depends on a single image. JAX differentiates this part."""

    def compute_tile(self, a: Features, b: Features) -> Float[Array, "a b"]: ...

    def add_tile_vjp(
        self, total: Features, a: Features, b: Features, cotangent: Float[Array, "a b"]
    ) -> Features:
        """`total` plus the gradient of Σ cotangent · compute_tile(a, b) in `b`."""
