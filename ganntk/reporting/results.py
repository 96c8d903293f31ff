"""The results of a sweep: a row for each run as CSV, and a row for each combination as LaTeX."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

from ganntk.reporting.labels import format_setting
from ganntk.reporting.tables import EVALUATION_FORMATS
from ganntk.storage.image_files import encode_csv

type Row = dict[str, Any]

LATEX_HEADERS = {"seconds": "seconds", "loss": "loss", "min_grad_norm_sq": r"$\min\|G\|^2$"}
LATEX_EVALUATION_KEYS = ("resnet_relative_kid", "frechet", "copy_rate", "am_ssim")
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After the \\ that ends a row, these would start its optional argument.
    **{character: f"{{{character}}}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


def encode_results_csv(rows: Sequence[Row]) -> bytes:
    columns = sorted(dict.fromkeys(key for row in rows for key in row), key=lambda x: x == "error")

    def format_cell(value: Any) -> object:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return "" if value is None else value if is_number else format_setting(value)

    return encode_csv([columns, *([format_cell(row.get(x)) for x in columns] for row in rows)])


def escape_latex(text: str) -> str:
    """Text that LaTeX prints as it is, on one line."""
    escaped = "".join(LATEX_ESCAPES.get(x, x if x.isprintable() else " ") for x in text)
    return re.sub(r"-(?=-)", "-{}", escaped)  # -- is a dash


def encode_results_latex(rows: Sequence[Row], grid_keys: Sequence[str]) -> bytes:
    """A tabular that needs no package, with the mean ± standard deviation over finished seeds."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        group = groups.setdefault(tuple(format_setting(row[key]) for key in grid_keys), [])
        group += [row] if row.get("step") is not None else []
    headers = LATEX_HEADERS | {
        x: escape_latex(EVALUATION_FORMATS[x][0]) for x in LATEX_EVALUATION_KEYS
    }
    keys = [key for key in headers if any(row.get(key) is not None for row in rows)]
    header = [*map(escape_latex, grid_keys), "runs", *(headers[key] for key in keys)]
    body = [
        [
            *map(escape_latex, values),
            str(len(group)),
            *(_format_statistics([row.get(key) for row in group]) for key in keys),
        ]
        for values, group in groups.items()
    ]
    first, *rest = (" & ".join(cells) + r" \\" for cells in [header, *body])
    alignment = "l" * len(grid_keys) + "r" * (1 + len(keys))
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", first, r"\hline", *rest, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""]).encode()


def _format_statistics(values: Sequence[Any]) -> str:
    if not values or None in values:
        return "--"
    mean = statistics.mean(values)
    exponent = int(f"{mean:.2e}".partition("e")[2])
    power = 0 if -3 <= exponent <= 4 else exponent
    numbers = [mean, statistics.stdev(values)] if len(values) > 1 else [mean]
    decimals = max(0, 2 - exponent + power)  # three significant digits of the mean
    text = r" \pm ".join(f"{x / 10.0**power:.{decimals}f}" for x in numbers)
    if power:
        text = (f"({text})" if len(numbers) > 1 else text) + rf" \times 10^{{{power}}}"
    return f"${text}$"
