"""Parquet files with a column of images, as Hugging Face publishes them."""

import functools
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from ganntk.config.data import DataSettings
from ganntk.data.decode import read_size
from ganntk.data.files import IMAGE_SUFFIXES, File
from ganntk.data.labels import Labels, find_label_column, parse_labels
from ganntk.data.limits import check_count, check_image_bytes, check_unpacked_size
from ganntk.data.raw import RawDataset
from ganntk.data.source import Source
from ganntk.data.splits import get_subset_directory, select_files
from ganntk.data.text import format_names, normalize_key
from ganntk.errors import InputError

IMAGE_COLUMNS = ("image", "img")  # preferred where several columns hold images
PROBE_ROWS = 8  # examined in a column whose type does not say whether it holds images


@dataclass(frozen=True, eq=False)
class _Shard:
    file: File
    schema: Any
    features: Mapping[str, Any]  # Hugging Face's description of each column
    row_counts: Sequence[int]  # of each row group

    def read_column(self, column: str, group: int | None = None) -> Any:
        import pyarrow.parquet as pq

        with self.file.open() as stream:
            table = pq.ParquetFile(stream)
            groups = range(len(self.row_counts)) if group is None else [group]
            return table.read_row_groups(groups, [column])[column]

    def get_feature(self, column: str) -> Mapping[str, Any]:
        feature = self.features.get(column)
        return feature if isinstance(feature, dict) else {}


