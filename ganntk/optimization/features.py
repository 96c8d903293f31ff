"""What a discriminator sees of a batch. Real and generated images get the same features."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ganntk.backend.filters import average_pool, build_blur_matrix, to_greyscale
from ganntk.backend.xla import get_matmul_precision, pad
from ganntk.config.settings import PatchSettings
from ganntk.errors import InputError
from ganntk.types import Images

type Offset = Int[Array, "2"]

# These were tuned by relative KID and by eye, on clothes, horses and daisies.
SHARPEN_SIGMA = 2.0  # in pixels: sharpening attenuates what is smoother than this
CHROMA_GAIN = 2.0  # colour varies less than brightness, and unamplified the kernel lets it speckle
EDGE_EPSILON = 0.06  # smooths |slope| at zero
EDGE_MEAN = 0.25  # about the mean |slope| of standardised images
# Values saturate here, or one image would turn into noise to supply the contrast of the batch.
SATURATION = 3.0
# The 3-point DCT. Its outer products, except the constant one, are the texture filters.
DCT_BASIS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
TEXTURE_EPSILON = 0.02  # about two grey levels: a weaker response counts as none
TEXTURE_MEAN = 1.2  # about the mean log response of standardised drawings


class Normalization(NamedTuple):
    """Pixels enter the built-in features as (x - mean) / deviation."""

    mean: Any  # for each channel
    deviation: Any

    def apply(self, images: Any) -> Any:
        return (images - self.mean.reshape(1, 1, 1, -1)) / self.deviation


class FeatureExtractor(abc.ABC):
    """Maps images in [0, 1] to (heads, N, ...), with one discriminator for each head."""

    # The fraction of random labels that D learns at the automatic λ; see `choose_time`.
    learned_fraction: ClassVar[float] = 0.6
    # Whether K is attenuated between classes. A patch says too little about its image's class.
    uses_labels: ClassVar[bool] = True

    @property
    def uses_offset(self) -> bool:
        """Whether the features depend on the random offset of a step."""
        return False

    @property
    def calibration_offset(self) -> int:
        return 0

    @abc.abstractmethod
    def extract(self, images: Images, normalization: Normalization, offset: Offset) -> Array: ...


@dataclass(frozen=True)
class FunctionFeatures(FeatureExtractor):
    """A user's function of pixels in [0, 1]."""

    function: Callable[[Array], Any]

    def extract(self, images: Images, normalization: Normalization, offset: Offset) -> Array:
        features = jnp.asarray(self.function(images), images.dtype)
        features = features if features.ndim == 3 else features[None]
        if features.ndim not in (3, 5) or features.shape[1] != len(images) or not features.size:
            raise InputError(
                f"LossTerm.features maps images of shape {images.shape} to shape "
                f"{jnp.shape(self.function(images))}",
                "return (N, D), (heads, N, D) or (N, H, W, C)",
            )
        return features


@dataclass(frozen=True)
class WholeImageFeatures(FeatureExtractor):
    reduce: int = 1  # the pooling factor
    jitter: int = 1  # images are rolled by less than this many pixels

    @property
    def uses_offset(self) -> bool:
        return self.jitter > 1

    def extract(self, images: Images, normalization: Normalization, offset: Offset) -> Array:
        x = average_pool(jnp.moveaxis(normalization.apply(images), 0, -1), self.reduce, 0)
        x = jnp.roll(x, offset % self.jitter, (0, 1)) if self.uses_offset else x
        return jnp.moveaxis(x, -1, 0)[None]


@dataclass(frozen=True)
class PatchFeatures(FeatureExtractor):
    """A head for each patch of a grid. Patches at the border wrap around."""

    settings: PatchSettings
    learned_fraction = 0.7
    uses_labels = False

    @property
    def uses_offset(self) -> bool:
        return True

    @property
    def calibration_offset(self) -> int:
        return self.settings.size // 2

    def extract(self, images: Images, normalization: Normalization, offset: Offset) -> Array:
        settings, size = self.settings, self.settings.size
        # With the images on the last axis, the arithmetic vectorises.
        full = jnp.moveaxis(normalization.apply(images), 0, -1)
        if settings.texture:  # the pooling blocks move too, or texture would end at their borders
            full = jnp.roll(full, offset // size % settings.reduce, (0, 1))
        x = _add_edge_channels(average_pool(full, settings.reduce, 0), settings)
        if settings.texture:
            x = jnp.concatenate([x, average_pool(_compute_texture(full), settings.reduce, 0)], 2)
        return extract_patches(x * lax.rsqrt(1 + (x / SATURATION) ** 2), size, offset)


def extract_patches(x: Float[Array, "h w c n"], size: int, offset: Offset) -> Array:
    """(patches, n, size, size, c), after padding to whole patches and rolling by `offset`."""
    rows, columns = (-(-side // size) for side in x.shape[:2])
    x = pad(x, [(0, rows * size - x.shape[0]), (0, columns * size - x.shape[1])])
    x = jnp.roll(x, offset % size, (0, 1)).reshape(rows, size, columns, size, *x.shape[2:])
    return jnp.moveaxis(x.swapaxes(1, 2).reshape(rows * columns, size, size, *x.shape[4:]), -1, 1)


def _add_edge_channels(x: Float[Array, "h w c n"], settings: PatchSettings) -> Array:
    """Amplify fine detail, and append the absolute brightness gradients as two channels.

    A blend of photographs has the right pixel statistics but weak edges everywhere. The kernel
    cannot detect that in the pixels, and detects it at once in their gradients.
    """
    grey: Array = to_greyscale(x, 2)
    x = grey + CHROMA_GAIN * (x - grey)
    if settings.sharpen:
        blurred = x
        for side in x.shape[:2]:
            matrix = jnp.asarray(build_blur_matrix(side, SHARPEN_SIGMA), x.dtype)
            blurred = jnp.tensordot(matrix, blurred, 1, precision=get_matmul_precision()).swapaxes(
                0, 1
            )
        # The divisor restores roughly the original variance.
        x = (x - settings.sharpen * blurred) / (1 - 0.6 * settings.sharpen)
    if not settings.edges:
        return x
    slopes = [pad(jnp.diff(grey, axis=0), [(0, 1)]), pad(jnp.diff(grey, axis=1), [(0, 0), (0, 1)])]
    magnitudes = [jnp.sqrt(slope**2 + EDGE_EPSILON**2) - EDGE_MEAN for slope in slopes]
    return jnp.concatenate([x, *(settings.edges * channel for channel in magnitudes)], 2)


def _compute_texture(x: Float[Array, "h w c n"]) -> Float[Array, "h w 8 n"]:
    """The log magnitude of the response to each 3x3 DCT filter.

    Pooled over a block, it separates plain, faintly grained and patterned areas wherever the
    pattern lies. In the pixels, a few strong outlines dominate those differences.
    """
    grey = jnp.pad(to_greyscale(x, 2), [(1, 1), (1, 1), (0, 0), (0, 0)], mode="edge")

    def apply_filters(x: Array, axis: int) -> list[Array]:
        a, b, c = (lax.slice_in_dim(x, i, i + x.shape[axis] - 2, axis=axis) for i in range(3))
        return [u * a + v * b + w * c for u, v, w in DCT_BASIS.tolist()]

    responses = [both for rows in apply_filters(grey, 0) for both in apply_filters(rows, 1)]
    scaled: Array = jnp.concatenate(responses[1:], 2) / TEXTURE_EPSILON
    return jnp.log(1 + scaled**2) / 2 - TEXTURE_MEAN
