"""NumPy arrays: in memory, in a memory-mapped .npy file, or in an .npz archive."""

import math
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ganntk.config.data import DataSettings
from ganntk.data.formats.shapes import convert_to_channels_last
from ganntk.data.labels import find_label_column
from ganntk.data.limits import check_unpacked_size
from ganntk.data.raw import ArrayPart, RawDataset, concatenate_parts
from ganntk.data.source import Source
from ganntk.data.splits import TRAIN, choose_split, get_role, parse_split_name
from ganntk.data.text import escape_name, format_names
from ganntk.errors import InputError

# The names of arrays, best first, once a split's name is removed from them.
IMAGE_KEYS = ("images", "x", "data", "image", "imgs", "img")
LABEL_KEYS = ("labels", "y", "targets", "label", "target", "arr_1")


def read_in_memory(images: Any, labels: Any) -> RawDataset:
    notes: list[str] = []
    stack = convert_to_channels_last(_convert_to_numpy(images, "data"), "data", notes)
    if labels is not None and not isinstance(labels, list | tuple):
        labels = _check_label_axis(_convert_to_numpy(labels, "labels"), "labels")
    raw = concatenate_parts([ArrayPart(stack, labels, "labels")])
    raw.notes += notes
    return raw


def read_array_file(source: Source, data: DataSettings) -> RawDataset | None:
    path = source.path
    if not source.is_single_file or path.suffix.lower() not in (".npy", ".npz"):
        return None
    # An .npy file may contain a zip signature by chance, so the start of the file decides.
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
    if is_archive:
        with zipfile.ZipFile(path) as archive:
            return _read_npz(_Npz(archive, path), data)
    notes: list[str] = []
    array = np.lib.format.open_memmap(path, "r")
    return RawDataset(convert_to_channels_last(array, escape_name(str(path)), notes), notes=notes)


def _convert_to_numpy(values: Any, parameter_name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{parameter_name} cannot be converted to one array: {error}") from error
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _check_label_axis(labels: np.ndarray, name: str) -> np.ndarray:
    if not labels.ndim:
        raise InputError(f"{name} is a single value, but must have one for each image")
    return labels


class _Npz:
    """An .npz archive whose array headers are checked before any memory is allocated."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive = archive
        self.name = escape_name(str(path))
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dtypes: dict[str, np.dtype] = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
                    shape, _, dtype = (
                        np.lib.format.read_array_header_1_0(stream)
                        if is_version_1
                        else np.lib.format.read_array_header_2_0(stream)
                    )
                self.shapes[member[:-4]], self.dtypes[member[:-4]] = shape, dtype

    def describe_array(self, key: str) -> str:
        return f"{self.name}: `{key}`"

    def read_array(self, key: str) -> np.ndarray:
        byte_count = math.prod(self.shapes[key]) * self.dtypes[key].itemsize
        check_unpacked_size(byte_count, self.describe_array(key))
        if byte_count > self._archive.getinfo(f"{key}.npy").file_size:
            raise InputError(
                f"{self.describe_array(key)} is truncated: its header has shape {self.shapes[key]}"
            )
        with self._archive.open(f"{key}.npy") as stream:
            return np.lib.format.read_array(stream)

    def read_optional(self, key: str | None, notes: list[str]) -> np.ndarray | None:
        """Loading an array of objects could run code, so it gives None and a note."""
        if key is None or key not in self.shapes:
            return None
        if self.dtypes[key].hasobject:
            notes.append(f"ignored `{key}`, which holds pickled objects; save numbers or strings")
            return None
        return self.read_array(key)


def _read_npz(npz: _Npz, data: DataSettings) -> RawDataset:
    image_keys = _find_image_keys(npz, data.column)
    has_splits = any(map(get_role, image_keys.values()))
    split = choose_split(image_keys if has_splits else (), data.split)
    label_keys = _find_keys(npz.shapes, LABEL_KEYS)
    notes: list[str] = []
    parts = []
    for role, key in image_keys.items():
        if role in split.excluded:
            continue
        images = convert_to_channels_last(npz.read_array(key), npz.describe_array(key), notes)
        label_key = label_keys.get(role)
        if data.label != "infer":
            label_key = find_label_column(npz.shapes, data.label, npz.name)
        if label_key and role != TRAIN and data.label != "infer":
            label_key = _find_keys(npz.shapes, [parse_split_name(label_key)[1].lower()]).get(role)
        origin = npz.describe_array(label_key or "")
        labels = npz.read_optional(label_key, notes)
        parts.append(
            ArrayPart(images, None if labels is None else _check_label_axis(labels, origin), origin)
        )
    names = npz.read_optional("class_names", notes)
    class_names = [
        name.decode(errors="surrogateescape") if isinstance(name, bytes) else str(name)
        for name in ([] if names is None else names.ravel().tolist())
    ]
    raw = concatenate_parts(parts, class_names)
    raw.split, raw.supported_keys = split, ("column", "label")
    raw.notes += notes
    return raw


def _find_image_keys(npz: _Npz, requested: str) -> dict[str, str]:
    """The key of each split's images, by the split's role."""
    if requested == "infer":
        named = _find_keys(npz.shapes, IMAGE_KEYS)
        if TRAIN in named:
            return named
        candidates = [key for key, shape in npz.shapes.items() if len(shape) >= 3]
        candidates = candidates or [key for key, shape in npz.shapes.items() if len(shape) == 2][:1]
        roles = {get_role(key) or TRAIN: key for key in candidates}
        if named.keys() >= roles.keys() and named:
            return named
        if candidates and len(roles) == len(candidates):
            return roles
    elif requested in npz.shapes:
        return {get_role(requested) or TRAIN: requested}
    raise InputError(
        f"cannot tell which array of {npz.name} holds the images ({format_names(npz.shapes)})",
        f"set data.column to one of them; it is {requested!r}",
    )


def _find_keys(keys: Collection[str], known_names: Collection[str]) -> dict[str, str]:
    """The best key for each role. A key that names no split belongs to the training split."""
    parsed = {key: parse_split_name(key) for key in keys}
    keys_by_role: dict[str, str] = {}
    for has_role in (True, False):
        for name in known_names:
            for key, (role, other_words) in parsed.items():
                if bool(role) == has_role and other_words.lower() == name:
                    keys_by_role.setdefault(role or TRAIN, key)
    return keys_by_role
