"""The idx files of MNIST and its relatives, gzipped or not."""

import gzip
import math
import re
import struct

import numpy as np

from ganntk.config.data import DataSettings
from ganntk.data.files import File
from ganntk.data.formats.emnist import concatenate_upright
from ganntk.data.limits import check_count, check_unpacked_size
from ganntk.data.raw import ArrayPart, RawDataset
from ganntk.data.source import Source
from ganntk.data.splits import get_role, parse_split_name, select_files
from ganntk.errors import InputError

IMAGES_SUFFIX = re.compile(r"(idx3-ubyte|\.idx3?)(\.gz)?$")


def read_idx(source: Source, data: DataSettings) -> RawDataset | None:
    # torchvision keeps each file both gzipped and unpacked. Kaggle repeats it in a directory.
    distinct: dict[str, File] = {}
    for file in source.files:
        if "idx" in file.base_name and IMAGES_SUFFIX.search(file.base_name):
            distinct.setdefault(_get_canonical_name(file), file)
    if not distinct:
        return None
    subsets = [_get_subset(name) for name in distinct]
    files, split = select_files(list(distinct.values()), subsets, data)
    parts = []
    for file in files:
        images, label_file = _read_array(file, 3), _find_label_file(file, source)
        labels = _read_array(label_file, 1) if label_file else None
        parts.append(ArrayPart(images[..., None], labels, (label_file or file).name))
    raw = concatenate_upright(parts, files, source, data)
    raw.split, raw.supported_keys = split, ("subset",)
    return raw


def _get_canonical_name(file: File) -> str:
    *directories, base_name = file.name.removesuffix(".gz").replace(".idx", "-idx").split("/")
    return "/".join([*(name for name in directories if name != base_name), base_name])


def _get_subset(canonical_name: str) -> str:
    """`raw/emnist-letters-train-images-idx3-ubyte` gives `raw/emnist-letters`."""
    parts = re.sub(r"(images)?-idx3?(-ubyte)?$", "", canonical_name).split("/")
    names = (parse_split_name(x)[1].replace("_", "-") if get_role(x) else x for x in parts)
    return "/".join(filter(None, names)) or "."


def _find_label_file(images: File, source: Source) -> File | None:
    canonical_name = _get_canonical_name(images)
    name = canonical_name.replace("images-idx3", "labels-idx1")
    if name == canonical_name:
        return None
    directory, _, base_name = name.rpartition("/")
    spellings = (base_name, base_name.replace("-idx1", ".idx1"))
    candidates = (
        source.find_file(directory, f"{parent}{spelling}{suffix}")
        for parent in ("", *(f"{spelling}/" for spelling in spellings))
        for spelling in spellings
        for suffix in ("", ".gz")
    )
    return next(filter(None, candidates), None)


def _read_array(file: File, dimensions: int) -> np.ndarray:
    with file.open() as stored, gzip.open(stored) if file.suffix == ".gz" else stored as stream:
        header = stream.read(4 + 4 * dimensions)
        if header[:4] != bytes([0, 0, 8, dimensions]) or len(header) < 4 + 4 * dimensions:
            raise InputError(f"{file.name} is not an idx file of bytes in {dimensions} dimensions")
        shape = struct.unpack(f">{dimensions}I", header[4:])
        if 0 in shape:
            raise InputError(f"{file.name} is empty: its header has shape {shape}")
        check_unpacked_size(math.prod(shape), file.name)
        check_count(shape[0], file.name)
        values = np.frombuffer(stream.read(math.prod(shape)), np.uint8)
    if len(values) < math.prod(shape):
        raise InputError(f"{file.name} is truncated: its header has shape {shape}")
    return values.reshape(shape)
