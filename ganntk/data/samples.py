"""Decoded samples of any numeric type, before they are scaled to an 8-bit image."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ganntk.data.value_range import FORMAT_RANGES, ValueRange, get_sample_type, scale_to_uint8


@dataclass
class SampleArray:
    colour: np.ndarray  # (h, w, c): grey, RGB or CMYK
    alpha: np.ndarray | None = None  # (h, w)
    icc_profile: bytes | None = None
    is_inverted: bool = False  # the lowest value is white
    is_premultiplied: bool = False

    @classmethod
    def from_interleaved(cls, values: np.ndarray, icc_profile: bytes | None) -> "SampleArray":
        """From grey or RGB channels, followed by alpha if their number is even."""
        values = np.atleast_3d(values)
        if values.shape[2] % 2:
            return cls(values, None, icc_profile)
        return cls(values[..., :-1], values[..., -1], icc_profile)

    @classmethod
    def from_image(cls, image: Image.Image) -> "SampleArray":
        profile = image.info.get("icc_profile")
        if image.mode.startswith(("I", "F")):
            values, transparent = np.asarray(image), image.info.get("transparency")
            alpha = None if transparent is None else values != transparent
            return cls(values[..., None], alpha, profile)
        mode = (
            "L" if image.mode in ("1", "L", "LA") else "RGB"
        ) + "A" * image.has_transparency_data
        return cls.from_interleaved(np.asarray(image.convert(mode)), profile)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, as in Pillow."""
        return self.colour.shape[1], self.colour.shape[0]

    def convert_to_image(self, value_range: ValueRange) -> Image.Image:
        colour = scale_to_uint8(self.colour, value_range)
        colour = 255 - colour if self.is_inverted else colour
        mode = {1: "L", 3: "RGB", 4: "CMYK"}[colour.shape[2]]
        if self.alpha is not None and mode != "CMYK":
            # 12-bit colour may come with 12-bit alpha, or with alpha that fills its type.
            alpha_range = FORMAT_RANGES[get_sample_type(self.alpha.dtype)]
            if self.alpha.dtype == self.colour.dtype != np.uint8 and (
                value_range.high / 2 < self.alpha.max() <= value_range.high
            ):
                alpha_range = ValueRange(0, value_range.high)
            colour = np.dstack([colour, scale_to_uint8(self.alpha, alpha_range)])
            mode += "a" if self.is_premultiplied else "A"
        image = Image.frombytes(mode, self.size, colour.tobytes())
        image = image.convert(mode.upper()) if self.is_premultiplied else image
        image.info["icc_profile"] = self.icc_profile
        return image
