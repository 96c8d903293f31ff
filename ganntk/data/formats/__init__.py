"""One reader in each module. A reader returns None if the source is not in its format."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from ganntk.config.data import DataSettings
from ganntk.data.files import READ_ERRORS
from ganntk.data.formats.arrays import read_array_file
from ganntk.data.formats.cifar import read_cifar
from ganntk.data.formats.idx import read_idx
from ganntk.data.formats.image_files import read_image_files
from ganntk.data.formats.parquet import read_parquet
from ganntk.data.formats.pixel_csv import read_pixel_csv
from ganntk.data.raw import RawDataset
from ganntk.data.source import Source, list_source
from ganntk.data.text import escape_name, format_count, format_suffix_counts
from ganntk.errors import InputError

__all__ = ["read_path", "read_source"]

# Binary data-set files come before image files, which may be only previews beside them.
READERS = (read_array_file, read_idx, read_cifar, read_parquet, read_image_files, read_pixel_csv)
FORMATS = (
    "JPEG, PNG, WebP, BMP, TIFF, GIF, AVIF, HEIC or PPM images in a directory, zip or tar; "
    ".npy, .npz, idx, CIFAR batches, parquet and CSV rows of pixels"
)


def read_path(path: Path, data: DataSettings, stack: ExitStack) -> RawDataset:
    """Archives stay open until `stack` closes."""
    try:
        for source in list_source(path, stack):
            if (raw := read_source(source, data)) is not None:
                return raw
    except InputError:
        raise
    except READ_ERRORS as error:
        raise InputError(escape_name(f"cannot read {path}: {error}")) from error
    raise _build_no_images_error(source)


def read_source(source: Source, data: DataSettings) -> RawDataset | None:
    for read_format in READERS:
        if (raw := read_format(source, data)) is not None:
            if not len(raw.items):
                raise InputError(escape_name(f"found no images in {source.path}: it has no rows"))
            if read_format in (read_idx, read_cifar):
                raw.ignored.update(file.suffix for file in source.image_files)
            raw.notes[:0] = source.notes
            return raw
    return None


def _build_no_images_error(source: Source) -> InputError:
    message = escape_name(f"found no images in {source.path}")
    if not source.files:
        return InputError(f"{message}: it is empty")
    suffixes = format_suffix_counts(Counter(file.suffix for file in source.files))
    containers = [x.name for x in source.files if x.suffix in (".npy", ".npz", ".zip", ".tar")]
    return InputError(
        f"{message} ({format_count(len(source.files), 'file')}: {suffixes})",
        escape_name(f"set data.source to the file itself, such as {source.path / containers[0]}")
        if containers and source.path.is_dir()
        else f"convert them to JPEG or PNG. The supported formats are {FORMATS}",
    )
