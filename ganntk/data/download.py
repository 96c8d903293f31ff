"""Download a file once, with a checksum, retries and resumption."""

import hashlib
import re
import time
from http import HTTPStatus
from pathlib import Path

from ganntk.progress import Progress

RETRIES = 3
RETRY_DELAY_SECONDS = 1  # multiplied by the number of failures
TIMEOUT_SECONDS = 30
CHUNK_BYTES = 2**16


class DownloadError(Exception):
    """Every attempt failed. The message is the last attempt's cause."""


def download_file(
    url: str, target: Path, sha256: str, progress: Progress, timeout: float = TIMEOUT_SECONDS
) -> None:
    """Make `target` a file with this checksum. An interrupted download stays in `target.part`."""
    if has_checksum(target, sha256):
        return
    import requests
    from filelock import FileLock

    partial = target.with_name(f"{target.name}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        failure_count = largest_size = 0
        while not has_checksum(target, sha256):  # another process may have held the lock
            try:
                _fetch_remainder(url, partial, progress, timeout)
                if not has_checksum(partial, sha256):
                    partial.unlink()
                    raise DownloadError(f"the SHA256 checksum of {target.name} is not {sha256}")
                partial.replace(target)
            except (requests.RequestException, DownloadError) as error:
                # An attempt that extends the file is not counted, so a slow link still finishes.
                size = _get_size(partial)
                failure_count += size <= largest_size
                largest_size = max(size, largest_size)
                is_invalid_url = isinstance(error, ValueError)
                if failure_count > RETRIES or is_invalid_url:
                    raise DownloadError(str(error)) from error
                time.sleep(RETRY_DELAY_SECONDS * failure_count)


def _fetch_remainder(url: str, partial: Path, progress: Progress, timeout: float) -> None:
    import requests

    start = _get_size(partial)
    # Byte ranges refer to the encoded body, so the server must not compress it.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=timeout) as response:
        if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # the file is complete or too long, and its checksum tells which
        response.raise_for_status()
        # A server that ignores Range sends the whole file, without Content-Range.
        sent_range = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        start = min(start, int(sent_range[1])) if sent_range else 0
        total = start + int(response.headers.get("Content-Length", 0))
        label = f"downloading {partial.stem}"
        with partial.open("ab") as file, progress.task(label, total, "B", start) as update:
            file.truncate(start)
            for chunk in response.iter_content(CHUNK_BYTES):
                start += file.write(chunk)
                update(start, "")


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def has_checksum(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256
