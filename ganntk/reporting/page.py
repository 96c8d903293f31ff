"""One self-contained HTML page on a run, or on several side by side."""

import base64
import contextlib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ganntk.config.files import format_settings
from ganntk.reporting import plots, tables
from ganntk.reporting.labels import group_runs
from ganntk.reporting.runs import RunView, fit_slope, get_certified_phase
from ganntk.storage.atomic import write_atomic
from ganntk.storage.image_files import encode_gif
from ganntk.storage.outputs import (
    check_replaceable,
    create_output_directory,
    register_outputs,
)
from ganntk.storage.run_directory import NEAREST, REALS, RunDirectory

PAGE, SHARED_PAGE, PLOTS, ANIMATION = "report.html", "report-share.html", "plots", "progress.gif"
PAGE_SIGNATURE = b"<title>ganntk: "
FRAME_MILLISECONDS = 400
CAPTIONS = {
    "certificate": "The minimum squared gradient norm ‖G‖² after T steps of gradient descent on "
    "one frozen loss, and the theorem's bound on it. Δ is the drop in that loss, η the rate of a "
    "step, 1/β the lowest rate and M the largest ‖G‖².",
    "loss": "The training loss. It jumps where a further term joins.",
    "gradient": "The squared gradient norm of the training loss at each logged step.",
    "discriminator": "The discriminator's mean output. It is trained to give reals 1, others 0.",
    "outputs": "Its output for each image. Where the sets overlap, it cannot separate them.",
}


def write_report(
    directories: Sequence[RunDirectory],
    output_directory: Path,
    *,
    share: bool = False,
    formats: Sequence[str] = ("svg", "pdf"),
    labels: Sequence[str] | None = None,
) -> Path:
    """Write the page, with its plots as files and the progress of a single run as a GIF.

    Runs with equal `labels` are averaged. By default, the settings that differ are the labels.
    """
    import jinja2

    names = [x.path.resolve().name.encode(errors="replace").decode() for x in directories]
    if share or len(set(names)) < len(names):
        names = [f"run {i}" + ("" if share else f" ({x})") for i, x in enumerate(names, 1)]
    runs = [RunView(x, name, share) for x, name in zip(directories, names, strict=True)]
    groups = group_runs(runs, labels)
    sections = [
        _describe_run(run, is_alone=len(runs) == 1)
        | {"label": f"{label}, seed {run.settings.train.seed}"}
        for label, group in groups.items()
        for run in group
    ]
    page_name = SHARED_PAGE if share else PAGE
    _prepare_directory(output_directory, directories, page_name)
    context: dict[str, Any] = {
        "share": share,
        "runs": sections,
        "plots": _write_plots(groups, output_directory / PLOTS, formats),
    }
    if len(runs) > 1:
        context["table_rows"] = tables.tabulate_comparison(groups)
        encoders = {run.evaluation.get("encoder") for run in runs if run.evaluation}
        context["caveats"] = [tables.describe_encoder(x) for x in encoders if x]
        context["differences"] = tables.tabulate_differences(groups)
    elif len(frames := [pixels for _, _, pixels in _read_grids(runs[0].grids)]) > 1:
        frames = [frame for frame in frames if frame.shape == frames[0].shape]
        gif = encode_gif([*frames, *frames[-1:] * 3], FRAME_MILLISECONDS)
        write_atomic(output_directory / ANIMATION, gif)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ganntk", "reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(context)
    write_atomic(output_directory / page_name, page.encode(errors="replace"))
    return output_directory / page_name


def _prepare_directory(directory: Path, runs: Sequence[RunDirectory], page_name: str) -> None:
    """Outside a run, a directory holds one report: nothing of an earlier, private one remains."""
    if len(runs) == 1 and directory.exists() and directory.samefile(runs[0].path):
        return
    page = directory / PAGE
    # Format version 1 kept no list of outputs, so its report is recognised by the page.
    is_ours = page.is_file() and PAGE_SIGNATURE in page.read_bytes()
    check_replaceable(directory, [] if is_ours else [page_name, PLOTS, ANIMATION], None)
    create_output_directory(directory)
    register_outputs(directory, [page_name, PLOTS, ANIMATION])
    (directory / ANIMATION).unlink(missing_ok=True)
    for path in (x for name in CAPTIONS for x in directory.glob(f"{PLOTS}/{name}.*")):
        if path.suffix in (".svg", ".pdf"):
            path.unlink()
    if is_ours and page_name != PAGE:
        page.unlink()


