"""ResNet-18 (He et al., 2016) with timm's weights (Wightman et al., 2021; Apache-2.0), in JAX."""

from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array, lax

from ganntk.backend.filters import to_rgb
from ganntk.backend.xla import get_matmul_precision
from ganntk.models.dinov2 import IMAGENET_DEVIATION, IMAGENET_MEAN
from ganntk.models.hub import Pretrained
from ganntk.types import Pixels

RESNET18 = Pretrained(
    "timm/resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
)
BLOCKS = [f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)]
NORM_EPSILON = 1e-5
SIDE = 96  # the last stage has 3x3 positions, for a fifth of the work of the usual 224
BATCH_SIZE = 16

type Convolutions = dict[str, tuple[Array, Array]]  # by name: an HWIO filter and a bias


class Resnet18:
    def __init__(self, weights_path: Path) -> None:
        weights = safetensors.numpy.load(weights_path.read_bytes())
        names = [key.removesuffix(".weight") for key, x in weights.items() if x.ndim == 4]
        self._convolutions = jax.device_put({x: _fold_batch_norm(weights, x) for x in names})

    def embed_batches(self, images: Pixels) -> Iterator[np.ndarray]:
        """The pooled last stage of each image, resized whole to `SIDE`, a few images at a time."""
        precision = get_matmul_precision()
        for start in range(0, len(images), BATCH_SIZE):
            batch = to_rgb(images[start : start + BATCH_SIZE])
            padded = np.resize(batch, (BATCH_SIZE, *batch.shape[1:])) / np.float32(255)
            with jax.default_matmul_precision(precision), jax.numpy_rank_promotion("allow"):
                # Only the resize is compiled again for each image size.
                features = _embed(self._convolutions, _resize(padded))
            yield np.asarray(features, np.float64)[: len(batch)]


def _fold_batch_norm(weights: dict[str, np.ndarray], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The convolution `name` and the batch normalisation after it, as one filter and bias."""
    norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + NORM_EPSILON)
    bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return weights[f"{name}.weight"].transpose(2, 3, 1, 0) * gain, bias


@jax.jit
def _resize(pixels: Array) -> Array:
    return jnp.asarray(jax.image.resize(pixels, (len(pixels), SIDE, SIDE, 3), "cubic"))


@jax.jit
def _embed(convolutions: Convolutions, pixels: Array) -> Array:
    def convolve(x: Array, name: str, stride: int = 1) -> Array:
        filters, bias = convolutions[name]
        margin, layout = len(filters) // 2, ("NHWC", "HWIO", "NHWC")
        return bias + lax.conv_general_dilated(
            x, filters, (stride, stride), [(margin, margin)] * 2, dimension_numbers=layout
        )

    x = jax.nn.relu(convolve((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION, "conv1", 2))
    # After a ReLU, zero padding never wins the maximum.
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")
    for block in BLOCKS:
        shortcut, stride = x, 1
        if f"{block}.downsample.0" in convolutions:
            shortcut, stride = convolve(x, f"{block}.downsample.0", 2), 2
        hidden = jax.nn.relu(convolve(x, f"{block}.conv1", stride))
        x = jax.nn.relu(shortcut + convolve(hidden, f"{block}.conv2"))
    return x.mean((1, 2))
