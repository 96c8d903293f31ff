"""Convert images with an embedded ICC profile to sRGB."""

import functools
import io
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

CONVERTED = "converted {images} from an ICC profile to sRGB; data.icc = false keeps the values"
UNUSABLE = "ignored the damaged or mismatched ICC profile of {images}"
# The many published sRGB profiles differ from each other by up to this many 8-bit levels.
SRGB_TOLERANCE = 2


def convert_to_srgb(image: Image.Image, profile: bytes, events: list[str]) -> Image.Image:
    """An L, RGB or CMYK image in sRGB. `events` receives what was done."""
    transform = _build_transform(profile, image.mode)
    if isinstance(transform, str):
        events += [UNUSABLE] if transform == "unusable" else []
        return image
    events.append(CONVERTED)
    converted = transform.apply(image)
    return converted.convert("L") if image.mode == "L" else converted


@functools.lru_cache(16)
def _build_transform(
    profile: bytes, mode: str
) -> "ImageCmsTransform | Literal['srgb', 'unusable']":
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except (ImageCms.PyCMSError, OSError, TypeError):
        return "unusable"
    if mode == "CMYK":
        return transform
    colours = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return "srgb" if np.abs(change).max() <= SRGB_TOLERANCE else transform
