"""The settings that select and prepare the training images."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    WrapValidator,
    field_validator,
)
from pydantic_core import PydanticCustomError

from ganntk.config.fields import All, Auto, Count, Seed, Side, Table, coerce_list

DEMO = "fashion-2048"
DATA_NAMES = (DEMO, "mnist", "fashion-mnist", "cifar10", "gaussians-8", "gaussians-25")
CHANNEL_COUNTS = {"grey": 1, "rgb": 3, "rgba": 4}


def _accept_surrogates(value: Any, validate: Callable[[Any], str]) -> str:
    """pydantic refuses the surrogate escapes with which Python decodes a non-UTF-8 path."""
    return value if isinstance(value, str) else validate(value)


def _coerce_name(value: Any) -> Any:
    """TOML reads the name 2017 as a number."""
    return str(value) if type(value) is int else value


def _coerce_channels(value: Any) -> Any:
    """Accept a channel count, any letter case, and "gray"."""
    names = {str(count): name for name, count in CHANNEL_COUNTS.items()} | {"gray": "grey"}
    text = str(value).lower()
    return names.get(text, text if text in CHANNEL_COUNTS else value)


def _coerce_range(value: Any) -> Any:
    """A single number is the white level, with black at 0. "a,b" is a pair."""
    if isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?, ?-?\d+(\.\d+)?", value):
        return [float(part) for part in value.split(",")]
    return (0, value) if type(value) in (int, float) else value


def _check_ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise PydanticCustomError("ascending", "[black, white] with black below white")
    return bounds


type Name = Annotated[StrictStr, WrapValidator(_accept_surrogates)]
type Choice = Annotated[Name, BeforeValidator(_coerce_name)]
type ClassFilter = Annotated[tuple[Name | StrictInt, ...] | All, BeforeValidator(coerce_list)]
type Channels = Annotated[
    Literal["infer", "grey", "rgb", "rgba"], BeforeValidator(_coerce_channels)
]
type Level = Annotated[float, Field(strict=True, allow_inf_nan=False)]
type Bounds = Annotated[tuple[Level, Level], AfterValidator(_check_ascending)]
type Range = Annotated[Literal["infer", "format"] | Bounds, BeforeValidator(_coerce_range)]


class DataSettings(Table):
    source: Name = DEMO
    size: Auto | Side | tuple[Side, Side] = "auto"
    limit: All | Count = "all"
    seed: Seed = 0
    classes: ClassFilter = "all"
    attributes: Annotated[tuple[StrictStr, ...], BeforeValidator(coerce_list)] = ()
    split: Choice = "infer"
    subset: Choice = "infer"
    column: Choice = "infer"
    label: Choice = "infer"
    layout: Literal["infer", "plain"] = "infer"
    range: Range = "infer"
    channels: Channels = "infer"
    icc: StrictBool = True
    normalise: Literal["standard", "none"] = "standard"
    mirror: Auto | StrictBool = "auto"

    @field_validator(
        "split", "subset", "column", "label", "layout", "range", "channels", mode="before"
    )
    @classmethod
    def _accept_auto(cls, value: Any) -> Any:
        """These are inferred each time that the source is read, and not resolved once for a run."""
        return "infer" if isinstance(value, str) and value == "auto" else value
