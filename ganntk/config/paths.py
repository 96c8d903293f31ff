"""Locations and marker files that the readers and the writers of directories share."""

import os
from pathlib import Path

import platformdirs

# Lists the entries beside it that ganntk wrote and that are not training data, such as a grid.
NOT_DATA = ".not-data"
# Marks a directory that ganntk created. Inside a data source, such a directory is skipped.
OUTPUT_MARKER = ".ganntk-output"


def get_cache_directory() -> Path:
    directory = os.environ.get("GANNTK_CACHE") or platformdirs.user_cache_dir("ganntk")
    return Path(directory).expanduser()
