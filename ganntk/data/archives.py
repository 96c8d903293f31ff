"""The members of zip and tar archives, which are read without extraction."""

import functools
import io
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from ganntk.data.files import TAR_SUFFIXES, File


def is_tar(name: str) -> bool:
    return name.lower().endswith(TAR_SUFFIXES)


def list_zip(path: Path, stack: ExitStack) -> Iterator[File]:
    archive = stack.enter_context(zipfile.ZipFile(path))
    for member in archive.infolist():
        name = member.filename.replace("\\", "/").removeprefix("./")
        if not name.endswith("/"):
            opener = functools.partial(archive.open, member)
            yield File(name, member.file_size, opener, 1 + member.header_offset)


class TarReader:
    """Keeps one tar open at a time, as a source may have more shards than file descriptors."""

    def __init__(self, stack: ExitStack) -> None:
        self._open_archive = stack.enter_context(ExitStack())
        self._current: tuple[File, tarfile.TarFile] | None = None
        self._member_count = 0

    def list_members(self, tar: File, prefix: str = "") -> Iterator[File]:
        regular: dict[str, tarfile.TarInfo] = {}
        for member in self._open_tar(tar):
            if member.isfile():
                regular[member.name] = member
            target = regular.get(member.linkname if member.islnk() else member.name)
            if target is not None:
                self._member_count += 1
                opener = functools.partial(self._open_member, tar, target)
                name = prefix + member.name.removeprefix("./")
                yield File(name, target.size, opener, self._member_count)

    def _open_tar(self, tar: File) -> tarfile.TarFile:
        if self._current is None or self._current[0] is not tar:
            self._current = None
            self._open_archive.close()
            stream = self._open_archive.enter_context(tar.open())
            self._current = tar, self._open_archive.enter_context(tarfile.open(fileobj=stream))  # noqa: SIM115
        return self._current[1]

    def _open_member(self, tar: File, member: tarfile.TarInfo) -> IO[bytes]:
        return self._open_tar(tar).extractfile(member) or io.BytesIO()
