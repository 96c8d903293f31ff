"""Image files, with classes from the files beside them or from their directories."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ganntk.config.data import DataSettings
from ganntk.data import tiff
from ganntk.data.files import IMAGE_SUFFIXES, File
from ganntk.data.formats import celeba, directories
from ganntk.data.formats.metadata import Metadata, read_metadata
from ganntk.data.labels import Labels, parse_labels
from ganntk.data.raw import RawDataset
from ganntk.data.source import Source
from ganntk.data.splits import choose_split, get_role
from ganntk.data.text import escape_name, format_count


def read_image_files(source: Source, data: DataSettings) -> RawDataset | None:
    images = source.image_files
    if not images:
        return None
    is_plain = data.layout == "plain"
    metadata = Metadata() if is_plain else read_metadata(source, data.label)
    notes = metadata.notes
    if is_plain:
        split, paths = None, directories.get_directory_parts(images)
    else:
        images = directories.drop_masks(celeba.keep_aligned_images(images, notes), notes)
        directory_splits, paths = directories.separate_splits(images)
        splits = _assign_splits(images, directory_splits, metadata)
        split = choose_split(splits, data.split)
        if split.excluded:
            images = [x for x, name in zip(images, splits, strict=True) if name in split.selected]
            paths = {image.directory: paths[image.directory] for image in images}

    items, owners = _expand_stacks(images, notes)
    raw = RawDataset(items, split=split, notes=notes)
    if any(image in metadata.labels for image in images):
        values = [metadata.labels.get(image) for image in owners]
        raw.labels = parse_labels(values, metadata.origin, notes)
    elif data.label != "none":
        classes = {} if is_plain else directories.find_classes(images, paths, notes)
        # A single directory is a wrapper, unless it is requested as a class.
        if is_plain or (not classes and data.classes != "all"):
            classes = directories.find_plain_classes(paths)
        raw.labels = _number_classes(owners, classes) if classes else None
    raw.supported_keys = ("label",) if metadata.origin else ()

    if table := celeba.find_attribute_table(source):
        metadata.used_files.add(table)
        raw.attributes = celeba.read_attributes(table, owners) if data.attributes else {}
    raw.ignored = Counter(
        file.suffix
        for file in source.files
        if file.suffix not in IMAGE_SUFFIXES and file not in metadata.used_files
    )
    return raw


def _assign_splits(
    images: Sequence[File], directory_splits: Mapping[str, str], metadata: Metadata
) -> list[str]:
    """One split for each image, or none at all."""
    if directory_splits:
        return [directory_splits[image.directory] for image in images]
    if any(map(get_role, set(metadata.splits.values()))):
        return [metadata.splits.get(image, directories.LOOSE_SPLIT) for image in images]
    return []


def _expand_stacks(images: list[File], notes: list[str]) -> tuple[list[File], list[File]]:
    """One item for each image or page of a TIFF stack, and the file that holds each item."""
    if not (pages := tiff.list_pages(images)):
        return images, images
    page_count = sum(map(len, pages.values()))
    notes.append(f"read {page_count:,} pages of {format_count(len(pages), 'TIFF stack')} as images")
    pairs = [(item, image) for image in images for item in pages.get(image, [image])]
    return [item for item, _ in pairs], [image for _, image in pairs]


def _number_classes(images: Sequence[File], classes: Mapping[str, str]) -> Labels:
    numbers = {name: number for number, name in enumerate(sorted(set(classes.values())))}
    return Labels(
        np.array([numbers[classes[image.directory]] for image in images]),
        {number: escape_name(name) for name, number in numbers.items()},
    )
