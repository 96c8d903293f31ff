"""Writes that leave a complete file or none, and writes that replace no other file."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any


def write_atomic(path: Path, data: bytes) -> None:
    partial_path = path.with_name(f".{path.name}.partial")
    try:
        with partial_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=2).encode() + b"\n")


def iterate_alternatives(path: Path) -> Iterator[Path]:
    """`path`, then NAME-2, NAME-3 and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def write_new(candidates: Iterable[Path], data: bytes) -> Path:
    """Write to the first of `candidates` that does not exist. A failed write leaves no file."""
    for path in candidates:
        try:
            file = path.open("xb")
        except FileExistsError:
            continue
        try:
            with file:
                file.write(data)
        except BaseException:
            path.unlink()
            raise
        return path
    raise FileExistsError("every candidate path exists")


def append_atomic(path: Path, data: bytes) -> None:
    """Append all of `data` or, if the write fails, none of it."""
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(data)
    except BaseException:
        if size:
            os.truncate(path, size)
        else:
            path.unlink(missing_ok=True)
        raise


def rename_aside(path: Path, name: str) -> Path:
    """Rename `path` to `name` in its directory, or to the first free alternative."""
    target = next(x for x in iterate_alternatives(path.with_name(name)) if not os.path.lexists(x))
    return path.rename(target)
