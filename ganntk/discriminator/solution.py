"""What every solver computes from a Gram matrix, and the two losses on the outputs of D."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

type LossName = Literal["squared", "cross-entropy"]


class Solution(NamedTuple):
    """All NaN if λ‖K‖ is beyond the range of the solver."""

    loss: Float[Array, "*heads"]
    outputs: Float[Array, "*heads n"]  # D
    gram_gradient: Float[Array, "*heads n n"]  # ∂ loss / ∂ K; only its symmetric part is defined


def build_labels(gram: Float[Array, "*heads n n"], real_count: int) -> Float[Array, " n"]:
    """y: 1 for the first `real_count` images, which are real, and 0 for the rest."""
    return (jnp.arange(gram.shape[-1]) < real_count).astype(gram.dtype)


def build_targets(labels: Float[Array, " n"], loss: LossName) -> Float[Array, " n"]:
    """The vector t for which the loss is a function of the scores (I - exp(-λK)) t.

    With two outputs trained on one-hot labels, the softmax depends only on their difference, and
    that is the output of a single discriminator trained on the labels ±1.
    """
    return labels if loss == "squared" else 2 * labels - 1


def compute_loss(
    scores: Float[Array, "*heads n"], loss: LossName
) -> tuple[Float[Array, "*heads"], Float[Array, "*heads n"]]:
    """The loss, and its gradient in exp(-λK) t, which is the negative of that in `scores`."""
    image_count = scores.shape[-1]
    if loss == "squared":
        return jnp.mean((1 - scores) ** 2, -1), 2 / image_count * (1 - scores)
    return jnp.mean(jax.nn.softplus(-scores), -1), jax.nn.sigmoid(-scores) / image_count


def convert_to_outputs(
    scores: Float[Array, "*heads n"], loss: LossName
) -> Float[Array, "*heads n"]:
    """D on the scale of the labels: 0 for generated and 1 for real, under either loss."""
    return scores if loss == "squared" else (1 + scores) / 2


def compute_scaled_norm(
    gram: Float[Array, "*heads n n"], time: Float[Array, ""]
) -> Float[Array, "*heads"]:
    """A bound on λ‖K‖. The Frobenius norm is smooth, and tight where one eigenvalue dominates."""
    return time * jnp.sqrt(jnp.vecdot(gram, gram).sum(-1))
