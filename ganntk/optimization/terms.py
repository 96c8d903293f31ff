"""Loss terms: the families of closed-form discriminators that make up the objective."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ganntk.backend.xla import get_matmul_precision
from ganntk.config.architecture import Conv, Layer, build_mlp, walk_layers
from ganntk.config.check import check_architecture
from ganntk.config.resolved import ResolvedSettings
from ganntk.errors import InputError
from ganntk.kernel import Kernel, build_kernel
from ganntk.kernel.fused import FusedEngine
from ganntk.kernel.polynomial import fit_polynomial
from ganntk.optimization.aligned_patches import (
    AlignedPatchFeatures,
    AlignedPatchLoss,
    count_patches,
)
from ganntk.optimization.features import (
    FeatureExtractor,
    FunctionFeatures,
    Normalization,
    Offset,
    PatchFeatures,
    WholeImageFeatures,
)
from ganntk.types import Images, ImageShape

# Aligned patches have full weight at each halving down to this side, and then two lighter scales,
# which carry the colour that sharpening attenuates.
ALIGNED_SIDE = 64

type Time = float | Literal["auto"]
type KernelFunction = Callable[[Array, Array], Any]


@dataclass(frozen=True)
class LossTerm:
    """One family of closed-form discriminators. `train` minimises the weighted mean of its terms.

    Attributes:
        features: A JAX function from (N, H, W, C) images in [0, 1] to (N, D), to (N, H', W', C'),
            or to (heads, N, D) with one discriminator for each head. It must treat each image
            independently. With None, the kernel sees the images, scaled by `data.normalise`.
        kernel: An architecture, as a name or a list of layers; or a function from two batches of
            features, (N, ...) and (M, ...), to their (N, M) Gram matrix. Of a neural-tangents
            kernel function, the NTK is used.
        time: The training time λ, or "auto" to choose it from the spectrum of real images.
        weight: The weight in the mean.
        start: The fraction of the steps before which the term is left out.

    Example:
        >>> import ganntk
        >>> row_means = ganntk.LossTerm(features=lambda images: images.mean((2, 3)), weight=0.5)
        >>> run = ganntk.train(
        ...     terms=[ganntk.LossTerm(), row_means], count=4, steps=4, overrides={"data.limit": 50}
        ... )
        >>> run.images.shape
        (4, 28, 28, 1)
    """

    features: Callable[[Array], Any] | FeatureExtractor | None = None
    kernel: str | Sequence[Mapping[str, Any] | Layer] | KernelFunction = "fnn"
    time: Time = "auto"
    weight: float = 1.0
    start: float = 0.0

    def __post_init__(self) -> None:
        if not (callable(self.features) or isinstance(self.features, FeatureExtractor | None)):
            raise InputError(f"LossTerm.features is {self.features!r}, but must be a function")
        if not callable(self.kernel):
            check_architecture(self.kernel)
        for name, value in (("weight", self.weight), ("time", self.time)):
            is_positive = isinstance(value, numbers.Real) and 0 < float(value) < math.inf
            if not is_positive and (name, value) != ("time", "auto"):
                raise InputError(f"LossTerm.{name} is {value!r}, but must be a positive number")
        if not 0 <= self.start < 1:
            raise InputError(f"LossTerm.start is {self.start!r}, but must be in [0, 1)")


def build_default_terms(settings: ResolvedSettings, times: Sequence[Time]) -> tuple[LossTerm, ...]:
    """Aligned patches at each scale; or else whole images, and then each entry of `patches`."""
    discriminator, architecture = settings.discriminator, settings.kernel.architecture
    if settings.has_neighbour_batches:
        unit = max(1, int(np.min(settings.data.size)) // ALIGNED_SIDE)
        return tuple(
            LossTerm(AlignedPatchFeatures(x), architecture, discriminator.time, min(1, unit / x))
            for x in (2**level for level in range((4 * unit).bit_length()))
        )
    whole_images = WholeImageFeatures(discriminator.reduce, discriminator.jitter)
    patch_terms = (
        LossTerm(PatchFeatures(x), build_mlp(x.depth, x.hidden_bias), time, x.weight, x.start)
        for x, time in zip(discriminator.patches, times[1:], strict=True)
    )
    return (LossTerm(whole_images, architecture, times[0]), *patch_terms)


@dataclass(frozen=True)
class FunctionKernel:
    """A user's kernel function, with the interface of `Kernel` that the objective needs."""

    function: KernelFunction

    def gram(self, features: Array) -> Array:
        with jax.default_matmul_precision(get_matmul_precision()):
            result = self.function(features, features)
        gram = jnp.asarray(getattr(result, "ntk", result), features.dtype)
        if gram.shape != (len(features),) * 2:
            raise InputError(
                f"LossTerm.kernel maps two batches of shape {features.shape} to shape {gram.shape}",
                "return their Gram matrix, of shape (N, M)",
            )
        return (gram + gram.T) / 2

    def joint(self, a: Array, b: Array, real_gram: Array | None = None) -> Array:
        return self.gram(jnp.concatenate([a, b]))


@dataclass(frozen=True)
class BoundTerm:
    """A `LossTerm` for one image shape. λ is an argument of the compiled step, and not here."""

    extractor: FeatureExtractor
    kernel: Kernel | FunctionKernel
    weight: float
    start: float
    head_count: int
    feature_shape: tuple[int, ...]  # of one image in one head, as the kernel sees it
    aligned_loss: AlignedPatchLoss | None = None  # evaluates the term, in place of its kernel

    def extract(self, images: Images, normalization: Normalization, offset: Offset) -> Array:
        features = self.extractor.extract(images, normalization, offset)
        return features.reshape(*features.shape[:2], *self.feature_shape)


def bind_term(
    term: LossTerm, image_shape: ImageShape, dtype: str, engine: str, mesh: Mesh | None
) -> BoundTerm:
    """`engine` and `mesh` apply to a single head. Several heads are sharded as a batch."""
    extractor = term.features or WholeImageFeatures()
    if not isinstance(extractor, FeatureExtractor):
        extractor = FunctionFeatures(extractor)
    abstract: Any = jax.ShapeDtypeStruct
    head_count, _, *shape = jax.eval_shape(
        extractor.extract,
        abstract((7, *image_shape), dtype),  # a count that no fixed axis is likely to match
        Normalization(abstract(image_shape[2:], dtype), abstract((), dtype)),
        abstract((2,), "int32"),
    ).shape
    if isinstance(extractor, AlignedPatchFeatures):
        return _bind_aligned_term(term, extractor, shape)
    kernel: Kernel | FunctionKernel
    if callable(term.kernel):
        kernel = FunctionKernel(term.kernel)
        jax.eval_shape(kernel.gram, abstract((7, *shape), dtype))
    else:
        is_flat, is_single = len(shape) == 1, head_count == 1
        shape = [1, 1, *shape] if is_flat else shape
        kernel = build_kernel(
            check_architecture(term.kernel),
            tuple(shape),
            engine if is_single else "auto",
            mesh if is_single else None,
        )
        if is_flat and any(isinstance(layer, Conv) for layer in walk_layers(kernel.engine.layers)):
            raise InputError(
                "LossTerm.kernel has conv layers, but LossTerm.features returns vectors",
                'return (N, H, W, C) features, or use a dense architecture such as "fnn"',
            )
    weight, start = float(term.weight), float(term.start)
    return BoundTerm(extractor, kernel, weight, start, head_count, tuple(shape))


def _bind_aligned_term(
    term: LossTerm, features: AlignedPatchFeatures, shape: list[int]
) -> BoundTerm:
    kernel = (
        None if callable(term.kernel) else build_kernel(check_architecture(term.kernel), (1, 1, 1))
    )
    engine = kernel.engine if kernel else None
    polynomial = fit_polynomial(engine.stages) if isinstance(engine, FusedEngine) else None
    if kernel is None or polynomial is None or term.time == "auto" or term.start:
        raise InputError(
            "aligned patches need a dense ReLU network with a bias in its first layer only, "
            "a numeric time and a start of 0",
            "leave kernel.architecture unset, or set neighbours.count = 0",
        )
    diagonal = sum(c * (-1) ** power for power, c in enumerate(polynomial.coefficients))
    profile = tuple(c / diagonal for c in polynomial.coefficients)
    loss = AlignedPatchLoss(features, profile, float(term.time))
    head_count = count_patches(*shape[:2])
    return BoundTerm(features, kernel, float(term.weight), 0.0, head_count, (shape[2],), loss)
