"""Select a source's images by class and attribute, before any is decoded."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ganntk.config.data import DataSettings
from ganntk.data.raw import RawDataset
from ganntk.data.text import escape_name
from ganntk.errors import InputError, find_closest_name


def select_indices(raw: RawDataset, data: DataSettings) -> np.ndarray:
    """The indices that pass the filters, in the order in which `data.limit` takes them.

    That order is a seeded shuffle, since the first files of a sorted directory share one class.
    """
    selected = np.ones(len(raw.items), bool)
    if data.classes != "all":
        selected &= _match_classes(raw, data.classes)
    for attribute in data.attributes:
        selected &= _match_attribute(raw, attribute)
    if not selected.any():
        raise InputError("no image is left by data.classes and data.attributes")
    # RandomState's stream is frozen across NumPy releases, so a stored run finds the same images.
    return np.random.RandomState(data.seed).permutation(np.flatnonzero(selected))


def find_class(
    requested: str,
    names: Collection[str],
    parameter_name: str,
    numbers: Mapping[str, str] | None = None,
) -> str:
    """By its name in any case, or else its number: a directory "7" wins over the eighth class."""
    requested = escape_name(requested)
    known = dict(numbers or {}) | {name.casefold(): name for name in names} | {x: x for x in names}
    if (name := known.get(requested, known.get(requested.casefold()))) is None:
        raise InputError(
            f"{parameter_name}: there is no class {requested!r}",
            f"did you mean {find_closest_name(requested, names)!r}? `ganntk data` lists the classes"
            if names
            else None,
        )
    return name


def _match_classes(raw: RawDataset, classes: Sequence[str | int]) -> np.ndarray:
    if raw.labels is None:
        causes = [note for note in raw.notes if note.startswith("no classes")]
        raise InputError(
            "data.classes is set, but these images have no labels",
            causes[0] if causes else "put each class in its own sub-directory, or add metadata.csv",
        )
    names = raw.labels.names
    numbers = {str(number): name for number, name in names.items()}
    requested = {find_class(str(x), names.values(), "data.classes", numbers) for x in classes}
    return np.isin(raw.labels.numbers, [x for x, name in names.items() if name in requested])


def _match_attribute(raw: RawDataset, attribute: str) -> np.ndarray:
    if not raw.attributes:
        raise InputError(
            "data.attributes is set, but the source has no list_attr_celeba.txt or .csv",
            "set data.source to the directory that holds both that table and the images",
        )
    name = attribute.removeprefix("-")
    flags = {key.casefold(): values for key, values in raw.attributes.items()}
    if name.casefold() not in flags:
        raise InputError(
            f"data.attributes: there is no attribute {name!r}",
            f"did you mean {find_closest_name(name, raw.attributes)!r}?",
        )
    return np.asarray(flags[name.casefold()] == (1 if name == attribute else -1))
