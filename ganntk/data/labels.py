"""Decide whether label values are classes, and number them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ganntk.data.text import escape_name, format_count, format_names, normalize_key
from ganntk.errors import InputError

MISSING = -1
MISSING_NAME = "(no label)"
LABEL_COLUMNS = ("label", "labels", "finelabel", "class", "cls", "classname", "category")

type LabelValues = np.ndarray | Sequence[Any]


@dataclass(frozen=True)
class Labels:
    numbers: np.ndarray  # one class number for each image
    names: Mapping[int, str]  # by class number, for the classes that have images

    def get_names(self, indices: np.ndarray) -> list[str]:
        return [self.names[number] for number in self.numbers[indices].tolist()]


class _NotClassesError(Exception):
    """Its message says what the values are."""


def find_label_column(columns: Collection[str], requested: str, origin: str) -> str | None:
    """Apply `data.label` to a table's columns."""
    keys = {normalize_key(column): column for column in columns}
    if requested in ("infer", "none"):
        known = (keys[key] for key in LABEL_COLUMNS if key in keys)
        return next(known, None) if requested == "infer" else None
    column = requested if requested in columns else keys.get(normalize_key(requested))
    if column is None:
        raise InputError(
            f"data.label is {requested!r}, but {origin} has no such column",
            f"it has {format_names(columns)}",
        )
    return column


def parse_labels(
    values: LabelValues, origin: str, notes: list[str], class_names: Sequence[str] = ()
) -> Labels | None:
    """Classes from numbers, names or one-hot rows. Anything else gives None and a note."""
    try:
        numbers, class_names = _convert_to_numbers(values, class_names)
    except _NotClassesError as error:
        notes.append(f"no classes: {origin} holds {error}")
        return None
    present = np.unique(numbers).tolist()
    names = {
        number: escape_name(class_names[number]) if 0 <= number < len(class_names) else str(number)
        for number in present
    }
    if present == [MISSING]:
        notes.append(f"no classes: every label in {origin} is missing")
        return None
    is_signed = not class_names and (present == [-1, 1] or present[0] < MISSING)
    if MISSING in names and not is_signed:
        names[MISSING] = MISSING_NAME
        count = format_count(int((numbers == MISSING).sum()), "image")
        notes.append(f"{origin} has no label for {count}; their class is {MISSING_NAME}")
    return Labels(numbers, names)


def parse_label_text(text: str) -> str | int:
    """A label as a text file holds it. A leading apostrophe escapes a spreadsheet formula."""
    if re.match(r"'+[-=+@\t\r]", text):
        return text[1:]
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) else text


def _convert_to_numbers(
    values: LabelValues, class_names: Sequence[str]
) -> tuple[np.ndarray, Sequence[str]]:
    if isinstance(values, np.ndarray):
        if values.ndim > 1 and values.size == len(values):
            values = values.ravel()
        if values.dtype.kind in "buif":
            return _convert_numeric(values), class_names
        values = values.tolist()
    values = [_unwrap_value(value) for value in values]
    if any(isinstance(value, list) for value in values):
        try:
            return _convert_numeric(np.array(values, float)), class_names
        except (TypeError, ValueError):
            raise _NotClassesError("several labels or objects for an image") from None
    if all(value is None or isinstance(value, int | float) for value in values):
        return _convert_numeric(np.array(values, float)), class_names
    if not all(value is None or isinstance(value, str | int | float) for value in values):
        raise _NotClassesError("objects")
    texts = [None if value in (None, MISSING) else str(value) for value in values]
    names = sorted({text for text in texts if text is not None})
    _check_names(names, len(texts))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(text, MISSING) for text in texts]), names


def _unwrap_value(value: Any) -> Any:
    """A Python scalar or list, with None for an empty or NaN value."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(value) if len(value) > 1 else _unwrap_value(value[0] if value else None)
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    return None if value == "" or value != value else value


def _convert_numeric(values: np.ndarray) -> np.ndarray:
    if values.ndim > 2:
        raise _NotClassesError(f"masks or arrays of shape {values.shape[1:]}")
    if values.ndim == 2:
        if not (np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()):
            raise _NotClassesError("several labels or scores for an image")
        return np.asarray(values.argmax(1))
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), MISSING, values)
        if not (np.isfinite(values) & (values == np.rint(values))).all():
            raise _NotClassesError("scores")
    return values.astype(np.int64)


def _check_names(names: Sequence[str], image_count: int) -> None:
    """Scores and lists arrive as text from a CSV file."""
    if all(re.fullmatch(r"\[.*\]|\{.*\}", name) for name in names) and "," in "".join(names):
        raise _NotClassesError("several labels or objects for an image")
    is_numeric = all(re.fullmatch(r"-?\d*[.,]?\d+([eE]-?\d+)?", name) for name in names)
    has_fraction = any(re.search(r"[.,]0*[1-9]", name) for name in names)
    if is_numeric and has_fraction and 2 * len(names) > image_count:
        raise _NotClassesError("scores")
