"""The tables of a sweep, and the labels of a comparison."""

import csv
import io
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from ganntk.config.files import load_settings
from ganntk.reporting.labels import build_labels, group_runs
from ganntk.reporting.markdown import format_markdown_table
from ganntk.reporting.results import encode_results_csv, encode_results_latex

TEXTS = ["[1] 50% a_b & #c {$^~}", "\\input{x}\n\nnext", '*<|>--"`', "=1+1", "-2", "@a"]
ROWS = [
    {"data.source": text, "error": None, "step": 5, "loss": -0.25 * seed, "min_grad_norm_sq": 2e-6}
    for text in TEXTS
    for seed in (1, 3)
]


def test_csv_keeps_text_as_text_and_numbers_as_numbers():
    rows = list(csv.DictReader(io.StringIO(encode_results_csv(ROWS).decode())))
    assert [row["data.source"] for row in rows[::2]] == [*TEXTS[:3], "'=1+1", "'-2", "'@a"]
    assert list(rows[0].items())[-3:] == [
        ("loss", "-0.25"),
        ("min_grad_norm_sq", "2e-06"),
        ("error", ""),
    ]


def test_latex_escapes_text_and_averages_the_finished_seeds():
    rows = [*ROWS, {"data.source": TEXTS[0]}, {"data.source": "failed"}]
    lines = encode_results_latex(rows, ["data.source"]).decode().splitlines()
    assert lines[4] == (
        r"{[}1] 50\% a\_b \& \#c \{\$\textasciicircum{}\textasciitilde{}\} & 2 & "
        r"$-0.500 \pm 0.354$ & $(2.00 \pm 0.00) \times 10^{-6}$ \\"
    )
    assert lines[5].startswith(r"\textbackslash{}input\{x\}  next & ")
    assert lines[-3] == r"failed & 0 & -- & -- \\"


def test_latex_compiles_without_a_package():
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on the PATH")
    rows = [row | {"frechet": 123456.0} for row in ROWS]
    Path("results.tex").write_bytes(encode_results_latex(rows, ["data.source"]))
    document = r"\documentclass{article}\begin{document}\input{results}\end{document}"
    result = subprocess.run(
        ["pdflatex", "-halt-on-error", document], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_markdown_has_means_and_omits_empty_columns():
    columns = {"a": ("A", ".1f±"), "b": ("B", ".0%"), "c": ("C", "")}
    groups = {("x|y",): [{"a": 1, "b": 0.1}, {"a": 2, "b": 0.3}], ("z",): [{"a": 4}]}
    assert format_markdown_table(["set"], columns, groups).splitlines() == [
        "| set | A | B |",
        "|---|---|---|",
        r"| x\|y | 1.5 ± 0.7 | 20% |",
        "| z | 4.0 | - |",
    ]


def test_labels_shorten_keys_paths_and_long_values():
    layers = [[{"type": "dense"}, {"type": name}] for name in ("relu", "erf")]
    combinations = [
        {"data.source": f"/images/{name}", "kernel.architecture": x, "data.seed": 1}
        for name, x in zip(("cats", "dogs"), layers, strict=True)
    ]
    assert build_labels(combinations) == [
        "source = cats, architecture = #1, data.seed = 1",
        "source = dogs, architecture = #2, data.seed = 1",
    ]


def test_groups_are_labelled_by_the_cause_and_not_by_the_settings_that_follow():
    def build_run(name, overrides, custom=None):
        settings = load_settings(None, overrides)
        metadata = {"custom": custom}
        return SimpleNamespace(
            name=name, settings=settings, private_settings=settings, metadata=metadata
        )

    small_dataset = {"train.batch": 32, "train.team": 32, "discriminator.time": 2.0}
    runs = [
        build_run("a", {}),
        build_run("b", small_dataset),
        build_run("c", small_dataset | {"train.seed": 1}),
    ]
    groups = group_runs(runs, None)
    assert groups == {"batch = 64": runs[:1], "batch = 32": runs[1:]}
    custom = build_run("d", {}, {"optimizer": [1.0]})
    assert list(group_runs([runs[0], custom], None)) == ["a", "d"]
