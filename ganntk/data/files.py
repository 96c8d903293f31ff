"""A file in a directory, an archive or a table, and reading many of them in parallel."""

import functools
import lzma
import os
import tarfile
import threading
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ganntk.data.limits import check_image_bytes, check_table_size
from ganntk.errors import InputError

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"),
}
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
# What the archive, array and table readers raise on a damaged or encrypted file.
READ_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)
MAX_THREADS = 8
MAX_FILES_PER_TASK = 64  # a task for each small file would cost more than decoding it


@dataclass(slots=True, eq=False)
class File:
    name: str  # relative to the source, with "/" between directories
    size: int
    open: Callable[[], IO[bytes]]
    read_order: int = 0  # positive in an archive, where ascending order never seeks backwards
    page_offset: int | None = None  # of one page of a multi-page TIFF
    directory: str = field(init=False)
    base_name: str = field(init=False)
    suffix: str = field(init=False)  # in lower case

    def __post_init__(self) -> None:
        self.directory, _, self.base_name = self.name.rpartition("/")
        stem, dot, extension = self.base_name.rpartition(".")
        self.suffix = dot + extension.lower() if stem else ""

    @property
    def stem(self) -> str:
        """`name` without the suffix."""
        return self.name[: len(self.name) - len(self.suffix)]

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def read_text(self) -> str:
        """UTF-8. Other bytes are escaped as they are in paths, so such file names still match."""
        check_table_size(self.size, self.name)
        return check_text(self.read_bytes().decode("utf-8-sig", "surrogateescape"), self.name)


def check_text(text: str, name: str) -> str:
    if "\0" in text:
        raise InputError(f"{name} is not UTF-8 text", "save it again as UTF-8")
    return text


def wrap_path(path: str | Path, name: str) -> File:
    return File(name, os.stat(path).st_size, functools.partial(_open_binary, path))


def _open_binary(path: str | Path) -> IO[bytes]:
    return open(path, "rb")


def map_files[T](
    files: Sequence[File], process: Callable[[bytes, File], T]
) -> Iterator[tuple[int, T | Exception]]:
    """The index of each file with `process(content, file)`, or with the exception it raised.

    One thread reads at a time, in archive order, so a compressed tar is decompressed once.
    """
    queue = iter(sorted(range(len(files)), key=lambda index: files[index].read_order))
    read_lock = threading.Lock()

    def process_next() -> tuple[int, T | Exception]:
        try:
            with read_lock:
                index = next(queue)
                check_image_bytes(files[index].size)
                content = files[index].read_bytes()
            return index, process(content, files[index])
        except MemoryError:
            raise
        except Exception as error:  # on damaged input, decoders raise exceptions of every type
            return index, error.with_traceback(None)

    thread_count = min(os.cpu_count() or 1, MAX_THREADS)
    step = max(1, min(MAX_FILES_PER_TASK, len(files) // (8 * thread_count)))
    counts = [min(step, len(files) - start) for start in range(0, len(files), step)]
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(thread_count) as pool:
        for results in pool.map(lambda count: [process_next() for _ in range(count)], counts):
            yield from results
