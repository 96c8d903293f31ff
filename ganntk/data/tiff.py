"""TIFF stacks, and the sample formats that Pillow does not read or truncates to 8 bits."""

import functools
import io
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from ganntk.data.files import File
from ganntk.data.limits import MAX_IMAGE_BYTES, check_count, check_image_bytes, check_pixel_count
from ganntk.data.samples import SampleArray
from ganntk.data.value_range import ValueRange, scale_to_uint8

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ORIENTATION_TAG = 274


def list_pages(files: Sequence[File]) -> dict[File, list[File]]:
    """The pages of each multi-page TIFF among `files`, without thumbnails and masks."""
    tiffs = [x for x in files if x.suffix in (".tif", ".tiff") and x.size <= MAX_IMAGE_BYTES]
    # Pages are decoded in order, so each stack is read once.
    read_stack = functools.lru_cache(1)(File.read_bytes)

    def open_stack(file: File) -> IO[bytes]:
        return io.BytesIO(read_stack(file))

    pages, page_count = {}, 0
    for file in sorted(tiffs, key=lambda file: file.read_order):
        if len(offsets := _read_page_offsets(file)) > 1:
            check_count(page_count := page_count + len(offsets), file.name)
            opener = functools.partial(open_stack, file)
            pages[file] = [
                File(f"{file.name}[{index}]", file.size, opener, file.read_order, offset)
                for index, offset in enumerate(offsets)
            ]
    return pages


def _read_page_offsets(file: File) -> list[int]:
    import tifffile

    try:
        # Seeking backwards in a compressed archive would decompress it again from its start.
        with io.BytesIO(file.read_bytes()) if file.read_order else file.open() as stream:
            if stream.read(4) not in SIGNATURES:
                return []
            stream.seek(0)
            # For these two formats, tifffile would otherwise return frames without tags.
            pages: Any = tifffile.TiffFile(
                stream, name="stack.tif", is_lsm=False, is_scanimage=False
            ).pages
            return [page.offset for page in pages if not (page.is_reduced or page.is_mask)]
    except Exception:  # tifffile raises many types on a damaged file, and decoding reports them
        return []


def read_samples(
    content: bytes, page_offset: int | None, deep_colour: bool
) -> tuple[SampleArray, Any] | None:
    """A page's samples and orientation, or None for a single page that Pillow should decode."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        if page_offset is None:
            page = tiff.pages.first
            is_unsigned = page.sampleformat == tifffile.SAMPLEFORMAT.UINT
            is_truncated = not deep_colour and page.bitspersample == 16 and page.samplesperpixel > 2
            if is_unsigned and (np.max(page.bitspersample) <= 8 or is_truncated):
                return None
        else:
            tiff.filehandle.seek(page_offset)
            page = tifffile.TiffPage(tiff, index=0)
        check_pixel_count(page.imagewidth * page.imagelength)
        check_image_bytes(page.nbytes)
        return _convert_page(page), page.tags.valueof(ORIENTATION_TAG)


def _convert_page(page: Any) -> SampleArray:
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

    # The axes are separate samples, depth, height, width and contiguous samples.
    planes = page.asarray(squeeze=False, maxworkers=1)
    if planes.shape[1] > 1 or planes.dtype.kind not in "buif":
        raise ValueError(f"it holds {planes.dtype} samples of shape {page.shape}")
    values = np.moveaxis(planes[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        return SampleArray(palette[values[..., 0].astype(np.intp)], None, page.iccprofile)
    if page.bitspersample < 8:
        values = scale_to_uint8(values, ValueRange(0, 2**page.bitspersample - 1))

    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    alpha_types = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in alpha_types
    if page.photometric == PHOTOMETRIC.RGB or is_jpeg:
        colour_count = 3
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        colour_count = 4
    elif page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        colour_count = values.shape[2] - has_alpha  # GDAL declares 16-bit RGB as three grey bands
        if colour_count not in (1, 3):
            raise ValueError(f"it has {colour_count} bands, and an image has 1 or 3")
    else:
        raise ValueError(f"its photometric interpretation {page.photometric!r} is not supported")
    return SampleArray(
        values[..., :colour_count],
        values[..., -1] if has_alpha else None,
        page.iccprofile,
        is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        is_premultiplied=has_alpha and page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA,
    )
