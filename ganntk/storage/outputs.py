"""Output directories: numbered, marked as not training data, and never someone else's files."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ganntk.config.paths import NOT_DATA, OUTPUT_MARKER
from ganntk.errors import InputError, format_argument
from ganntk.storage.atomic import append_atomic

OUTPUTS = Path("outputs")
CONFIG = "config.toml"


def create_numbered_directory(parent: Path, name: str) -> Path:
    """Create the next `parent/NNN-name`. Creating it is what reserves it."""
    parent.mkdir(parents=True, exist_ok=True)
    taken = [int(m[0]) for path in parent.iterdir() if (m := re.match(r"\d{3,}(?=-)", path.name))]
    name = re.sub(r"[^\w.]+", "-", name).strip("-.")[:60] or "run"
    for number in itertools.count(max(taken, default=0) + 1):
        try:
            (directory := parent / f"{number:03d}-{name}").mkdir()
        except FileExistsError:
            continue
        break
    return create_output_directory(directory)


def create_output_directory(directory: Path) -> Path:
    """Create `directory` if needed. If it is empty, mark it, so that data sources skip it."""
    directory.mkdir(parents=True, exist_ok=True)
    if not any(directory.iterdir()):
        (directory / OUTPUT_MARKER).touch()
    return directory


def parse_path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def parse_output_directory(out: str | Path | None) -> Path | None:
    """The `out` argument as a path, refused if it is a file."""
    directory = parse_path(out)
    if directory and directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is not a directory", "choose another `out`")
    return directory


def check_empty(directory: Path) -> None:
    """Refuse `directory` unless it is absent or empty."""
    if (directory / CONFIG).exists():
        raise InputError(
            f"{directory} already holds a run",
            f"choose another `out`, or continue it with {format_argument('resume', directory)}",
        )
    # A run that was killed at its start leaves only hidden files.
    if any(directory.glob("[!.]*")):
        raise InputError(f"{directory} exists and is not empty", "choose another `out`")


def list_outputs(directory: Path) -> list[str]:
    """The entries of `directory` that `register_outputs` has recorded."""
    listing = directory / NOT_DATA
    return os.fsdecode(listing.read_bytes()).splitlines() if listing.is_file() else []


def register_outputs(directory: Path, names: Iterable[str]) -> None:
    """Record that ganntk wrote these entries of `directory`, and that they are not data."""
    known = list_outputs(directory)
    if lines := "".join(f"{name}\n" for name in names if name not in known):
        append_atomic(directory / NOT_DATA, os.fsencode(lines))


def check_replaceable(directory: Path, names: Iterable[str], run: Path | None) -> None:
    """Refuse to write `names` into a run other than `run`, or over files that are not ours."""
    if run is not None and directory.exists() and directory.samefile(run):
        return
    if (directory / CONFIG).exists() and (directory / "metrics.jsonl").exists():
        raise InputError(f"{directory} holds another run", "choose another `out`")
    ours = list_outputs(directory)
    for name in names:
        if name not in ours and os.path.lexists(directory / name):
            raise InputError(
                f"{directory / name} exists, and ganntk has no record of writing it",
                "move it, or choose another `out`",
            )
