"""Validate settings, and turn pydantic's errors into messages that name the key."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from ganntk.config import architecture as arch
from ganntk.config.fields import Table
from ganntk.config.settings import PatchSettings, Settings
from ganntk.errors import InputError, find_closest_name

LAYER_KEYS: dict[str, type[Table]] = {
    "dense": arch.Dense,
    "conv": arch.Conv,
    **dict.fromkeys(("relu", "erf", "gelu"), arch.Activation),
    "avg_pool": arch.AvgPool,
    "global_pool": arch.GlobalPool,
    "residual": arch.Residual,
}
TYPE_DESCRIPTIONS = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "tuple_type": "a list",
    "model_type": "a table",
    "model_attributes_type": "a table",
}


def check_settings[T: Settings](tree: Mapping[str, Any], model: type[T]) -> T:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise _explain_errors(error.errors(), tree) from None


def check_architecture(architecture: Any) -> str | arch.Layers:
    """A name, or a list of layers as TOML would give them."""
    try:
        checked: str | arch.Layers = _ARCHITECTURE.validate_python(architecture)
    except ValidationError as error:
        errors = [e | {"loc": ("architecture", *e["loc"])} for e in error.errors()]
        raise _explain_errors(errors, {"architecture": architecture}) from None
    return checked


_ARCHITECTURE: TypeAdapter[Any] = TypeAdapter(arch.Name | arch.Layers, config={"defer_build": True})


def _locate_error(error: ErrorDetails, tree: Any) -> tuple[str, Any]:
    """The dotted name of the invalid entry, and the table that holds it.

    pydantic's location also names each branch of a union that it tried. Those are dropped.
    """
    name = ""
    container: Any = None
    for index, part in enumerate(error["loc"]):
        if isinstance(part, int) and isinstance(tree, Sequence) and part < len(tree):
            name, container, tree = f"{name}[{part}]", tree, tree[part]
        elif isinstance(tree, Mapping) and part in tree:
            name, container, tree = f"{name}.{part}", tree, tree[part]
        elif error["type"] == "missing" and index == len(error["loc"]) - 1:
            name += f"[{part}]" if isinstance(part, int) else f".{part}"
    return name.lstrip("."), container


def _explain_errors(errors: list[ErrorDetails], tree: Mapping[str, Any]) -> InputError:
    """The first error. Of a union's branches, the one that got furthest says the most."""
    located = [(*_locate_error(error, tree), error) for error in errors]
    name, container, first = max(
        (entry for entry in located if entry[0].startswith(located[0][0])), key=lambda e: len(e[0])
    )
    if first["type"] == "extra_forbidden":
        return _explain_unknown_key(name, container, first["input"])
    if first["type"] == "missing":
        return InputError(f"{name} is missing")
    if first["type"] == "union_tag_not_found":
        return InputError(f"{name} has no `type`", f"the types are {', '.join(LAYER_KEYS)}")
    if first["type"] == "union_tag_invalid":
        layer_type = first["ctx"]["tag"]
        return InputError(
            f'{name}: there is no layer type "{layer_type}"',
            f'did you mean "{find_closest_name(layer_type, LAYER_KEYS)}"? '
            f"The types are {', '.join(LAYER_KEYS)}",
        )

    literals: list[str] = []
    others: list[str] = []
    for error in (entry[2] for entry in located if entry[0] == name):
        if error["type"] == "literal_error":
            literals += re.findall(r"'([^']*)'", error["ctx"]["expected"])
        else:
            others.append(
                TYPE_DESCRIPTIONS.get(error["type"], error["msg"].removeprefix("Input should be "))
            )
    value = first["input"]
    allowed = " or ".join(dict.fromkeys([*map(json.dumps, literals), *others]))
    hint = None
    if isinstance(value, str) and re.fullmatch(r"[-+.\de]*\d|true|false", value, re.IGNORECASE):
        hint = f"write it as {value.lower()}, without quotes"
    elif isinstance(value, str) and literals:
        hint = f'did you mean "{find_closest_name(value, literals)}"?'
    return InputError(f"{name} is {json.dumps(value, default=str)}, but must be {allowed}", hint)


def _explain_unknown_key(name: str, container: Mapping[str, Any], value: Any) -> InputError:
    parent, _, key = name.rpartition(".")
    if parent.endswith("]"):
        table = LAYER_KEYS[container["type"]] if "architecture" in parent else PatchSettings
        suggestion = f"{parent}.{find_closest_name(key, table.model_fields)}"
    else:
        if not parent and isinstance(value, Mapping) and value:
            key = next(iter(value))
            name = f"{name}.{key}"
        # A right key under the wrong table is a closer match than any misspelling.
        keys = Settings().flatten()
        moved = [full for full in keys if full.endswith(f".{key}")]
        suggestion = moved[0] if moved else find_closest_name(name, keys)
    return InputError(f"there is no setting {name}", f"did you mean {suggestion}?")
