"""What each command prints when it is done."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ganntk.errors import GanntkError

if TYPE_CHECKING:
    from ganntk.api.sample import SampleResult
    from ganntk.api.train import TrainResult


def format_table(rows: Mapping[str, str]) -> str:
    indent = "\n" + " " * 13
    return "\n".join(
        f"{name + ':':<13}{text.replace('\n', indent)}" for name, text in rows.items() if text
    )


def _format_copies(found: int, total: int, left_out: int, *, kept: bool) -> str:
    text = f"{found} of {total} ({found / total:.0%})"
    if kept:
        return f"{text} are copies of training images, kept and listed in copies.txt"
    return f"{text} at first; {found - left_out} replaced, {left_out} left out" if found else text


def check_shortfall(left_out: int) -> None:
    if left_out:
        raise GanntkError(
            f"{left_out} images were left out: every attempt at them copied a training image",
            "more, or more varied, training images leave more room for new ones",
        )


def check_noise(summary: Mapping[str, Any]) -> None:
    from ganntk.training.outcome import NOISE_ERROR

    if summary["noise"]:
        raise GanntkError(*NOISE_ERROR)


def format_training(result: "TrainResult") -> str:
    from ganntk.reporting import page, tables
    from ganntk.storage.run_directory import RunDirectory

    assert result.folder is not None
    run = RunDirectory(result.folder)
    summary: Mapping[str, Any] = result.summary
    totals = f"{summary['step']:,} steps in {summary['seconds']:.0f} s, loss {summary['loss']:.4f}"
    rows = {summary["outcome"]: totals, **tables.describe_convergence(summary)}
    if "modes" in summary:
        rows["modes"] = (
            f"{summary['covered']} of {summary['modes']} covered; "
            f"{summary['near']:.0%} of the points lie within three deviations of one"
        )
    else:
        total, kept = result.settings.train.count, bool(summary["copies"])
        rows["copies"] = _format_copies(
            summary["copies_found"], total, summary["left_out"], kept=kept
        )
    if (check := summary.get("check")) and check["images"]:
        rows["generator"] = f"{check['copies']} of {check['images']:,} images are copies, so " + (
            "it can be sampled without the training images"
            if check["passed"]
            else "sampling needs the training images, to replace them"
        )
    rows |= {
        "skipped": "\n".join(f"{name}: {reason}" for name, reason in summary["skipped"].items()),
        "report": str(run.path / page.PAGE),
        "grid": str(run.get_grid_path(summary["step"])) if summary["images"] else "",
        "images": f"{run.images_path} ({summary['images']})",
    }
    return format_table(rows)


def format_samples(result: "SampleResult") -> str:
    total, kept = result.count + result.left_out, bool(result.copies)
    copies = _format_copies(result.copies_found, total, result.left_out, kept=kept)
    return format_table(
        {
            "seed": "" if result.seed is None else str(result.seed),
            "copies": copies if result.tested else "not tested: the training images are gone",
            **{path.suffix[1:]: str(path) for path in result.previews},
            "images": f"{result.folder} ({result.count:,})",
        }
    )


def format_evaluation(result: Mapping[str, Any]) -> str:
    from ganntk.reporting import tables

    rows, sentences = tables.tabulate_evaluation(result)
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        [
            *(label.ljust(width) + "".join(f" {x:>15}" for x in cells) for label, *cells in rows),
            "",
            *dict.fromkeys([*sentences, *result["remarks"]]),
            f"Each image beside its nearest training images: {result['sheet']}",
        ]
    )


def _format_columns(rows: Mapping[str, Sequence[float]]) -> str:
    return "\n".join(
        f"{name:<17}"
        + "".join(f"{value:>9.5g}" if value % 1 == 0 else f"{value:>9.3g}" for value in values)
        for name, values in rows.items()
    )


def _format_slope(slope: float | None) -> str:
    return "no slope" if slope is None else f"slope {slope:.2f} (theory: -0.5)"


def format_kernel(result: Mapping[str, Any]) -> str:
    gram, time = result["gram"], result["time"]
    finite, features = result["finite_width"], result["random_features"]
    values, condition = gram["eigenvalues"], gram["condition_number"]
    floor = "at least" if gram["least_diagonal"] >= gram["diagonal_floor"] * (1 - 1e-6) else "BELOW"
    advice = "about right"
    if not 1 / 4 <= time["chosen"] / time["automatic"] <= 4:
        small = time["chosen"] < time["automatic"]
        advice = "too small: expect speckle" if small else "too large: expect noise"
    safe_range = (
        f"from width {finite['safe_width']}" if finite["safe_width"] else "at no width tried"
    )
    return format_table(
        {
            "data": f"{result['data']}, {result['duplicates']:,} duplicates",
            "layers": f"{', '.join(result['layers'])} ({result['engine']} engine)",
            "spectrum": f"of {gram['images']} images: from {values[-1]:.3g} to {values[0]:.3g}, "
            + (f"condition number {condition:.3g}" if condition else "singular, as with duplicates")
            + f"\n{'' if gram['positive_semidefinite'] else 'NOT '}positive semi-definite"
            + f"\nsmallest diagonal {gram['least_diagonal']:.3g}, "
            + f"{floor} the bias variance {gram['diagonal_floor']:g}",
            "time": f"{time['chosen']:g} (automatic: {time['automatic']:g}), {advice}\n"
            f"D separates reals from noise by {time['chosen_from_noise']:.2f}, "
            f"and from other reals by {time['chosen_from_reals']:.2f}",
            "finite": _format_columns(
                {
                    "width": finite["widths"],
                    "error of J J^T": finite["errors"],
                    "min eigenvalue": finite["least_eigenvalues"],
                }
            )
            + f"\n{_format_slope(finite['slope'])}; the smallest eigenvalue stays above 3/4 of "
            + f"its limit {finite['least_eigenvalue_limit']:.3g} {safe_range}",
            "features": _format_columns(
                {
                    "k": features["features"],
                    "error": features["errors"],
                    "sqrt(log d / k)": features["rates"],
                    "top eigenvalue": features["top_eigenvalues"],
                }
            )
            + f"\n{_format_slope(features['slope'])}; "
            + f"the top eigenvalue's limit is {features['top_eigenvalue_limit']:.3g}",
            "files": f"{result['folder']}: plots, {', '.join(result['arrays'])}",
        }
    )
