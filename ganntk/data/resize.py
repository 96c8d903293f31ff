"""Bring one 8-bit image to the size and channels of its data set."""

import numpy as np
from PIL import Image

from ganntk.data.icc import convert_to_srgb

type Size = tuple[int, int]  # height, width

BACKGROUND = "white"
FLATTENED = 'flattened the transparency of {images} onto white; data.channels = "rgba" keeps it'
DESATURATED = "converted {images} from colour to grey"


def fit_image(
    image: Image.Image,
    size: Size,
    channels: str,
    events: list[str],
    icc_profile: bytes | None = None,
    extent: tuple[float, float] | None = None,
) -> Image.Image:
    """The centre of `image`, resized with antialiasing, in mode L, RGB or RGBA.

    `channels` is `data.channels`, and `events` receives the notes that apply. `extent` is the
    image's width and height, which end in a fraction of a pixel after a reduced JPEG decode.
    """
    if image.has_transparency_data:
        image = _resolve_alpha(image, channels == "rgba", icc_profile, events)
        icc_profile = None
    elif image.mode not in (("L", "RGB", "CMYK") if icc_profile else ("L", "RGB")):
        icc_profile = None if image.mode in ("1", "LAB") else icc_profile
        image = image.convert("RGB")

    width, height = extent or image.size
    scale = min(width / size[1], height / size[0])
    left, top = max(width - scale * size[1], 0) / 2, max(height - scale * size[0], 0) / 2
    box = (left, top, width - left, height - top)
    image = image.resize(size[::-1], Image.Resampling.BICUBIC, box)

    if icc_profile:  # after resizing, where it costs least
        image = convert_to_srgb(image, icc_profile, events)
    if channels == "grey" and image.mode != "L":
        pixels = np.asarray(image.convert("RGB"))
        events += [DESATURATED] if (pixels != pixels[..., :1]).any() else []
        return image.convert("L")
    if channels in ("rgb", "rgba"):
        return image.convert(channels.upper())
    return image.convert("RGB") if image.mode == "CMYK" else image


def fit_array(pixels: np.ndarray, size: Size, channels: str, events: list[str]) -> np.ndarray:
    """An (h, w, 1, 3 or 4) uint8 array, treated as an image file would be."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.asarray(fit_image(image, size, channels, events)).reshape(*size, -1)


def _resolve_alpha(
    image: Image.Image, keep_alpha: bool, icc_profile: bytes | None, events: list[str]
) -> Image.Image:
    """RGBA if `keep_alpha`, or else RGB over the background."""
    colour_mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    if icc_profile:
        image = convert_to_srgb(image.convert(colour_mode), icc_profile, events).convert("RGBA")
        image.putalpha(alpha)
    if keep_alpha:
        return image
    if alpha.getextrema()[0] != 255:
        events.append(FLATTENED)
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image)
    return image.convert("RGB")
