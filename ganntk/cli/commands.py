"""The commands and their flags."""

import json
from pathlib import Path
from typing import Annotated

import typer

import ganntk
from ganntk.cli import experiments, summaries
from ganntk.cli.options import (
    SOURCES,
    Config,
    Device,
    Json,
    Settings,
    Source,
    Weights,
    parse_overrides,
)
from ganntk.cli.terminal import run_command, to_flags

app = typer.Typer(
    help="Generate images against an infinitely wide discriminator, without training a GAN.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(experiments.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"ganntk {ganntk.__version__}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


@app.command("train")
def run_train(
    *,
    config: Config = None,
    data: Source = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Default: the next free outputs/NNN-name.")
    ] = None,
    count: Annotated[int | None, typer.Option(metavar="M", help="How many images to make.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="T", help="How many steps in all.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Default: 0.")] = None,
    settings: Settings = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Continue this run; --steps extends it.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the settings and the memory needed, and stop.")
    ] = False,
    weights: Weights = None,
    device: Device = "all",
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the Slurm, MPI or Kubernetes job around us.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join processes started by hand.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="How many of them there are.")
    ] = None,
    rank: Annotated[int | None, typer.Option(min=0, help="Which one this is, from 0.")] = None,
) -> None:
    """Make new images by descent, and fill a run directory."""
    from ganntk.api.train import train
    from ganntk.backend.cluster import Cluster
    from ganntk.config.files import format_settings

    with run_command() as terminal:
        cluster = Cluster(coordinator, processes, rank)
        result = train(
            config,
            data=data,
            out=out,
            count=count,
            steps=steps,
            seed=seed,
            overrides=parse_overrides(settings),
            resume=resume,
            dry_run=dry_run,
            weights=weights,
            device=device,
            cluster=cluster if distributed or cluster != Cluster() else None,
            progress=terminal,
        )
        if dry_run:
            print(f"# about {result.memory / 1e9:.1f} GB of memory")
            print(format_settings(result.settings), end="")
        elif result.folder:
            print(summaries.format_training(result))
            summaries.check_shortfall(result.summary["left_out"])
            summaries.check_noise(result.summary)


@app.command("sample")
def run_sample(
    run: Annotated[Path | None, typer.Argument(help="Default: the latest run in outputs/.")] = None,
    *,
    count: Annotated[
        int | None, typer.Option(metavar="N", help="Default: the run's count.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Default: a new one.")] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="LIST", help="Of a generator's images, as in 0-63,100.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="Or all; a subdirectory each. Repeatable."),
    ] = None,
    init: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Start from these images, in turn.")
    ] = None,
    strength: Annotated[
        float | None, typer.Option(metavar="S", help="From 0 (the input) to 1 (new). Default: 0.5.")
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="FILE|DIR", help="Fill what is white, and keep the rest.")
    ] = None,
    size: Annotated[
        int | None, typer.Option(metavar="N", help="Enlarge the inputs to N pixels.")
    ] = None,
    grid: Annotated[bool, typer.Option("--grid", help="Also write grid.png.")] = False,
    npy: Annotated[bool, typer.Option("--npy", help="Write images.npy in place of PNGs.")] = False,
    interpolate: Annotated[
        bool, typer.Option("--interpolate", help="Also write a generator's interpolation.gif.")
    ] = False,
    step: Annotated[
        int | None, typer.Option(metavar="T", help="Use an extended generator as it was at step T.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new directory in RUN/samples.")
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="The run's images, if they have moved.")
    ] = None,
    allow_copies: Annotated[
        bool,
        typer.Option("--allow-copies", help="Sample a generator that copies, with its data gone."),
    ] = False,
    weights: Weights = None,
    device: Device = "all",
) -> None:
    """Write new images: from a run's generator, or by descending with its settings."""
    from ganntk.api.sample import sample

    with run_command() as terminal:
        result = sample(
            run,
            count=count,
            seed=seed,
            seeds=seeds,
            classes=classes or (),
            init=init,
            strength=strength,
            mask=mask,
            size=size,
            out=out,
            grid=grid,
            npy=npy,
            interpolate=interpolate,
            step=step,
            data=data,
            allow_copies=allow_copies,
            weights=weights,
            device=device,
            progress=terminal,
        )
        print(summaries.format_samples(result))
        summaries.check_shortfall(result.left_out)


@app.command("data")
def run_data(
    source: Annotated[str, typer.Argument(help=SOURCES)],
    *,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the prepared images here as PNGs.")
    ] = None,
) -> None:
    """Show what training would see of a source.

    It reads JPEG, PNG, WebP, BMP, TIFF, GIF, AVIF and PPM images in a directory, zip or tar;
    .npy and .npz arrays; idx files; CIFAR batches; CelebA; and Hugging Face parquet.
    """
    from ganntk.config.files import load_settings
    from ganntk.data import load_dataset, summarize_dataset
    from ganntk.storage.image_files import write_images
    from ganntk.storage.outputs import create_output_directory, parse_output_directory

    with run_command() as terminal:
        directory = parse_output_directory(out)
        overrides = parse_overrides(settings) | {"data.source": source}
        dataset = load_dataset(load_settings(None, overrides).data, terminal)
        rows = summarize_dataset(dataset)
        if directory:
            write_images(create_output_directory(directory), dataset.images, dataset.classes or ())
        print(summaries.format_table(rows | {"written": str(out or "")}))


@app.command("evaluate")
def run_evaluate(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[RUN|IMAGES]", help="A run (default: the latest), or any images."),
    ] = None,
    *,
    data: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="The training images; a run knows its own.")
    ] = None,
    held_out: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Real images that training never saw.")
    ] = None,
    settings: Settings = None,
    weights: Weights = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the sheet and metrics. Default: the run."),
    ] = None,
    as_json: Json = False,
    device: Device = "all",
) -> None:
    """Measure how good and how new images are, beside real ones, a copier and a Gaussian fit."""
    from ganntk.api.evaluate import evaluate

    with run_command() as terminal:
        result = evaluate(
            target,
            data=data,
            held_out=held_out,
            overrides=parse_overrides(settings),
            weights=weights,
            out=out,
            device=device,
            progress=terminal,
        )
        result["remarks"] = [to_flags(remark) for remark in result["remarks"]]
        print(json.dumps(result, indent=2) if as_json else summaries.format_evaluation(result))


@app.command("kernel")
def run_kernel(
    run: Annotated[
        Path | None, typer.Argument(help="Take this run's settings, and export its Z as well.")
    ] = None,
    *,
    config: Config = None,
    data: Source = None,
    settings: Settings = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the plots and arrays. Default: a new directory."),
    ] = None,
    as_json: Json = False,
    device: Device = "all",
) -> None:
    """Check an architecture and its time on your data: spectrum, separation and finite width."""
    from ganntk.api.inspect_kernel import inspect_kernel

    with run_command() as terminal:
        result = inspect_kernel(
            run,
            config=config,
            data=data,
            overrides=parse_overrides(settings),
            out=out,
            device=device,
            progress=terminal,
        )
        print(json.dumps(result, indent=2) if as_json else summaries.format_kernel(result))


@app.command("report")
def run_report(
    runs: Annotated[
        list[Path] | None, typer.Argument(help="Default: the latest run. Several are compared.")
    ] = None,
    *,
    share: Annotated[
        bool,
        typer.Option("--share", help="Write report-share.html, with no training image or path."),
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: the run, or a new directory for several."),
    ] = None,
) -> None:
    """Write report.html: one page on a run, finished or not, that needs no network."""
    from ganntk.api.report import report

    with run_command():
        print(report(*runs or (), share=share, out=out))
