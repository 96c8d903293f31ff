"""The plots of `ganntk kernel`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ganntk.reporting.plots import GUIDE_COLOUR, add_legend, create_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def iterate_figures(gram: np.ndarray, result: dict[str, Any]) -> Iterator[tuple[str, "Figure"]]:
    figure, axes = create_figure("image", "image")
    figure.colorbar(axes.imshow(gram, interpolation="none"), label="K")
    yield "gram", figure

    figure, axes = create_figure("rank", "eigenvalue of K")
    values, time = np.array(result["gram"]["eigenvalues"]), result["time"]["chosen"]
    axes.loglog(np.arange(1, len(values) + 1), np.where(values > 0, values, np.nan), label="K")
    axes.axhline(
        1 / time, color=GUIDE_COLOUR, linestyle="--", label="1 / λ: D learns what lies above"
    )
    add_legend(axes)
    yield "spectrum", figure

    figure, axes = create_figure("λ", "mean D(reals) − mean D(others)")
    section = result["time"]
    axes.semilogx(section["times"], section["from_noise"], label="noise")
    axes.semilogx(section["times"], section["from_reals"], label="other reals")
    axes.axvline(section["automatic"], color=GUIDE_COLOUR, linestyle="--", label="automatic λ")
    if time != section["automatic"]:
        axes.axvline(time, color=GUIDE_COLOUR, linestyle=":", label="your λ")
    add_legend(axes)
    yield "separation", figure

    section = result["finite_width"]
    widths, errors = np.array(section["widths"]), section["errors"]
    figure, axes = create_figure("width", "‖J Jᵀ − K‖ / ‖K‖")
    axes.loglog(widths, errors, "o-", label="measured")
    axes.loglog(widths, errors[-1] * (widths[-1] / widths) ** 0.5, "--", label="1 / √width")
    add_legend(axes)
    yield "finite-width", figure

    figure, axes = create_figure("width", "smallest eigenvalue")
    axes.semilogx(widths, section["least_eigenvalues"], "o-", label="J Jᵀ, worst draw")
    axes.axhline(section["least_eigenvalue_limit"], color=GUIDE_COLOUR, linestyle="--", label="K")
    axes.axhline(
        0.75 * section["least_eigenvalue_limit"], color=GUIDE_COLOUR, linestyle=":", label="3/4 K"
    )
    add_legend(axes)
    yield "least-eigenvalue", figure

    section = result["random_features"]
    figure, axes = create_figure("features k", "relative error in spectral norm")
    axes.loglog(section["features"], section["errors"], "o-", label="measured")
    axes.loglog(section["features"], section["rates"], "--", label="√(log d / k)")
    add_legend(axes)
    yield "random-features", figure

    figure, axes = create_figure("features k", "top eigenvalue")
    axes.semilogx(section["features"], section["top_eigenvalues"], "o-", label="measured")
    axes.axhline(section["top_eigenvalue_limit"], color=GUIDE_COLOUR, linestyle="--", label="limit")
    add_legend(axes)
    yield "top-eigenvalue", figure
