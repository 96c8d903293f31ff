"""Masks for inpainting."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from ganntk.data.decode import DecodeOptions, decode_image
from ganntk.data.limits import check_image_bytes
from ganntk.data.text import escape_name
from ganntk.errors import InputError


def read_mask(path: str | Path) -> np.ndarray:
    """An image file as an upright (H, W) uint8 array, at its own size.

    The result is the alpha channel if any pixel is transparent, and the grey level otherwise.
    """
    path = Path(path).expanduser()
    try:
        check_image_bytes(path.stat().st_size)
        with warnings.catch_warnings(action="ignore"):
            content = path.read_bytes()
            decoded = decode_image(content, None, DecodeOptions(None, "rgba", icc=False))
    except Exception as error:  # on damaged input, decoders raise exceptions of every type
        raise InputError(escape_name(f"cannot read the mask {path}: {error}")) from error
    alpha = decoded.pixels[..., 3]
    return np.array(alpha if alpha.min() < 255 else Image.fromarray(decoded.pixels).convert("L"))
