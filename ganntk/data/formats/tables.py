"""Parse the CSV and JSON files that describe image files."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection
from typing import Any

from ganntk.data.files import File
from ganntk.data.text import normalize_key
from ganntk.errors import InputError

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 20
NON_SEPARATOR = re.compile(r"[^\s,]")
HINT = 'correct the file, or set data.layout = "plain" to ignore it'

type Record = dict[str, Any]


def read_csv_records(file: File, key_columns: Collection[str]) -> list[Record]:
    """The rows below the first line that names one of `key_columns`. Empty if none does."""
    lines = list(io.StringIO(file.read_text(), newline=""))
    if (header := _find_header(lines, key_columns)) is None:
        return []
    index, delimiter, columns = header
    reader = csv.reader(lines[index + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    records = []
    try:
        for row in reader:
            cells = [cell.strip(" \xa0") for cell in row]
            if any(cells[len(columns) :]):
                raise csv.Error(f"{len(cells)} cells are under {len(columns)} column names")
            if any(cells) and cells != columns:
                records.append(
                    dict(itertools.zip_longest(columns, cells[: len(columns)], fillvalue=""))
                )
    except csv.Error as error:
        line_number = index + 1 + reader.line_num
        raise InputError(f"{file.name}, line {line_number}: {error}", HINT) from error
    return records


def read_jsonl_records(file: File) -> list[Record]:
    """The objects of a file that holds one after another, usually one on each line."""
    text, decoder = file.read_text(), json.JSONDecoder()
    records: list[Any] = []
    position = 0
    try:
        while start := NON_SEPARATOR.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            records += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        raise _build_json_error(file, error) from error
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{file.name} must hold one JSON object on each line", HINT)
    return records


def read_json(file: File) -> Any:
    try:
        return json.loads(file.read_text())
    except json.JSONDecodeError as error:
        raise _build_json_error(file, error) from error


def _build_json_error(file: File, error: json.JSONDecodeError) -> InputError:
    return InputError(f"{file.name} is not valid JSON: {error}", HINT)


def _find_header(
    lines: list[str], key_columns: Collection[str]
) -> tuple[int, str, list[str]] | None:
    """The header's index, its delimiter and its column names."""
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        delimiter = max(DELIMITERS, key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if any(normalize_key(cell) in key_columns for cell in cells):
            return index, delimiter, [cell.strip() for cell in cells]
    return None