def _read_grids(paths: dict[int, Path]) -> list[tuple[int, bytes, np.ndarray]]:
    """The step, file content and pixels of each grid. A damaged one is left out."""
    grids = []
    for step, path in paths.items():
        with (
            contextlib.suppress(OSError),
            Image.open(io.BytesIO(content := path.read_bytes())) as x,
        ):
            grids.append((step, content, np.asarray(x)))
    return grids


def _to_data_uri(content: bytes, subtype: str = "png") -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def _describe_convergence(run: RunView) -> list[str]:
    """Paragraphs for beside the main plot: the certificate, and the terminal's other remarks."""
    if not run.log:
        return []
    record: Mapping[str, Any] = run.summary or {**run.log[-1], "slope": fit_slope(run.log)}
    rows, paragraphs = tables.describe_convergence(record), []
    if record["certified"] and record["bound"] and record["min_grad_norm_sq"]:
        del rows["certified"]
        first = get_certified_phase(run.log)[0]["min_grad_norm_sq"]
        start, minimum, bound = map(
            plots.format_power_of_ten, (first, record["min_grad_norm_sq"], record["bound"])
        )
        paragraphs = [
            f"Over {record['phase_step']:,} steps on one frozen loss, min ‖G‖² fell from {start} "
            f"to {minimum}, under the bound of {bound}. Every step lowered that loss as much as "
            "the theorem requires.",
            "This certifies stationarity of that last loss, and not image quality.",
        ]
    remarks = (f"{name.capitalize()}: {text}." for name, text in rows.items())
    return paragraphs + [x.replace("|grad|^2", "‖G‖²").replace("<=", "≤") for x in remarks]


def _describe_run(run: RunView, *, is_alone: bool) -> dict[str, Any]:
    def embed_private(name: str) -> str | None:
        path = run.directory.path / name
        return (
            _to_data_uri(path.read_bytes())
            if is_alone and path.exists() and not run.share
            else None
        )

    grids = run.grids if is_alone else dict(list(run.grids.items())[-1:])
    return {
        "name": run.name,
        "outcome": run.describe_outcome(),
        "convergence": _describe_convergence(run),
        "grids": [(step, _to_data_uri(content)) for step, content, _ in _read_grids(grids)],
        "guard": run.was_guarded,
        "neighbours": run.settings.neighbours.count,
        "classes": list(dict.fromkeys(run.summary.get("classes", ()) if run.summary else ())),
        "reals": embed_private(REALS),
        "nearest": embed_private(NEAREST) if run.summary else None,
        "evaluation": run.evaluation and tables.tabulate_evaluation(run.evaluation),
        "settings": format_settings(run.settings),
        "custom": list(run.metadata.get("custom", ())),
        "versions": run.metadata.get("versions", {}),
    }


def _write_plots(
    groups: plots.RunGroups, directory: Path, formats: Sequence[str]
) -> dict[str, tuple[str, str]]:
    """The source and caption of each plot, by its name."""
    started = {name: own for name, runs in groups.items() if (own := [x for x in runs if x.log])}
    if not started:
        return {}
    first, *others = (run for runs in groups.values() for run in runs)
    figures = {
        "certificate": plots.plot_certificate(started),
        "loss": plots.plot_loss(started),
        "gradient": plots.plot_gradient(started),
        "discriminator": plots.plot_discriminator(started),
        "outputs": plots.plot_outputs(*first.outputs) if first.outputs and not others else None,
    }
    contents = {
        name: plots.write_figure(figure, directory / name, formats)
        for name, figure in figures.items()
        if figure is not None
    }
    return {name: (_to_data_uri(x, "svg+xml"), CAPTIONS[name]) for name, x in contents.items()}
