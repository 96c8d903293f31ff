"""The plots of a report. matplotlib is imported with the first one."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ganntk.reporting.runs import RunView, get_certified_phase, get_series
from ganntk.storage.atomic import write_atomic
from ganntk.storage.records import Metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

REAL_COLOUR, GENERATED_COLOUR, GUIDE_COLOUR = "#0072b2", "#d55e00", "#666666"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = (REAL_COLOUR, GENERATED_COLOUR, "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
MAX_MARKERS = 20  # a line with more points shows none
LEGEND_OFFSET, LEGEND_KEY_WIDTH, LEGEND_CHARACTER_WIDTH = 0.45, 0.45, 0.06  # in inches

type RunGroups = Mapping[str, Sequence[RunView]]
type LogGroups = Mapping[str, Sequence[Sequence[Metrics]]]


class Curve(NamedTuple):
    key: str  # of a line of the log
    label: str
    style: str = "-"
    colour: str = REAL_COLOUR  # unless groups are compared


def create_figure(
    x_label: str, y_label: str, size: tuple[float, float] = (4.6, 3.3)
) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure

    figure = Figure(size, dpi=110)
    axes = figure.add_axes((0.19, 0.15, 0.77, 0.81), xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def add_legend(axes: "Axes") -> None:
    """Below the axes, so that it covers no curve. Labels are text, even with dollar signs."""
    handles, labels = axes.get_legend_handles_labels()
    width, height = (extent / axes.figure.dpi for extent in axes.bbox.size)
    entry_width = LEGEND_KEY_WIDTH + LEGEND_CHARACTER_WIDTH * max(map(len, labels))
    legend = axes.legend(
        handles,
        labels,
        loc="upper center",
        bbox_to_anchor=(0.46, -LEGEND_OFFSET / height),
        ncols=max(1, min(len(labels), int(1.2 * width / entry_width))),
        fontsize="small",
        frameon=False,
        columnspacing=1.2,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def format_power_of_ten(value: float) -> str:
    """2×10⁻⁶, in Unicode: matplotlib's mathematical text takes a second to load."""
    mantissa, exponent = f"{value:.1e}".split("e")
    factor = "" if mantissa == "1.0" else f"{float(mantissa):g}×"
    return f"{factor}10{str(int(exponent)).translate(SUPERSCRIPTS)}"


def _format_log_axis(axis: "Axis") -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    low, high = axis.get_view_interval()
    locator = LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,))
    axis.set_major_locator(MaxNLocator(5) if high < 3 * low else locator)
    if high < 1.5 * low or (low >= 1e-3 and high <= 1e5):
        axis.set_major_formatter("{x:g}")
    else:
        axis.set_major_formatter(lambda value, _: format_power_of_ten(abs(value)))
    axis.set_minor_formatter(NullFormatter())


def write_figure(figure: "Figure", stem: Path, formats: Sequence[str]) -> bytes:
    """Write the figure in each format, and return it in the first."""
    import matplotlib
    from matplotlib.transforms import Bbox

    for axis in (figure.axes[0].xaxis, figure.axes[0].yaxis):
        if axis.get_scale() == "log":
            _format_log_axis(axis)
    # The page grows to hold the legend, and never shrinks, so plots side by side stay aligned.
    bounds = Bbox.union([figure.bbox_inches, figure.get_tightbbox().padded(0.02)])
    stem.parent.mkdir(parents=True, exist_ok=True)
    contents = []
    for extension in formats:
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3 fonts
            figure.savefig(buffer := io.BytesIO(), format=extension, bbox_inches=bounds)
        write_atomic(stem.with_suffix(f".{extension}"), buffer.getvalue())
        contents.append(buffer.getvalue())
    return contents[0]


