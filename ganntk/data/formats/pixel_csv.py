"""CSV files with one flattened image in each row, as Kaggle publishes MNIST."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ganntk.config.data import DataSettings
from ganntk.data.files import File, check_text
from ganntk.data.formats.emnist import concatenate_upright
from ganntk.data.formats.shapes import convert_to_channels_last, find_square_shape
from ganntk.data.formats.tables import DELIMITERS, MAX_TITLE_LINES
from ganntk.data.labels import find_label_column, parse_label_text
from ganntk.data.limits import check_count, check_table_size
from ganntk.data.raw import ArrayPart, RawDataset
from ganntk.data.source import Source
from ganntk.data.splits import get_subset_directory, parse_split_name, select_files
from ganntk.errors import InputError

MIN_PIXEL_COLUMNS = 64
MAX_LINE_CHARACTERS = 2**24
PIXEL_COLUMN = re.compile(r"(pixel|pix|px|p|x)?[-_. ]?\d+|\d+x\d+", re.IGNORECASE)
NUMBER = re.compile(r"-?\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    first_line: int  # the index of the first line of pixels
    column_count: int
    pixel_columns: list[int]
    other_columns: dict[str, int]


def read_pixel_csv(source: Source, data: DataSettings) -> RawDataset | None:
    tables = [file for file in source.files if file.suffix in (".csv", ".tsv")]
    layouts = {file: layout for file in tables if (layout := _detect_layout(file))}
    if not layouts:
        return None
    files, split = select_files(list(layouts), [_get_subset(file) for file in layouts], data)
    notes: list[str] = []
    parts = [_read_table(file, layouts[file], data, notes) for file in files]
    raw = concatenate_upright(parts, files, source, data)
    raw.split, raw.supported_keys = split, ("subset", "label")
    raw.notes += notes
    return raw


def _get_subset(file: File) -> str:
    words = parse_split_name(file.base_name[: -len(file.suffix)])[1].replace("_", "-")
    return f"{get_subset_directory(file)}/{words}".removeprefix("./").rstrip("/") or "."


def _read_lines(file: File) -> Iterator[str]:
    with io.TextIOWrapper(file.open(), "utf-8-sig", "surrogateescape") as text:
        while line := text.readline(MAX_LINE_CHARACTERS):
            yield line


def _split_cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split(delimiter)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _detect_layout(file: File) -> _Layout | None:
    """From the first wide line, which is a header or the first image."""
    for index, line in enumerate(itertools.islice(_read_lines(file), MAX_TITLE_LINES)):
        delimiter = max(DELIMITERS, key=check_text(line, file.name).count)
        cells = [cell.strip() for cell in _split_cells(line, delimiter)]
        if sum(map(bool, cells)) >= MIN_PIXEL_COLUMNS:
            while not cells[-1]:
                cells.pop()
            return _build_layout(cells, delimiter, index)
    return None


def _build_layout(cells: list[str], delimiter: str, line_index: int) -> _Layout | None:
    inner_cells = cells[1:-1]
    is_numbered = any(inner_cells == [str(x + i) for i in range(len(inner_cells))] for x in (0, 1))
    has_header = is_numbered or not all(map(NUMBER.fullmatch, inner_cells))
    pixels = [x for x, cell in enumerate(cells) if not has_header or PIXEL_COLUMN.fullmatch(cell)]
    if has_header:
        pixels.sort(key=lambda x: [int(number) for number in re.findall(r"\d+", cells[x])])
    others = {cells[x]: x for x in sorted(set(range(len(cells))) - set(pixels))}
    if not find_square_shape(len(pixels)) and not others:
        pixels, others = pixels[1:], {"label": 0}
    if not find_square_shape(len(pixels)):
        return None
    return _Layout(delimiter, line_index + has_header, len(cells), pixels, others)


def _parse_label(cell: str) -> str | float:
    """`numpy.savetxt` writes the class 1 as `1.0e+00`."""
    return float(cell) if NUMBER.fullmatch(cell) else parse_label_text(cell)


def _read_table(file: File, layout: _Layout, data: DataSettings, notes: list[str]) -> ArrayPart:
    check_table_size(file.size, file.name)
    column = None
    if layout.other_columns:
        column = find_label_column(layout.other_columns, data.label, file.name)
    labels: list[str | float] = []
    line_number = 0

    def iterate_rows() -> Iterator[str]:
        nonlocal line_number
        lines = itertools.islice(enumerate(_read_lines(file), 1), layout.first_line, None)
        for line_number, line in lines:
            if not line.strip(f'{layout.delimiter}" \n'):
                continue
            check_count(line_number - layout.first_line, file.name)
            cells = _split_cells(line, layout.delimiter)
            if len(cells) < layout.column_count or "".join(cells[layout.column_count :]).strip():
                raise ValueError(
                    f"it has {len(cells)} cells, and {layout.column_count} are expected"
                )
            if column is not None:
                labels.append(_parse_label(cells[layout.other_columns[column]].strip()))
            yield line

    try:
        rows = iterate_rows()
        if (first_row := next(rows, None)) is None:
            raise InputError(f"{file.name} has a header and no rows")
        values = np.loadtxt(
            itertools.chain([first_row], rows),
            np.float32,
            comments=None,
            delimiter=layout.delimiter,
            quotechar='"',
            usecols=layout.pixel_columns,
            ndmin=2,
        )
    except InputError:
        raise
    except (ValueError, csv.Error) as error:
        cause = str(error).partition(" at row")[0]
        raise InputError(f"{file.name}, line {line_number}: {cause}") from error
    is_integral = np.isfinite(values).all() and (values == np.rint(values)).all()
    if is_integral and values.min() >= 0 and 1 < values.max() <= 255:
        values = values.astype(np.uint8)
    elif is_integral and values.max() > 255:
        values = values.astype(np.int32)
    images = convert_to_channels_last(values, file.name, notes, may_be_one_image=False)
    return ArrayPart(images, None if column is None else labels, file.name)
