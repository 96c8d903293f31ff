"""Whether images are noise."""

import numpy as np

from ganntk.types import Pixels

# Roughness is 1 for white noise. Photographs and drawings at 28 to 64 pixels are under 0.25.
NOISE_ROUGHNESS = 0.5
# Tiny or speckled training images are rough too, so noise must also be this much rougher than them.
NOISE_RATIO = 1.5


def measure_roughness(images: Pixels) -> float:
    """The median, over images, of 1 - the correlation between adjacent pixels."""
    pixels = images.astype(np.float32)
    steps = [np.diff(pixels, axis=axis) for axis in (1, 2) if pixels.shape[axis] > 1]
    energy = np.mean([(step**2).mean((1, 2, 3)) for step in steps] or [0], axis=0)
    # One grey level squared keeps the rounding of a flat image from counting as noise.
    return float(np.median(energy / (2 * pixels.var((1, 2)).mean(1) + 1)))


def is_noise(images: Pixels, reals: Pixels) -> bool:
    return measure_roughness(images) > max(NOISE_ROUGHNESS, NOISE_RATIO * measure_roughness(reals))