class _CellReader:
    """Holds one row group at a time, so memory does not grow with the size of the files."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._read_group = functools.lru_cache(1)(_Shard.read_column)

    @functools.cached_property
    def _images_by_base_name(self) -> dict[str, File | None]:
        """None for a name that several files have."""
        images: dict[str, File | None] = {}
        for file in self._source.image_files:
            images[file.base_name] = None if file.base_name in images else file
        return images

    def get_value(self, shard: _Shard, column: str, group: int, row: int) -> bytes | str | None:
        """The encoded image, or its path."""
        value = self._read_group(shard, column, group)[row].as_py()
        return value.get("bytes") or value.get("path") if isinstance(value, dict) else value

    def open_cell(self, shard: _Shard, column: str, group: int, row: int) -> IO[bytes]:
        value = self.get_value(shard, column, group, row)
        if not isinstance(value, str):
            return io.BytesIO(value or b"")
        path = value.replace("\\", "/")
        file = (
            self._source.find_file(shard.file.directory, path)
            or self._source.find_file("", path)
            or self._images_by_base_name.get(path.rpartition("/")[2])
        )
        if file is None or file.suffix not in IMAGE_SUFFIXES:
            raise ValueError(f"it holds the path {value}, and the source has no such image")
        check_image_bytes(file.size)
        return file.open()

    def has_images(self, shard: _Shard, column: str) -> bool:
        for row in range(min(PROBE_ROWS, shard.row_counts[0])):
            try:
                with self.open_cell(shard, column, 0, row) as stream:
                    read_size(stream.read(), None)
            except Exception:  # on other data, decoders raise exceptions of every type
                continue
            return True
        return False


def read_parquet(source: Source, data: DataSettings) -> RawDataset | None:
    shards = [_open_shard(file) for file in source.files if file.suffix == ".parquet"]
    shards = [shard for shard in shards if sum(shard.row_counts)]
    cells = _CellReader(source)
    columns = _find_columns_by_shard(shards, cells, data)
    if not columns:
        if shards and not source.image_files:
            names = format_names(shards[0].schema.names)
            raise InputError(f"{shards[0].file.name} has no column of images (it has {names})")
        return None
    files, split = select_files(list(columns), [get_subset_directory(x) for x in columns], data)
    selected = set(files)
    shards = [shard for shard in shards if shard.file in selected]
    check_count(sum(sum(shard.row_counts) for shard in shards), "data.source")

    items: list[File] = []
    raw = RawDataset(items, split=split, supported_keys=("subset", "column", "label"))
    for shard in shards:
        column = _choose_image_column(columns[shard.file], data.column, shard, raw.notes)
        first = len(items)
        for group, row_count in enumerate(shard.row_counts):
            for row in range(row_count):
                opener = functools.partial(cells.open_cell, shard, column, group, row)
                items.append(File(f"{shard.file.name} row {len(items) - first}", 0, opener))
    raw.labels = _read_labels(shards, data, raw.notes)
    if source.image_files and not isinstance(cells.get_value(shard, column, 0, 0), str):
        raw.ignored.update(file.suffix for file in source.image_files)
    return raw


def _open_shard(file: File) -> _Shard:
    import pyarrow.parquet as pq

    try:
        with file.open() as stream:
            table = pq.ParquetFile(stream)
            schema, metadata = table.schema_arrow, table.metadata
        description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    except ValueError as error:
        raise InputError(f"cannot read {file.name}: {error}") from error
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    check_unpacked_size(max((group.total_byte_size for group in groups), default=0), file.name)
    return _Shard(
        file,
        schema,
        description.get("info", {}).get("features") or {},
        [group.num_rows for group in groups],
    )


def _find_columns_by_shard(
    shards: Sequence[_Shard], cells: _CellReader, data: DataSettings
) -> dict[File, list[str]]:
    """The image columns of the shards that have any. Shards of one schema are examined once."""
    by_schema: dict[str, list[str]] = {}
    for shard in shards:
        if str(shard.schema) not in by_schema:
            by_schema[str(shard.schema)] = _find_image_columns(shard, cells, data)
    return {shard.file: names for shard in shards if (names := by_schema[str(shard.schema)])}


def _find_image_columns(shard: _Shard, cells: _CellReader, data: DataSettings) -> list[str]:
    import pyarrow as pa

    names = shard.schema.names
    if declared := [name for name in names if shard.get_feature(name).get("_type") == "Image"]:
        return declared
    encoded, paths = [], []
    for column in shard.schema:
        if pa.types.is_struct(column.type):
            encoded += [column.name] if {"bytes", "path"} & {x.name for x in column.type} else []
        elif column.type in (pa.binary(), pa.large_binary(), pa.binary_view()):
            encoded.append(column.name)
        elif column.type in (pa.string(), pa.large_string()) and data.layout == "infer":
            paths.append(column.name)
    columns = [
        x for x in encoded if normalize_key(x) in IMAGE_COLUMNS or cells.has_images(shard, x)
    ]
    return columns or [name for name in paths if cells.has_images(shard, name)]


def _choose_image_column(
    columns: Sequence[str], requested: str, shard: _Shard, notes: list[str]
) -> str:
    if requested in columns:
        return requested
    preferred = [name for key in IMAGE_COLUMNS for name in columns if normalize_key(name) == key]
    if requested != "infer" or not (preferred or len(columns) == 1):
        raise InputError(
            f"data.column is {requested!r}, but {shard.file.name} has images in the columns "
            + format_names(columns),
            "set data.column to one of them",
        )
    column = (preferred or columns)[0]
    if others := format_names(name for name in columns if name != column):
        notes.append(f"used the image column {column} and not {others}; data.column chooses")
    return column


def _choose_label_column(shard: _Shard, data: DataSettings, notes: list[str]) -> str | None:
    names = shard.schema.names
    column = find_label_column(names, data.label, shard.file.name)
    if data.label != "infer":
        return column
    if data.layout == "plain":
        return column if column in ("label", "labels", "fine_label") else None
    declared = [name for name in names if shard.get_feature(name).get("_type") == "ClassLabel"]
    if declared and column not in declared:
        column = declared[0] if len(declared) == 1 else None
    if others := format_names(name for name in declared if name != column):
        notes.append(
            f"used the label column {column} and not {others}; data.label chooses"
            if column
            else f"no classes: set data.label to one of the label columns {others}"
        )
    return column


def _read_labels(shards: Sequence[_Shard], data: DataSettings, notes: list[str]) -> Labels | None:
    import pyarrow as pa

    columns = [_choose_label_column(shard, data, notes) for shard in shards]
    if not any(columns):
        return None
    origin = f"the column {next(filter(None, columns))}"
    name_lists = [
        tuple(shard.get_feature(column or "").get("names") or ())
        for shard, column in zip(shards, columns, strict=True)
    ]
    have_same_names = len(set(name_lists)) == 1
    values: list[Any] = []
    for shard, column, names in zip(shards, columns, name_lists, strict=True):
        if column is None:
            values += [None] * sum(shard.row_counts)
            continue
        if pa.types.is_struct(shard.schema.field(column).type):
            notes.append(f"no classes: {origin} holds masks or objects")
            return None
        own = shard.read_column(column).to_pylist()
        if not have_same_names:  # a number means another class in each subset
            own = [names[x] if isinstance(x, int) and 0 <= x < len(names) else x for x in own]
        values += own
    return parse_labels(values, origin, notes, name_lists[0] if have_same_names else ())
