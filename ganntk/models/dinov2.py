"""DINOv2-small (Oquab et al., 2023; Apache-2.0), a vision transformer, in JAX."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array
from PIL import Image

from ganntk.backend.filters import to_rgb
from ganntk.models.hub import Pretrained
from ganntk.types import Pixels

DINOV2_SMALL = Pretrained(
    "facebook/dinov2-small", "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
)
# From the config.json of those weights.
BLOCK_COUNT, HEAD_COUNT, PATCH_SIZE, NORM_EPSILON = 12, 6, 14, 1e-6
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
SIDE = 112  # a quarter of the work of the usual 224, and more pixels than most runs have
BATCH_SIZE = 16


def _build_bicubic_matrix(old_size: int, new_size: int) -> np.ndarray:
    """(new_size, old_size) weights of the resize that the reference applies to its positions.

    That is PyTorch's bicubic: a = -0.75, no antialiasing, and border values repeated.
    """
    centres = (np.arange(new_size) + 0.5) * old_size / new_size - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(centres[:, None] - taps)
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (x - 1) * (x - 2) ** 2)
    one_hot = np.eye(old_size)[taps.clip(0, old_size - 1).astype(int)]
    return np.asarray((weights[..., None] * one_hot).sum(1), np.float32)


def load_weights(
    weights_path: Path, token_side: int, block_count: int = BLOCK_COUNT
) -> dict[str, Any]:
    """For images of `token_side` x `token_side` patches, and the first `block_count` blocks."""
    weights = safetensors.numpy.load(weights_path.read_bytes())
    class_position, table = np.split(weights["embeddings.position_embeddings"][0], [1])
    table_side = round(len(table) ** 0.5)
    resize = _build_bicubic_matrix(table_side, token_side)
    table = table.reshape(table_side, table_side, -1)
    positions = np.einsum("ah,bw,hwd->abd", resize, resize, table, optimize=True)
    projection = weights["embeddings.patch_embeddings.projection.weight"]
    prefix = "encoder.layer.0."
    names = [key.removeprefix(prefix) for key in weights if key.startswith(prefix)]
    return {
        "class": weights["embeddings.cls_token"] + class_position,
        "projection": projection.transpose(2, 3, 1, 0).reshape(-1, len(projection)),
        "positions": positions.reshape(1, -1, len(projection))
        + weights["embeddings.patch_embeddings.projection.bias"],
        "blocks": {
            name: np.stack([weights[f"encoder.layer.{i}.{name}"].T for i in range(block_count)])
            for name in names
        },
        "output": {key: weights[key] for key in ("layernorm.weight", "layernorm.bias")},
    }


class Dinov2:
    def __init__(self, weights_path: Path) -> None:
        self._weights = jax.device_put(load_weights(weights_path, SIDE // PATCH_SIZE))

    def embed_batches(self, images: Pixels) -> Iterator[np.ndarray]:
        """The class token of each image, resized whole to `SIDE`, a few images at a time."""
        for start in range(0, len(images), BATCH_SIZE):
            batch = map(Image.fromarray, to_rgb(images[start : start + BATCH_SIZE]))
            resized = [np.asarray(x.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) for x in batch]
            pixels = np.resize(resized, (BATCH_SIZE, SIDE, SIDE, 3)) / np.float32(255)
            with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
                tokens = _embed(self._weights, pixels)
            yield np.asarray(tokens, np.float64)[: len(resized)]


def _apply_norm(x: Array, weights: dict[str, Array], name: str) -> Array:
    standard = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=NORM_EPSILON)
    return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _apply_block(x: Array, weights: dict[str, Array]) -> tuple[Array, None]:
    def apply_linear(x: Array, name: str) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    normed = _apply_norm(x, weights, "norm1")
    query, key, value = (
        apply_linear(normed, f"attention.attention.{name}").reshape(*x.shape[:2], HEAD_COUNT, -1)
        for name in ("query", "key", "value")
    )
    attended = jax.nn.dot_product_attention(query, key, value).reshape(x.shape)
    x += weights["layer_scale1.lambda1"] * apply_linear(attended, "attention.output.dense")
    hidden = apply_linear(_apply_norm(x, weights, "norm2"), "mlp.fc1")
    hidden = jax.nn.gelu(hidden, approximate=False)
    return x + weights["layer_scale2.lambda1"] * apply_linear(hidden, "mlp.fc2"), None


def compute_tokens(weights: dict[str, Any], pixels: Array) -> Array:
    """The class token and then the patch tokens of (n, side, side, 3) pixels in [0, 1]."""
    pixels = (pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION
    count, side = len(pixels), pixels.shape[1] // PATCH_SIZE
    patches = pixels.reshape(count, side, PATCH_SIZE, side, -1).swapaxes(2, 3)
    tokens = patches.reshape(count, side * side, -1) @ weights["projection"] + weights["positions"]
    tokens = jnp.concatenate([jnp.repeat(weights["class"], count, 0), tokens], 1)
    return jax.lax.scan(_apply_block, tokens, weights["blocks"])[0]


@jax.jit
def _embed(weights: dict[str, Any], pixels: Array) -> Array:
    return _apply_norm(compute_tokens(weights, pixels)[:, 0], weights["output"], "layernorm")