def _choose_colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return list(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def _draw_curves(axes: "Axes", groups: LogGroups, x_key: str, curves: Sequence[Curve]) -> None:
    """Each group's mean over its seeds, in a band from their minimum to their maximum.

    With several groups, colour denotes the group, and line style the curve.
    """
    is_comparison = len(groups) > 1
    for (label, logs), group_colour in zip(
        groups.items(), _choose_colours(len(groups)), strict=True
    ):
        if not logs:
            continue
        steps = min((get_series(log, x_key) for log in logs), key=np.max)
        for curve in curves:
            values = np.array(
                [np.interp(steps, get_series(x, x_key), get_series(x, curve.key)) for x in logs]
            )
            colour = group_colour if is_comparison else curve.colour
            is_marked = curve.style == "-" and len(steps) <= MAX_MARKERS
            (line,) = axes.plot(
                steps, values.mean(0), curve.style + "o" * is_marked, color=colour, markersize=3
            )
            if not is_comparison or curve is curves[0]:
                # matplotlib hides a label that starts with an underscore.
                line.set_label(
                    " " * label.startswith("_") + label if is_comparison else curve.label
                )
            if len(logs) > 1:
                band = values.min(0), values.max(0)
                axes.fill_between(steps, *band, color=colour, alpha=0.15, linewidth=0)
    for curve in curves if is_comparison and len(curves) > 1 else ():
        axes.plot([], [], curve.style, color="black", label=curve.label)


def _get_logs(groups: RunGroups) -> LogGroups:
    return {label: [run.log for run in runs] for label, runs in groups.items()}


def _use_log_scale(axes: "Axes", groups: LogGroups, key: str, **scales: str) -> None:
    if any(get_series(log, key).any() for logs in groups.values() for log in logs):
        axes.set(yscale="log", **scales)


def _shade_certified_phase(axes: "Axes", groups: RunGroups) -> None:
    first, *others = (run for runs in groups.values() for run in runs)
    phase = get_certified_phase(first.log)
    if not others and 0 < len(phase) < len(first.log):
        span = phase[0]["step"], phase[-1]["step"]
        axes.axvspan(*span, color=GUIDE_COLOUR, alpha=0.15, linewidth=0, label="certified phase")


def plot_certificate(groups: RunGroups) -> "Figure | None":
    """None if no run ends with a certified phase."""
    phases = {
        label: [phase for run in runs if (phase := get_certified_phase(run.log))]
        for label, runs in groups.items()
    }
    if not any(phases.values()):
        return None
    curves = [Curve("min_grad_norm_sq", "measured min ‖G‖²")]
    if any(x["bound"] for logs in phases.values() for log in logs for x in log):
        curves.append(Curve("bound", "bound √(2ΔβM / (T − 1))", "--", GENERATED_COLOUR))
        if len(groups) == 1:
            curves.append(Curve("sharp_bound", "sharper bound 2Δ / Ση", ":", GUIDE_COLOUR))
    figure, axes = create_figure(
        "step T of the certified phase", "squared gradient norm", (5.6, 3.5)
    )
    _draw_curves(axes, phases, "phase_step", curves)
    _use_log_scale(axes, phases, "min_grad_norm_sq", xscale="log")
    axes.grid(color=GUIDE_COLOUR, alpha=0.15, linewidth=0.5)
    add_legend(axes)
    return figure


def plot_loss(groups: RunGroups) -> "Figure":
    figure, axes = create_figure("step", "loss")
    _draw_curves(axes, _get_logs(groups), "step", [Curve("loss", "loss")])
    levels = {run.separated_loss for runs in groups.values() for run in runs}
    if len(levels) == 1 and (p := levels.pop()):
        axes.axhline(p, color=GUIDE_COLOUR, linestyle="--", label="if D separates the sets")
        axes.axhline(p**2, color=GUIDE_COLOUR, linestyle=":", label="if it cannot")
    _shade_certified_phase(axes, groups)
    add_legend(axes)
    return figure


def plot_gradient(groups: RunGroups) -> "Figure":
    figure, axes = create_figure("step", "squared gradient norm")
    _draw_curves(axes, _get_logs(groups), "step", [Curve("grad_norm_sq", "‖G‖²")])
    _use_log_scale(axes, _get_logs(groups), "grad_norm_sq")
    _shade_certified_phase(axes, groups)
    add_legend(axes)
    return figure


def plot_discriminator(groups: RunGroups) -> "Figure":
    figure, axes = create_figure("step", "mean D of the first term")
    curves = [Curve("d_real", "real"), Curve("d_generated", "generated", "--", GENERATED_COLOUR)]
    _draw_curves(axes, _get_logs(groups), "step", curves)
    add_legend(axes)
    return figure


def plot_outputs(reals: np.ndarray, generated: np.ndarray) -> "Figure":
    figure, axes = create_figure("D at the latest step", "images")
    edges = np.histogram_bin_edges(np.concatenate([reals, generated]).astype(float), 24)
    sets = (reals, REAL_COLOUR, "real"), (generated, GENERATED_COLOUR, "generated")
    for values, colour, label in sets:
        axes.stairs(*np.histogram(values, edges), fill=True, alpha=0.6, color=colour, label=label)
    add_legend(axes)
    return figure


def render_scatter(reals: np.ndarray, generated: np.ndarray | None = None) -> np.ndarray:
    """uint8 points of shape (n, 1, 2, 1), as an RGB image."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure, axes = create_figure("", "", (4.6, 4.6))
    axes.set(xlim=(0, 1), ylim=(0, 1), position=(0.1, 0.1, 0.86, 0.86))
    x, y = reals.reshape(-1, 2).T / 255
    axes.scatter(x, y, s=4, color=REAL_COLOUR, alpha=0.25, label="real")
    if generated is not None:
        x, y = generated.reshape(-1, 2).T / 255
        axes.scatter(x, y, s=5, color=GENERATED_COLOUR, label="generated")
    figure.legend(loc="lower center", ncols=2, frameon=False, borderpad=0, fontsize="small")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    return np.asarray(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]
