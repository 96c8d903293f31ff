"""The files of a data source as one sorted list, without hidden files and ganntk's own output."""

import itertools
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ganntk.config.paths import NOT_DATA, OUTPUT_MARKER
from ganntk.data.archives import TarReader, is_tar, list_zip
from ganntk.data.files import IMAGE_SUFFIXES, File, wrap_path
from ganntk.data.limits import check_count
from ganntk.data.text import format_names

SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
RUN_FILES = {"config.toml", "metrics.jsonl"}

# From a directory's name, to its entries by base name: a file, or None for a sub-directory.
type DirectoryLister = Callable[[str], dict[str, File | None]]


@dataclass
class Source:
    path: Path
    files: list[File]
    notes: list[str] = field(default_factory=list)
    is_single_file: bool = False

    @cached_property
    def image_files(self) -> list[File]:
        return [file for file in self.files if file.suffix in IMAGE_SUFFIXES]

    @cached_property
    def _files_by_name(self) -> dict[str, File]:
        return {file.name: file for file in self.files}

    def find_file(self, directory: str, name: str) -> File | None:
        """A listed file. A source that is one file finds its companions on disk beside it."""
        name = posixpath.normpath(posixpath.join(directory, name))
        if (self.is_single_file or os.path.isabs(name)) and os.path.isfile(
            path := self.path.parent / name
        ):
            return wrap_path(path, name)
        return self._files_by_name.get(name)


def list_source(path: Path, stack: ExitStack) -> Iterator[Source]:
    """Listings to try in turn. Each next one includes one more level of ganntk's own output.

    Archives stay open until `stack` closes.
    """
    tars = TarReader(stack)
    members = None
    if not path.is_dir():
        if path.suffix.lower() == ".zip":
            members = _collect_files(list_zip(path, stack), path)
        elif is_tar(path.name):
            members = _collect_files(tars.list_members(wrap_path(path, path.name)), path)
        else:
            yield Source(path, [wrap_path(path, path.name)], is_single_file=True)
            return
    for output_depth in itertools.count():
        walker = _Walker(output_depth)
        lister = _build_disk_lister(path) if members is None else _build_archive_lister(members)
        source = Source(path, _sort_files(_collect_files(walker.walk_files(lister), path)))
        if members is None and (shards := _find_shards(source)):
            source = _expand_shards(source, shards, tars, walker)
        source.notes += walker.build_notes()
        yield source
        if not walker.output_directories:
            return


@dataclass
class _Walker:
    output_depth: int  # how many nested output directories to enter
    output_directories: list[str] = field(default_factory=list)
    listed_entries: list[str] = field(default_factory=list)

    def walk_files(
        self, list_directory: DirectoryLister, prefix: str = "", depth: int = 0
    ) -> Iterator[File]:
        entries = list_directory(prefix)
        if prefix and _is_output_directory(entries.keys()):
            if depth == self.output_depth:
                self.output_directories.append(prefix)
                return
            depth += 1
        listing = entries.get(NOT_DATA)
        lines = listing.read_text().split("\n") if listing else []
        excluded = {line.rstrip("\r/") for line in lines}
        for name, file in entries.items():
            if name.startswith(".") or name.lower() in SYSTEM_NAMES:
                continue
            if name in excluded:
                self.listed_entries.append(prefix + name)
            elif file is None:
                yield from self.walk_files(list_directory, f"{prefix}{name}/", depth)
            else:
                yield file

    def build_notes(self) -> list[str]:
        names = sorted(self.output_directories + self.listed_entries)
        return [f"ignored ganntk's own output: {format_names(names)}"] if names else []


def _is_output_directory(names: Collection[str]) -> bool:
    return OUTPUT_MARKER in names or all(name in names for name in RUN_FILES)


def _build_disk_lister(root: Path) -> DirectoryLister:
    """Follows symbolic links, to each directory once and never to a parent."""
    visited: set[Path] = set()

    def list_directory(prefix: str) -> dict[str, File | None]:
        resolved = (root / prefix).resolve()
        if resolved in visited:
            return {}
        visited.add(resolved)
        entries: dict[str, File | None] = {}
        with os.scandir(root / prefix) as listing:
            for entry in sorted(listing, key=lambda entry: (entry.is_symlink(), entry.name)):
                if entry.is_file(follow_symlinks=False) or os.path.isfile(entry):
                    entries[entry.name] = wrap_path(entry.path, prefix + entry.name)
                elif os.path.isdir(entry) and not resolved.is_relative_to(Path(entry).resolve()):
                    entries[entry.name] = None
        return entries

    return list_directory


def _build_archive_lister(members: Iterable[File]) -> DirectoryLister:
    tree: defaultdict[str, dict[str, File | None]] = defaultdict(dict)
    for member in members:
        prefix = member.name.removesuffix(member.base_name)
        if prefix not in tree:
            parent = ""
            for part in prefix.split("/")[:-1]:
                tree[parent][part] = None
                parent += f"{part}/"
        tree[prefix][member.base_name] = member
    return tree.__getitem__


def _find_shards(source: Source) -> list[File]:
    """The tars that hold a directory's images. A backup beside image files is not a shard."""
    tars = [
        file for file in source.files if file.suffix not in IMAGE_SUFFIXES and is_tar(file.name)
    ]
    numbered = [file for file in tars if file.base_name.partition(".tar")[0][-1].isdigit()]
    if source.image_files:
        return numbered if len(numbered) > len(source.image_files) else []
    unpacked = (".parquet", "-ubyte", "-ubyte.gz", ".bin", "data_batch_1", "/train")
    return [] if any(file.name.endswith(unpacked) for file in source.files) else tars


def _expand_shards(source: Source, shards: list[File], tars: TarReader, walker: _Walker) -> Source:
    """Each shard becomes a directory with the shard's name."""
    members = itertools.chain(*(tars.list_members(shard, f"{shard.name}/") for shard in shards))
    lister = _build_archive_lister(_collect_files(members, source.path))
    replaced = {*shards, *source.image_files}
    others = [file for file in source.files if file not in replaced]
    loose = format_names(file.name for file in source.image_files)
    notes = [f"ignored images beside the tar shards: {loose}"] if loose else []
    return Source(source.path, _sort_files([*others, *walker.walk_files(lister)]), notes)


def _collect_files(files: Iterable[File], path: Path) -> list[File]:
    collected = []
    for file in files:
        collected.append(file)
        check_count(len(collected), str(path))
    return collected


def _sort_files(files: list[File]) -> list[File]:
    # macOS stores accents decomposed, which would otherwise change the order.
    return sorted(files, key=lambda file: unicodedata.normalize("NFC", file.name))
