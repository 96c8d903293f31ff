"""Named arrays and metadata in one safetensors file, with a format version and a checksum."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ganntk.errors import InputError, format_argument
from ganntk.storage.atomic import write_atomic
from ganntk.storage.migrations import migrate_version_1

FORMAT_VERSION = 2


class Fingerprint(NamedTuple):
    """SHA-256 digests of a run's training data."""

    pixels: str
    labels: str | None = None  # None if the data has no classes, and in format version 1


@dataclass(frozen=True)
class Checkpoint:
    arrays: dict[str, np.ndarray]
    seconds: float  # spent on the run so far
    fingerprint: Fingerprint
    metadata: dict[str, Any] = field(default_factory=dict)  # anything that JSON can hold


def _compute_checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    arrays = {name: np.array(array, order="C") for name, array in checkpoint.arrays.items()}
    header = {
        "format_version": str(FORMAT_VERSION),
        "seconds": repr(checkpoint.seconds),
        "fingerprint": json.dumps(checkpoint.fingerprint._asdict()),
        "metadata": json.dumps(checkpoint.metadata),
        "checksum": _compute_checksum(arrays),
    }
    write_atomic(path, safetensors.numpy.save(arrays, header))


def read_checkpoint(path: Path) -> Checkpoint:
    # safetensors opens only UTF-8 paths, and gives no metadata when it loads from bytes.
    content = path.read_bytes()
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        if (version := int(header["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}; this release reads up to {FORMAT_VERSION}",
                "upgrade ganntk",
            )
        arrays = safetensors.numpy.load(content)
        if _compute_checksum(arrays) != header["checksum"]:
            raise ValueError("its checksum does not match")
        if version == 1:
            arrays, header = migrate_version_1(arrays, header)
        fingerprint = Fingerprint(**json.loads(header["fingerprint"]))
        metadata = json.loads(header["metadata"])
        return Checkpoint(arrays, float(header["seconds"]), fingerprint, metadata)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged: {error}",
            "restore it from a backup, or repeat the run with "
            + format_argument("config", path.with_name("config.toml")),
        ) from error
