"""Decode one image file to the pixels that a viewer shows."""

import io
import math
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ganntk.data import tiff
from ganntk.data.limits import MAX_IMAGE_PIXELS, check_pixel_count
from ganntk.data.resize import Size, fit_image
from ganntk.data.samples import SampleArray
from ganntk.data.value_range import (
    FORMAT_RANGES,
    SampleType,
    ValueRange,
    ValueRanges,
    get_sample_type,
    guess_range,
    measure_range,
)

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
ANIMATED = "used only the first frame of {images}"
# What undoes each EXIF orientation. Those from 5 on exchange width and height.
TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PIXEL_LIMIT_LOCK = threading.Lock()


@dataclass(frozen=True)
class DecodeOptions:
    size: Size | None  # None keeps the image's own size
    channels: str = "infer"
    icc: bool = True
    # A sample type without a range here is scaled by the range that fits the one image.
    ranges: ValueRanges = field(default_factory=dict)
    use_format_range: bool = False  # data.range = "format"


class Scaling(NamedTuple):
    sample_type: SampleType
    observed: ValueRange
    applied: ValueRange


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # (h, w, 1, 3 or 4) uint8
    original_size: Size
    events: list[str]  # templates of the notes that apply to it
    scaling: Scaling | None  # None for an 8-bit image that is used as stored


def read_size(content: bytes, page_offset: int | None) -> Size:
    """The upright size."""
    return _get_upright_size(*_open_image(content, page_offset, deep_colour=False))


def decode_image(content: bytes, page_offset: int | None, options: DecodeOptions) -> DecodedImage:
    image, orientation = _open_image(content, page_offset, not options.use_format_range)
    original = _get_upright_size(image, orientation)
    size = options.size or original
    events: list[str] = []
    scaling = extent = None
    if isinstance(image, Image.Image):
        if image.format not in ("MPO", "TIFF", "HEIF") and getattr(image, "is_animated", False):
            events.append(ANIMATED)
        if image.mode.startswith(("I", "F")) or "8-bit" in options.ranges:
            image = SampleArray.from_image(image)
    if isinstance(image, SampleArray):
        scaling = _choose_scaling(image, options)
        image = image.convert_to_image(scaling.applied if scaling else FORMAT_RANGES["8-bit"])
    elif image.format in ("JPEG", "MPO"):
        # A JPEG can be decoded at a half, a quarter or an eighth of its size.
        scale = max(size[0] / original[0], size[1] / original[1])
        draft = image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        extent = draft[1][2:] if draft else None
    profile = image.info.get("icc_profile") if options.icc else None
    stored_size = size[::-1] if orientation >= 5 else size
    image = fit_image(image, stored_size, options.channels, events, profile, extent)
    if orientation in TRANSPOSITIONS:
        image = image.transpose(TRANSPOSITIONS[orientation])
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(*size, -1)
    return DecodedImage(pixels, original, events, scaling)


def _choose_scaling(samples: SampleArray, options: DecodeOptions) -> Scaling | None:
    sample_type = get_sample_type(samples.colour.dtype)
    if sample_type == "8-bit" and sample_type not in options.ranges:
        return None
    observed, nominal = measure_range(samples.colour), FORMAT_RANGES[sample_type]
    if not np.isfinite(observed).all():
        raise ValueError("it holds NaN or infinite values")
    if options.use_format_range:
        if observed.low < nominal.low or observed.high > nominal.high:
            raise ValueError(f'its values run from {observed}; data.range = "format" is {nominal}')
        return Scaling(sample_type, observed, nominal)
    applied = options.ranges.get(sample_type) or guess_range(sample_type, observed) or nominal
    return Scaling(sample_type, observed, applied)


def _get_upright_size(image: Image.Image | SampleArray, orientation: int) -> Size:
    return image.size if orientation >= 5 else image.size[::-1]


def _open_image(
    content: bytes, page_offset: int | None, deep_colour: bool
) -> tuple[Image.Image | SampleArray, int]:
    """The image, and the orientation that is still to be undone.

    Without `deep_colour`, 16-bit colour is left to Pillow, which keeps the high byte.
    """
    if content.startswith(tiff.SIGNATURES) and (
        page := tiff.read_samples(content, page_offset, deep_colour)
    ):
        return page[0], _validate_orientation(page[1])
    image = _open_with_pillow(content)
    check_pixel_count(image.width * image.height)
    orientation = _read_orientation(image)
    # Bytes 24 and 25 of a PNG are its bit depth and its colour type, which is 0 for plain grey.
    if deep_colour and image.format == "PNG" and content[24] == 16 and content[25]:
        import imagecodecs

        profile = image.info.get("icc_profile")
        return SampleArray.from_interleaved(imagecodecs.png_decode(content), profile), orientation
    return image, orientation


def _open_with_pillow(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.DecompressionBombError:
        # Pillow's limit is a global, below ours. It is raised only while this header is parsed.
        with _PIXEL_LIMIT_LOCK:
            previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS // 2
            try:
                return Image.open(io.BytesIO(content), formats=FORMATS)
            finally:
                Image.MAX_IMAGE_PIXELS = previous
    except UnidentifiedImageError:
        if content[4:8] == b"ftyp" and content[8:12] in HEIF_BRANDS:
            return _open_heif(content)
        raise ValueError(
            "not an image in a supported format" if content else "empty file"
        ) from None


def _open_heif(content: bytes) -> Image.Image:
    """Uses the plug-in's class directly, since registering it would change `Image.open`."""
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise ValueError("HEIC and HEIF need ganntk's `heif` extra (pillow-heif)") from None
    return HeifImageFile(io.BytesIO(content))  # type: ignore[no-untyped-call]


def _read_orientation(image: Image.Image) -> int:
    if image.format == "TIFF":
        return 1  # Pillow turns a TIFF upright by itself, and reports the upright size
    if image.format == "PNG":
        image.load()  # EXIF may follow the pixels, and an error in those must not be caught below
    try:
        return _validate_orientation(image.getexif().get(ExifTags.Base.Orientation))
    except Exception:  # Pillow's parser raises many types; a viewer ignores damaged EXIF
        return 1


def _validate_orientation(value: Any) -> int:
    return int(value) if value in TRANSPOSITIONS else 1
