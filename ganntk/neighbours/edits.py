"""Start from a user's images: what is kept of them, and how a batch of reals is fitted to each."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.filters import to_greyscale
from ganntk.backend.planar import blur, resize, to_planar
from ganntk.types import Pixels

# Up to this strength the reals fade in over the input. Beyond it, the query moves away from it.
FULL_BLEND_STRENGTH = 0.5
# Up to that strength the reals also take the input's colours, blurred by this fraction of the side.
COLOUR_SIGMA = 1 / 12
BACK_PROJECTION_COUNT = 4
# The known pixels are extended into a hole at these scales, as fractions of the side. Each has a
# tenth of the weight of the one before, so the nearest known pixels dominate.
EXTENSION_SIGMAS = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4)
# Far from any known pixel, a correction of the reals fades to nothing at this weight.
CORRECTION_FLOOR = 1e-4


@dataclass(frozen=True)
class Edit:
    """One entry for each generated image. Inputs smaller than the holes are to be enlarged."""

    inputs: Pixels
    holes: np.ndarray  # bool (n, h, w): the pixels that may change
    strength: float

    @property
    def is_upscaling(self) -> bool:
        return self.inputs.shape[1:3] != self.holes.shape[1:]

    @property
    def ignores_holes(self) -> bool:
        """Whether what the inputs show inside their holes has no effect."""
        return self.strength == 1 and not self.is_upscaling

    @property
    def is_inpainting(self) -> np.ndarray:
        """For each image, whether any pixel is kept."""
        return np.asarray(~self.holes.all((1, 2)))

    @property
    def hidden(self) -> np.ndarray:
        """bool (n, h, w): the pixels that are treated as unknown when an input is matched."""
        return np.asarray(self.holes & self.is_inpainting[:, None, None] & self.ignores_holes)

    def take(self, rows: np.ndarray) -> "Edit":
        return Edit(self.inputs[rows], self.holes[rows], self.strength)

    def get_arrays(self) -> tuple[np.ndarray, ...]:
        """The arguments of `adapt_reals`, for each image."""
        return self.inputs, self.holes, np.full(len(self.inputs), self.strength, np.float32)


def adapt_reals(reals: Array, image: Array, hole: Array, strength: Array) -> Array:
    """(k, c, h, w) reals that agree with all that is kept of `image`, and join it with no seam."""
    target = to_planar(image)
    if target.shape[1:] != hole.shape:
        # Iterated back-projection replaces the reals' coarse content, and keeps their fine detail.
        for _ in range(BACK_PROJECTION_COUNT):
            error = target - resize(reals, target.shape[1:], "cubic")
            reals = jnp.clip(reals + resize(error, hole.shape, "cubic"), 0, 1)
        # Fine colour detail from another image shows as speckle, so only brightness is taken.
        smooth = resize(target[:3], hole.shape, "cubic")[None]
        return reals.at[:, :3].set(jnp.clip(smooth + to_greyscale(reals[:, :3] - smooth, 1), 0, 1))
    blend = jnp.minimum(strength / FULL_BLEND_STRENGTH, 1)
    colour_weight = jnp.minimum((1 - strength) / (1 - FULL_BLEND_STRENGTH), 1)
    reals += colour_weight * blur(target - reals, COLOUR_SIGMA * min(hole.shape))
    corrected = jnp.clip(reals + _extend(target - reals, ~hole, CORRECTION_FLOOR), 0, 1)
    return jnp.where(hole, (1 - blend) * target + blend * corrected, target)


def build_start(image: Array, hidden: Array) -> Array:
    """The uint8 `image` at the size of `hidden`, whose pixels are replaced by a smooth fill."""
    x = resize(to_planar(image), hidden.shape, "cubic")
    x = jnp.where(hidden, _extend(x, ~hidden, 1e-20), x)
    return jnp.moveaxis(jnp.rint(255 * jnp.clip(x, 0, 1)).astype(jnp.uint8), 0, 2)


def _extend(x: Array, is_known: Array, floor: float) -> Array:
    """A smooth continuation of `x` from the known pixels, by normalised convolution."""
    known, side = is_known.astype(x.dtype), min(x.shape[-2:])

    def spread(y: Array) -> Array:
        scales = enumerate(EXTENSION_SIGMAS)
        return jnp.asarray(sum(0.1**level * blur(y, max(0.7, side * f)) for level, f in scales))

    return spread(x * known) / (spread(known) + floor)
