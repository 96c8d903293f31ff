"""CelebA: its aligned images, and its table of attributes in the original or Kaggle's form."""

import re
from collections.abc import Sequence

import numpy as np

from ganntk.data.files import File
from ganntk.data.source import Source
from ganntk.data.text import format_count, normalize_key
from ganntk.errors import InputError

TABLE_NAMES = ("list_attr_celeba.txt", "list_attr_celeba.csv")
RELEASES = ("img_align_celeba", "img_align_celeba_png", "img_celeba")  # best first
FLAGS = {"1": 1, "-1": -1, "1.0": 1, "-1.0": -1}
IMAGE_NAME = re.compile(r"([^\s/]+)\.(?:jpe?g|png)\b", re.IGNORECASE)


def keep_aligned_images(images: list[File], notes: list[str]) -> list[File]:
    """Of several releases that were unpacked together, the best one."""
    releases = {
        directory: next((x for x in reversed(directory.split("/")) if x in RELEASES), None)
        for directory in {image.directory for image in images}
    }
    present = [release for release in RELEASES if release in releases.values()]
    if len(present) < 2:
        return images
    kept = [image for image in images if releases[image.directory] == present[0]]
    count = format_count(len(images) - len(kept), "other image")
    notes.append(f"used CelebA's aligned images in {present[0]}, and ignored {count}")
    return kept


def find_attribute_table(source: Source) -> File | None:
    return next((file for file in source.files if file.base_name in TABLE_NAMES), None)


def read_attributes(table: File, images: Sequence[File]) -> dict[str, np.ndarray]:
    """For each attribute, 1 or -1 for each image, and 0 for an image that the table lacks."""
    lines = re.sub(r'[,;|"]', " ", table.read_text()).splitlines()
    # The aligned PNG release has the same stems as the table's JPEG names.
    indices = {image.base_name.partition(".")[0]: index for index, image in enumerate(images)}
    names: list[str] = []
    rows: dict[str, list[int]] = {}
    for line in lines:
        if (match := IMAGE_NAME.search(line)) is None:
            words = [word for word in line.split() if normalize_key(word) != "imageid"]
            names = words if words and not rows else names
            continue
        values = (line[: match.start()] + line[match.end() :]).split()
        values = values[1:] if len(values) == len(names) + 1 else values  # pandas' unnamed index
        if len(values) != len(names) or not set(values) <= FLAGS.keys():
            raise InputError(
                f"{table.name}: the row for {match[0]} is not {len(names)} values of 1 or -1"
            )
        rows[match[1]] = [FLAGS[value] for value in values]
    if not rows:
        raise InputError(f"{table.name} has no rows of a file name and values of 1 or -1")
    flags = np.zeros((len(images), len(names)), np.int8)
    for stem in rows.keys() & indices.keys():
        flags[indices[stem]] = rows[stem]
    return dict(zip(names, flags.T, strict=True))
