"""The runs of a sweep: every combination of the grid's values, for each seed."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ganntk.config.files import load_settings, parse_override
from ganntk.config.settings import Settings
from ganntk.errors import InputError
from ganntk.reporting.labels import build_labels, format_setting

MAX_RUNS = 10_000
MAX_NAME_LENGTH = 100
# A quoted string, a bracket, a comma, or the text up to one. An apostrophe in a word is no quote.
TOKEN = re.compile(r""" *(?:"(?:[^"\\]|\\.)*"|'[^']*')|[][{},=]|[^][{},=]+""")


@dataclass(frozen=True)
class SweepRun:
    name: str  # of its directory
    label: str  # shared by the seeds of a combination
    combination: dict[str, Any]
    seed: int
    overrides: dict[str, Any]  # everything that `train` receives
    settings: Settings | InputError


def parse_grid(texts: Iterable[str]) -> dict[str, list[Any]]:
    """KEY=A,B for each key. A comma inside brackets or quotes belongs to its value."""
    grid: dict[str, list[Any]] = {}
    for text in texts:
        key, _, values = (part.strip() for part in text.partition("="))
        parts, depth = [""], 0
        for token in TOKEN.findall(values):
            depth += (token in "[{") - (token in "]}")
            if token == "," and not depth:
                parts.append("")
            else:
                parts[-1] += token
        if not key or not all(part.strip() for part in parts):
            raise InputError(f"`grid` {text} lacks a value", "write KEY=A,B: train.batch=32,64")
        try:
            grid.setdefault(key, []).extend(parse_override(f"{key}={x}")[1] for x in parts)
        except InputError as error:
            raise InputError(error.message.replace("`overrides`", "`grid`", 1)) from None
    return grid


def build_runs(
    config: str | Path | None,
    fixed: Mapping[str, Any],
    grid: Mapping[str, Iterable[Any]],
    seeds: Sequence[int] | None,
) -> list[SweepRun]:
    """A run with invalid settings holds their error. If all are invalid, the first is raised."""
    if "train.seed" in grid or (seeds and "train.seed" in fixed):
        raise InputError("a sweep varies train.seed only through `seeds`", "for example: 0-2")
    axes = {key: _check_values(key, values) for key, values in grid.items()}
    if overlap := sorted(axes.keys() & fixed.keys()):
        raise InputError(f"{overlap[0]} is in `grid`, and is also given one fixed value")
    if (run_count := math.prod(map(len, axes.values())) * len(seeds or [0])) > MAX_RUNS:
        raise InputError(f"`grid` and `seeds` give {run_count:,} runs; the limit is {MAX_RUNS:,}")
    combinations = [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]
    results = [_try_loading_settings(config, {**fixed, **x}) for x in combinations]
    if not (valid := [x for x in results if isinstance(x, Settings)]):
        raise next(x for x in results if isinstance(x, InputError))
    return [
        SweepRun(
            _build_name(combination, seed),
            label or "all seeds",
            combination,
            seed,
            {**fixed, **combination, "train.seed": seed},
            result.replace(train={"seed": seed}) if isinstance(result, Settings) else result,
        )
        for combination, label, result in zip(
            combinations, build_labels(combinations), results, strict=True
        )
        for seed in dict.fromkeys(seeds or [valid[0].train.seed])
    ]


def _check_values(key: str, values: Iterable[Any]) -> list[Any]:
    """The distinct values, as the Python types that settings accept."""
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    listed = list(values) if is_list else []
    if not listed or any(x is None for x in listed):
        raise InputError(f"`grid` has {values!r} for {key}, but needs a list of values")
    plain = (
        x.tolist()
        if isinstance(x, np.generic | np.ndarray)
        else str(x)
        if isinstance(x, Path)
        else x
        for x in listed
    )
    try:
        return list({format_setting(x): x for x in plain}.values())
    except TypeError as error:
        raise InputError(f"`grid` has a value for {key} that no setting accepts: {error}") from None


def _try_loading_settings(
    config: str | Path | None, overrides: Mapping[str, Any]
) -> Settings | InputError:
    try:
        return load_settings(config, overrides)
    except InputError as error:
        return error


def _build_name(combination: Mapping[str, Any], seed: int) -> str:
    """It depends on nothing else, so a sweep with more values finds its earlier runs.

    A digest keeps names distinct where characters are dropped, or differ only in case.
    """
    pairs = sorted((key, format_setting(x)) for key, x in combination.items())
    safe_pairs = [(key, re.sub(r"[^a-z0-9.+-]+", "_", text.lower())) for key, text in pairs]
    name = "".join(f"{key}={text}," for key, text in safe_pairs)
    if safe_pairs != pairs or len(name) > MAX_NAME_LENGTH:
        digest = hashlib.sha256(repr(pairs).encode()).hexdigest()[:8]
        name = f"{name[:MAX_NAME_LENGTH].rstrip(',')}-{digest},"
    return f"{name}seed={seed}"
