"""Group the runs of a comparison, and label each group by the settings that distinguish it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ganntk.config.files import format_value
from ganntk.config.settings import Settings
from ganntk.data.text import escape_name
from ganntk.reporting.runs import RunView

MAX_VALUE_LENGTH = 32  # a longer value, such as a list of layers, is numbered in a label


def format_setting(value: Any) -> str:
    """One line, with text unquoted."""
    return escape_name(value if isinstance(value, str) else " ".join(format_value(value).split()))


def build_labels(combinations: Sequence[Mapping[str, Any]]) -> list[str]:
    """A label such as "batch = 32, noise = 0.2" for each mapping. All have the same dotted keys."""
    keys = list(combinations[0])
    names = [key.rpartition(".")[2] for key in keys]
    columns = []
    for key, name in zip(keys, names, strict=True):
        values = [format_setting(x[key]) for x in combinations]
        distinct = list(dict.fromkeys(values))
        if key == "data.source" and len({PurePath(x).name for x in distinct}) == len(distinct):
            values = [PurePath(x).name for x in values]
        if max(map(len, values)) > MAX_VALUE_LENGTH:
            values = [f"#{list(dict.fromkeys(values)).index(x) + 1}" for x in values]
        is_ambiguous = names.count(name) > 1 or name == "seed"
        columns.append([f"{key if is_ambiguous else name} = {x}" for x in values])
    return [", ".join(column[index] for column in columns) for index in range(len(combinations))]


def group_runs(runs: Sequence[RunView], labels: Sequence[str] | None) -> dict[str, list[RunView]]:
    """By their `labels`. Without those, runs that differ only in their seed belong together."""
    if labels is not None:
        return _group_by(runs, labels)
    identities = [
        (run.private_settings.replace(train={"seed": 0}), repr(run.metadata.get("custom") or {}))
        for run in runs
    ]
    groups = list(_group_by(runs, identities).values())
    tables = [group[0].settings.replace(train={"seed": 0}).flatten() for group in groups]
    keys = _choose_distinguishing_keys(tables)
    labels = build_labels([{key: table[key] for key in keys} for table in tables])
    # Custom terms, and a source that a shared report hides, differ in no visible setting.
    return {
        label if label and labels.count(label) == 1 else _append_name(label, group): group
        for label, group in zip(labels, groups, strict=True)
    }


def _group_by[K](runs: Sequence[RunView], keys: Iterable[K]) -> dict[K, list[RunView]]:
    groups: dict[K, list[RunView]] = {}
    for run, key in zip(runs, keys, strict=True):
        groups.setdefault(key, []).append(run)
    return groups


def _append_name(label: str, group: Sequence[RunView]) -> str:
    name = group[0].name + (f" and {len(group) - 1} more" if group[1:] else "")
    return f"{label} ({name})" if label else name


def _choose_distinguishing_keys(tables: Sequence[Mapping[str, Any]]) -> list[str]:
    """Few keys that separate as many of `tables` as all keys do.

    One change also changes the automatic settings that follow from it, of which [discriminator]
    is resolved last. So those keys are dropped first, after any with long values.
    """
    defaults = Settings().flatten()
    texts = [{key: format_setting(x) for key, x in table.items()} for table in tables]

    def count_distinct(keys: Iterable[str]) -> int:
        return len(set(zip(*([x[key] for x in texts] for key in keys), strict=True))) or 1

    def get_priority(key: str) -> tuple[int, ...]:
        is_short = key == "data.source" or max(len(x[key]) for x in texts) <= MAX_VALUE_LENGTH
        index = list(defaults).index(key)
        return is_short, defaults[key] != "auto", not key.startswith("discriminator."), -index

    kept = [key for key in texts[0] if count_distinct([key]) > 1]
    for key in sorted(kept, key=get_priority):
        if count_distinct(rest := [x for x in kept if x != key]) == count_distinct(kept):
            kept = rest
    return kept
