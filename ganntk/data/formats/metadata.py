"""Labels and splits from the files beside images.

These are Hugging Face's `metadata.csv` and `metadata.jsonl`, StyleGAN's `dataset.json`, and
WebDataset's `.cls` or `.json` file for each image.
"""

import posixpath
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ganntk.data.files import File
from ganntk.data.formats.tables import Record, read_csv_records, read_json, read_jsonl_records
from ganntk.data.labels import find_label_column, parse_label_text
from ganntk.data.source import Source
from ganntk.data.text import format_count, format_names, normalize_key
from ganntk.errors import InputError

TABLE_NAMES = ("metadata.csv", "metadata.jsonl", "dataset.json")
FILE_COLUMNS = ("filename", "filepath", "imagepath", "file", "path", "image")


@dataclass
class Metadata:
    labels: dict[File, Any] = field(default_factory=dict)
    splits: dict[File, str] = field(default_factory=dict)
    origin: str = ""  # names the labels in messages
    used_files: set[File] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def add_label(self, image: File, label: Any) -> None:
        """An image that is listed with different labels has several."""
        if (previous := self.labels.setdefault(image, label)) != label:
            self.labels[image] = [str(previous), str(label), None]


def read_metadata(source: Source, requested_label: str) -> Metadata:
    metadata = Metadata()
    tables = [file for file in source.files if file.base_name.lower() in TABLE_NAMES]
    if tables:
        images = _ImageIndex(source.image_files)
        for table in sorted(tables, key=lambda file: file.read_order):
            _apply_table(table, images, requested_label, metadata)
    if not metadata.labels and requested_label != "none":
        _apply_sidecars(source, requested_label, metadata)
    return metadata


class _ImageIndex:
    """Finds an image by its path as Windows, macOS or Linux would spell it."""

    def __init__(self, images: Sequence[File]) -> None:
        self._exact = {image.name: image for image in images}
        self._folded = {self._fold_name(image.name): image for image in images}

    def find_image(self, directory: str, name: str) -> File | None:
        path = posixpath.normpath(posixpath.join(directory, name))
        return self._exact.get(path) or self._folded.get(self._fold_name(path))

    @staticmethod
    def _fold_name(name: str) -> str:
        return unicodedata.normalize("NFC", posixpath.normpath(name.replace("\\", "/"))).casefold()


def _read_records(table: File) -> list[Record]:
    if table.suffix == ".csv":
        records = read_csv_records(table, FILE_COLUMNS)
        return [{key: parse_label_text(text) for key, text in row.items()} for row in records]
    if table.suffix == ".jsonl":
        return [
            {key: x.strip(" ") if isinstance(x, str) else x for key, x in record.items()}
            for record in read_jsonl_records(table)
        ]
    content = read_json(table)
    pairs = content.get("labels") if isinstance(content, dict) else None
    if isinstance(pairs, list) and all(isinstance(x, list) and len(x) == 2 for x in pairs):
        return [{"file_name": name, "label": label} for name, label in pairs]
    return []


def _apply_table(
    table: File, images: _ImageIndex, requested_label: str, metadata: Metadata
) -> None:
    records = _read_records(table)
    columns = list(dict.fromkeys(column for record in records for column in record))
    keys = {normalize_key(column): column for column in columns}
    file_column = next((keys[key] for key in FILE_COLUMNS if key in keys), None)
    if file_column is None:
        if table.suffix != ".json":
            metadata.notes.append(f"ignored {table.name}, which has no rows with a file_name")
        return
    metadata.used_files.add(table)
    label_column = find_label_column(columns, requested_label, table.name)
    if label_column is not None:
        metadata.origin = metadata.origin or table.base_name
    elif requested_label == "infer" and (others := [x for x in columns if x and x != file_column]):
        metadata.notes.append(
            f"{table.name} has no label column; data.label chooses among {format_names(others)}"
        )
    unmatched = []
    for record in records:
        name = str(record.get(file_column))
        if (image := images.find_image(table.directory, name)) is None:
            unmatched.append(name)
            continue
        if label_column is not None:
            metadata.add_label(image, record.get(label_column))
        if "split" in keys and (split := record.get(keys["split"])):
            metadata.splits[image] = str(split)
    if unmatched:
        count = format_count(len(unmatched), "row")
        metadata.notes.append(
            f"ignored {count} of {table.name} with no image, such as {unmatched[0]}"
        )


def _apply_sidecars(source: Source, requested_label: str, metadata: Metadata) -> None:
    for suffix in (".cls", ".json") if requested_label in ("infer", "cls") else (".json",):
        sidecars = {file.stem: file for file in source.files if file.suffix == suffix}
        if not sidecars:
            continue
        pairs = [
            (image, sidecar)
            for image in sorted(source.image_files, key=lambda file: file.read_order)
            if (sidecar := sidecars.get(image.stem) or sidecars.get(image.stem.rpartition(".")[0]))
        ]
        if not pairs:
            continue
        if suffix == ".cls":
            metadata.labels = {x: parse_label_text(y.read_text().strip()) for x, y in pairs}
        elif column := _find_sidecar_column(pairs[0][1], requested_label):
            metadata.labels = {x: _read_object(y).get(column) for x, y in pairs}
        else:
            continue
        metadata.origin = f"the {suffix} files"
        metadata.used_files.update(sidecar for _, sidecar in pairs)
        return


def _find_sidecar_column(sidecar: File, requested_label: str) -> str | None:
    """Most JSON files beside photographs hold no labels, so only the first one is examined."""
    try:
        record = _read_object(sidecar)
    except InputError:
        return None
    return find_label_column(record, requested_label, sidecar.name)


def _read_object(file: File) -> Record:
    content = read_json(file)
    return content if isinstance(content, dict) else {}
