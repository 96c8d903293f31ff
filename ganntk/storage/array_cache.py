"""Arrays that are computed from images, kept between commands. A failure only costs time."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence

import numpy as np

import ganntk
from ganntk.config.paths import get_cache_directory
from ganntk.errors import InputError
from ganntk.storage.checkpoint import Checkpoint, Fingerprint, read_checkpoint, write_checkpoint

MAX_BYTES = 2**30

type Arrays = dict[str, np.ndarray]


def load_or_compute(
    name: str, inputs: Sequence[np.ndarray], compute: Callable[[], Arrays]
) -> Arrays:
    """`compute()`, which depends only on `name` and `inputs`. Eviction is by last use."""
    digest = hashlib.sha256(f"{ganntk.__version__} {name}".encode())
    for array in inputs:
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    path = get_cache_directory() / "arrays" / f"{digest.hexdigest()}.safetensors"
    with contextlib.suppress(OSError, InputError):  # absent or damaged
        arrays = read_checkpoint(path).arrays
        path.touch()
        return arrays
    arrays = compute()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_checkpoint(path, Checkpoint(arrays, 0.0, Fingerprint(digest.hexdigest())))
        total_bytes = 0
        for entry in sorted(path.parent.glob("*.safetensors"), key=lambda x: -x.stat().st_mtime_ns):
            if (total_bytes := total_bytes + entry.stat().st_size) > MAX_BYTES:
                entry.unlink()
    return arrays
