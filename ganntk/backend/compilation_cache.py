"""JAX's persistent compilation cache, in ganntk's cache directory."""

import contextlib
import glob
import os
import re
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any

import jax

from ganntk.config.paths import get_cache_directory

# Each option: JAX's default, and ours. With a limit, JAX evicts the least recently used entries.
CACHE_OPTIONS: dict[str, tuple[float, float]] = {
    "jax_compilation_cache_max_size": (-1, 2**30),
    "jax_persistent_cache_min_compile_time_secs": (1.0, 0.05),
}
UNREADABLE_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '(.+?)':")


def _get_directory() -> Path:
    return get_cache_directory() / "compiled"


def enable_compilation_cache() -> None:
    """Set the cache options that the user has not set. A cache of the user's is left alone."""
    if jax.config.jax_compilation_cache_dir is not None:
        return
    jax.config.update("jax_compilation_cache_dir", str(_get_directory()))
    for name, (jax_default, value) in CACHE_OPTIONS.items():
        if name.upper() not in os.environ and getattr(jax.config, name) == jax_default:
            jax.config.update(name, value)


@contextlib.contextmanager
def replace_damaged_entries() -> Generator[None]:
    """Delete an entry of our cache that JAX cannot read, so that it stores the recompiled program.

    JAX only warns of such an entry, names its module but not its file, and never overwrites it.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        match = UNREADABLE_ENTRY.match(str(message))
        if match and jax.config.jax_compilation_cache_dir == str(_get_directory()):
            for path in _get_directory().glob(f"{glob.escape(match[1])}-*"):
                path.unlink(missing_ok=True)
        else:
            show_warning(message, *arguments, **keywords)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", UNREADABLE_ENTRY.pattern)
        warnings.showwarning = handle_warning
        yield
