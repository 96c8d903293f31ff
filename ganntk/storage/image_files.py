"""Images as PNG and GIF files, with the lists of copies and labels that accompany them."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ganntk.errors import InputError
from ganntk.storage.atomic import append_atomic, write_atomic, write_new
from ganntk.types import Pixels

COPIES, METADATA = "copies.txt", "metadata.csv"
METADATA_HEADER = ("file_name", "label")
# A spreadsheet evaluates such a cell. Readers strip one apostrophe, so existing ones count too.
FORMULA = re.compile(r"'*[-=+@\t\r]")


def _to_pillow(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[..., 0] if image.ndim == 3 and image.shape[2] == 1 else image)


def encode_png(image: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    _to_pillow(image).save(buffer, "PNG")
    return buffer.getvalue()


def encode_gif(frames: Sequence[np.ndarray], frame_milliseconds: int) -> bytes:
    buffer, (first, *rest) = io.BytesIO(), map(_to_pillow, frames)
    first.save(
        buffer, "GIF", save_all=True, append_images=rest, duration=frame_milliseconds, loop=0
    )
    return buffer.getvalue()


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """An apostrophe keeps text that looks like a formula as text in a spreadsheet."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [f"'{x}" if isinstance(x, str) and FORMULA.match(x) else x for x in row] for row in rows
    )
    return buffer.getvalue().encode(errors="replace")


def write_png(path: Path, image: np.ndarray) -> None:
    write_atomic(path, encode_png(image))


def iterate_numbered_paths(directory: Path) -> Iterator[Path]:
    return (directory / f"{number:05d}.png" for number in itertools.count())


def write_images(directory: Path, images: Pixels, classes: Sequence[str] = ()) -> list[Path]:
    """Write NNNNN.png files under the free numbers, and any `classes` to metadata.csv."""
    if classes:
        check_metadata(directory)
    candidates = iterate_numbered_paths(directory)
    paths = [write_new(candidates, encode_png(image)) for image in images]
    append_labels(directory, [path.name for path in paths], classes)
    return paths


def check_metadata(directory: Path) -> None:
    """Refuse a metadata.csv to which rows of `METADATA_HEADER` cannot be appended."""
    path = directory / METADATA
    content = path.read_bytes() if path.exists() else None
    if content is not None and not (
        content.startswith(encode_csv([METADATA_HEADER])) and content.endswith(b"\n")
    ):
        raise InputError(f"{path} exists, and ganntk did not write it", "choose another `out`")


def append_labels(directory: Path, file_names: Sequence[str], classes: Sequence[str]) -> None:
    if classes:
        header = [] if (directory / METADATA).exists() else [METADATA_HEADER]
        rows = [*header, *zip(file_names, classes, strict=True)]
        append_atomic(directory / METADATA, encode_csv(rows))


def append_copies(directory: Path, file_names: Sequence[str]) -> None:
    """List, beside them, the images that reproduce a training image."""
    if file_names:
        append_atomic(directory / COPIES, os.fsencode("".join(f"{x}\n" for x in file_names)))
