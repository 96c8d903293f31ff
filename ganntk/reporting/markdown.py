"""Markdown tables of means over seeds, as the manual shows them."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

type Columns = Mapping[str, tuple[str, str]]  # for each key of a record: its header and its format
type Groups = Mapping[tuple[str, ...], Sequence[Mapping[str, Any]]]  # records, by their labels

QUALITY_COLUMNS: Columns = {
    "resnet_relative_kid": ("ResNet-18 relative KID", "z.3f±"),
    "relative_kid": ("DINOv2 relative KID", "z.3f±"),
    "luma_ratio": ("luma ratio", ".2f"),
    "chroma_ratio": ("chroma ratio", ".2f"),
    "copy_rate": ("copy rate", ".1%"),
}


def format_markdown_table(label_headers: Sequence[str], columns: Columns, groups: Groups) -> str:
    """A row for each group. A format that ends in "±" adds the standard deviation over its records.

    A column that no record has is left out.
    """
    records = [record for group in groups.values() for record in group]
    keys = [key for key in columns if any(record.get(key) is not None for record in records)]

    def format_cell(group: Sequence[Mapping[str, Any]], key: str) -> str:
        values: list[Any] = [record.get(key) for record in group]
        if None in values:
            return "-"
        number_format = columns[key][1].removesuffix("±")
        text = format(statistics.mean(values), number_format)
        has_deviation = columns[key][1].endswith("±") and len(values) > 1
        return f"{text} ± {statistics.stdev(values):{number_format}}" if has_deviation else text

    header = [*label_headers, *(columns[key][0] for key in keys)]
    rows = [[*labels, *(format_cell(x, key) for key in keys)] for labels, x in groups.items()]
    first, *rest = (
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in [header, *rows]
    )
    return "\n".join([first, "|---" * len(header) + "|", *rest])
