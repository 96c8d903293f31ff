"""CIFAR-10 and CIFAR-100, in the Python or the binary version."""

import pickle
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ganntk.config.data import DataSettings
from ganntk.data.files import File
from ganntk.data.labels import find_label_column
from ganntk.data.limits import check_unpacked_size
from ganntk.data.raw import ArrayPart, RawDataset, concatenate_parts
from ganntk.data.source import Source
from ganntk.data.splits import TEST, TRAIN, choose_split, choose_subset
from ganntk.errors import InputError

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
IMAGE_BYTES = 3 * 32 * 32
# The label bytes that start a binary record, in order.
LABEL_FIELDS = {"cifar-10": ("label",), "cifar-100": ("coarse_label", "fine_label")}


class _ArrayUnpickler(pickle.Unpickler):
    """Rebuilds plain arrays, and refuses every other callable that a pickle names."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in {
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),  # protocol 5
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("_codecs", "encode"),  # how Python 3 writes bytes in protocol 2
        }:
            raise pickle.UnpicklingError(
                f"it asks to run {module}.{name}, which no CIFAR batch does"
            )
        return super().find_class(module, name)


def read_cifar(source: Source, data: DataSettings) -> RawDataset | None:
    batches = [file for file in source.files if _is_batch(file, source)]
    if not batches:
        return None
    # torchvision unpacks both data sets into one directory. They cannot be concatenated.
    requested = min(map(_get_subset, batches)) if data.subset == "all" else data.subset
    (subset,) = choose_subset([_get_subset(file) for file in batches], requested)
    batches = [file for file in batches if _get_subset(file) == subset]
    split = choose_split([_get_split(file) for file in batches], data.split)
    batches = [file for file in batches if _get_split(file) in split.selected]
    batches = [file for file in batches if file.suffix == batches[0].suffix]
    check_unpacked_size(sum(file.size for file in batches), batches[0].name)

    fields = LABEL_FIELDS[subset]
    field = find_label_column(fields, data.label, subset) or fields[-1]
    in_read_order = sorted(batches, key=lambda file: file.read_order)
    parts = {file: _read_batch(file, fields, field) for file in in_read_order}
    class_names: Sequence[str] = CLASSES
    if subset == "cifar-100":
        class_names = _read_class_names(batches[0], field, source) if data.layout == "infer" else ()
    raw = concatenate_parts([parts[file] for file in batches], class_names)
    raw.split, raw.supported_keys = split, ("subset", "label")
    return raw


def _is_batch(file: File, source: Source) -> bool:
    if file.suffix not in ("", ".bin") or not BATCH_NAME.fullmatch(file.base_name):
        return False
    # Beside image files, CIFAR-100's generic names need evidence: its list of class names.
    return (
        _get_subset(file) == "cifar-10"
        or not source.image_files
        or any(source.find_file(file.directory, x) for x in ("meta", "fine_label_names.txt"))
    )


def _get_subset(file: File) -> str:
    return "cifar-10" if "batch" in file.base_name else "cifar-100"


def _get_split(file: File) -> str:
    return TEST if file.base_name.startswith("test") else TRAIN


def _read_batch(file: File, fields: Sequence[str], field: str) -> ArrayPart:
    if file.suffix == ".bin":
        record_bytes = len(fields) + IMAGE_BYTES
        if file.size % record_bytes or not file.size:
            raise InputError(f"{file.name} is truncated: its records have {record_bytes} bytes")
        records = np.frombuffer(file.read_bytes(), np.uint8).reshape(-1, record_bytes)
        rows, labels = records[:, len(fields) :], records[:, fields.index(field)]
    else:
        batch = _read_pickle(file)
        try:
            labels = np.array(batch[f"{field}s" if f"{field}s" in batch else "labels"], int)
            rows = np.reshape(batch["data"], (len(labels), IMAGE_BYTES))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{file.name} is not a CIFAR batch: {error}") from error
    return ArrayPart(rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels, file.name)


def _read_pickle(file: File) -> dict[str, Any]:
    try:
        with file.open() as stream:
            entries = dict(_ArrayUnpickler(stream, encoding="latin1").load())
    except (pickle.UnpicklingError, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file.name} is not a CIFAR batch: {error}") from error
    return {_decode_name(key): value for key, value in entries.items()}


def _read_class_names(batch: File, field: str, source: Source) -> list[str]:
    if listing := source.find_file(batch.directory, f"{field}_names.txt"):
        return [name for line in listing.read_text().splitlines() if (name := line.strip())]
    if meta := source.find_file(batch.directory, "meta"):
        return [_decode_name(name) for name in _read_pickle(meta).get(f"{field}_names", ())]
    return []


def _decode_name(name: Any) -> str:
    return name.decode("latin1") if isinstance(name, bytes) else str(name)
