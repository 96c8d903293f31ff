"""Names and counts, formatted for messages and normalised for comparison."""

import re
from collections import Counter
from collections.abc import Iterable

MAX_LISTED_NAMES = 12


def escape_name(name: str) -> str:
    r"""`name` as valid Unicode: a byte of a path that is not UTF-8 becomes `\xe9`."""
    name = re.sub("[\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) - 0xDC00:02x}", name)
    return name.encode(errors="backslashreplace").decode()


def normalize_key(name: str) -> str:
    """`File Name`, `file_name` and `filename` give the same key."""
    return re.sub(r"[\W_]+", "", name.casefold())


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: Iterable[str]) -> str:
    """The distinct names, in order, up to MAX_LISTED_NAMES."""
    distinct = list(dict.fromkeys(names))
    listed = ", ".join(map(escape_name, distinct[:MAX_LISTED_NAMES]))
    remaining = len(distinct) - MAX_LISTED_NAMES
    return f"{listed} and {remaining:,} more" if remaining > 0 else listed


def format_suffix_counts(counts: Counter[str]) -> str:
    return ", ".join(
        f"{escape_name(suffix) or 'no suffix'} x{count:,}"
        for suffix, count in counts.most_common(8)
    )
