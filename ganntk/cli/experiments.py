"""The commands that work on many runs: `sweep` and `runs`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ganntk.cli import summaries
from ganntk.cli.options import Config, Device, Json, Settings, Source, parse_overrides
from ganntk.cli.terminal import run_command

app = typer.Typer()

# For each key of a row that the terminal shows: its header and its format.
COLUMNS = {
    "run": ("run", ""),
    "status": ("status", ""),
    "source": ("data", ""),
    "step": ("step", ","),
    "seconds": ("seconds", ",.0f"),
    "loss": ("loss", ".4f"),
    "certified": ("certified", ""),
    "images": ("images", ","),
    "resnet_relative_kid": ("relative KID", "z.3f"),
    "copy_rate": ("copy rate", ".1%"),
}


@app.command("sweep")
def run_sweep(
    *,
    config: Config = None,
    data: Source = None,
    steps: Annotated[int | None, typer.Option(metavar="T", help="Steps of each run.")] = None,
    count: Annotated[int | None, typer.Option(metavar="M", help="Images of each run.")] = None,
    settings: Settings = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Values to try: train.batch=32,64. Repeatable."),
    ] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="LIST", help="Such as 0-2. Default: one seed.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Give it again to continue.")],
    evaluate: Annotated[bool, typer.Option("--evaluate", help="Also evaluate each run.")] = False,
    held_out: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Evaluate against these real images.")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Evaluate with these feature networks.")
    ] = None,
    device: Device = "all",
) -> None:
    """Train every combination of some settings, and write tables and a comparison report."""
    from ganntk.api.sweep import sweep
    from ganntk.api.sweep_grid import parse_grid
    from ganntk.storage.sweep_directory import RESULTS_CSV, RESULTS_LATEX

    with run_command() as terminal:
        result = sweep(
            config,
            out=out,
            grid=parse_grid(grid or ()),
            seeds=seeds,
            data=data,
            count=count,
            steps=steps,
            overrides=parse_overrides(settings),
            evaluate=evaluate,
            held_out=held_out,
            weights=weights,
            device=device,
            progress=terminal,
        )
        files = {"results": f"{result.folder / RESULTS_CSV}\n{result.folder / RESULTS_LATEX}"}
        print(format_runs(result.rows), end="\n\n")
        print(summaries.format_table(files | {"report": str(result.report or "")}))
        result.check_failures()


@app.command("runs")
def run_runs(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Default: outputs/.")
    ] = None,
    *,
    as_json: Json = False,
) -> None:
    """List the runs in a directory and in its sweeps, with their state and results."""
    from ganntk.api.runs import list_runs
    from ganntk.storage.outputs import OUTPUTS

    with run_command():
        runs = list_runs(directory)
        if as_json:
            print(json.dumps(runs, indent=2))
        else:
            print(format_runs(runs) if runs else f"There is no run in {directory or OUTPUTS}.")


def format_runs(rows: Sequence[Mapping[str, Any]]) -> str:
    """Aligned columns, without those that no row has."""

    def format_cell(row: Mapping[str, Any], key: str) -> str:
        if (value := row.get(key)) is None:
            return "-"
        if isinstance(value, bool):
            return "yes" if value else "no"
        text = format(Path(value).name if key == "source" else value, COLUMNS[key][1])
        return text if text.isprintable() else repr(text)

    columns = []
    for key, (header, number_format) in COLUMNS.items():
        if any(row.get(key) is not None for row in rows):
            cells = [header, *(format_cell(row, key) for row in rows)]
            align = str.rjust if number_format else str.ljust
            columns.append([align(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
