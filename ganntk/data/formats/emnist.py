"""EMNIST, whose idx and CSV files store every image transposed."""

import re
from collections.abc import Sequence

from ganntk.config.data import DataSettings
from ganntk.data.files import File
from ganntk.data.raw import ArrayPart, RawDataset, concatenate_parts
from ganntk.data.source import Source


def concatenate_upright(
    parts: Sequence[ArrayPart], files: Sequence[File], source: Source, data: DataSettings
) -> RawDataset:
    """Concatenate one part for each file, with EMNIST's transposed and its classes named."""
    prefixes = [_get_prefix(file) if data.layout == "infer" else None for file in files]
    for part, prefix in zip(parts, prefixes, strict=True):
        if prefix:
            part.images = part.images.swapaxes(1, 2)
    mapping = None
    if len(set(prefixes)) == 1 and prefixes[0]:
        mapping = source.find_file(files[0].directory, f"{prefixes[0]}-mapping.txt")
    raw = concatenate_parts(parts, _read_class_names(mapping) if mapping else ())
    if any(prefixes):
        raw.notes.append("transposed EMNIST's images, which are stored column by column")
    return raw


def _get_prefix(file: File) -> str | None:
    match = re.match(r"emnist([-_][a-z]+)?", file.base_name, re.IGNORECASE)
    return match[0] if match else None


def _read_class_names(mapping: File) -> list[str]:
    """A line has a class number and its character's code. Letters has a second, lower-case code."""
    pairs = re.findall(r"^\s*(\d{1,3})\s+(\d{1,3})\b", mapping.read_text(), re.MULTILINE)
    names = {int(number): chr(int(code)) for number, code in pairs}
    return [names.get(number, str(number)) for number in range(max(names, default=-1) + 1)]
