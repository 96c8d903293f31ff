"""The base class and the value types of settings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

MAX_SIDE = 1024


class Table(BaseModel):
    """A TOML table with a fixed set of keys. Hashable, so it can be static under `jax.jit`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def coerce_integer(value: Any) -> Any:
    """TOML reads 1e5 as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def coerce_list(value: Any) -> Any:
    """One name stands for a list of one, and "a,b" for a list of two."""
    if isinstance(value, str) and value != "all":
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int) else value


type Integer = Annotated[StrictInt, BeforeValidator(coerce_integer)]
type Count = Annotated[Integer, Field(ge=1, le=10**9)]
type Side = Annotated[Integer, Field(ge=1, le=MAX_SIDE)]
type Seed = Annotated[Integer, Field(ge=0, lt=2**32)]
type Positive = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]
type NonNegative = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]
type Auto = Literal["auto"]
type All = Literal["all"]
