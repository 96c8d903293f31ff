"""Metrics as rows of text, for the terminal and for the report alike."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from ganntk.config.files import format_value
from ganntk.reporting.runs import RunView, collect_results

type Rows = list[list[str]]  # the first is the header

# For each key of an evaluation: its label and its format.
EVALUATION_FORMATS = {
    "count": ("images", "{count:,}"),
    "resnet_relative_kid": (
        "ResNet-18 relative KID",
        "{resnet_relative_kid:z.3f} ± {resnet_relative_kid_error:.3f}",
    ),
    "relative_kid": ("DINOv2 relative KID", "{relative_kid:z.3f} ± {relative_kid_error:.3f}"),
    "kid": ("DINOv2 KID", "{kid:z.2f} ± {kid_error:.2f}"),
    "frechet": ("DINOv2 Fréchet", "{frechet:.0f}"),
    **{name: (name, f"{{{name}:.2f}}") for name in ("precision", "recall", "density", "coverage")},
    "pixel_frechet": ("pixel Fréchet", "{pixel_frechet:z.1f}"),
    "luma_ratio": ("luma ratio", "{luma_ratio:.2f}"),
    "chroma_ratio": ("chroma ratio", "{chroma_ratio:.2f}"),
    "copy_rate": ("copy rate", "{copy_rate:.1%}"),
    "am_ssim": ("AM-SSIM", "{am_ssim:.3f}"),
    "best_ssim": ("best SSIM", "{best_ssim:.3f}"),
}
COMPARISON_LABELS = {
    "step": "steps",
    "seconds": "seconds",
    "loss": "loss",
    "min_grad_norm_sq": "certified min ‖G‖²",
    "slope": "its log-log slope",
    "copies_found": "copies found",
}


def tabulate_evaluation(result: Mapping[str, Any]) -> tuple[Rows, list[str]]:
    """The table, and the sentences that accompany it."""
    sets = result["figures"]
    rows = [["", *sets]] + [
        [label, *(template.format(**row) if key in row else "-" for row in sets.values())]
        for key, (label, template) in EVALUATION_FORMATS.items()
        if key in sets["generated"]
    ]
    reals = (
        "training images, which the generator saw"
        if result["reals_seen"]
        else "real images that the generator never saw"
    )
    sentences = [f"Compared with {result['reals']:,} {reals}."]
    if encoder := result.get("encoder"):
        sentences.append(describe_encoder(encoder))
    if classifier := result.get("classifier"):
        sentences.append(_describe_classifier(classifier))
    return rows, sentences


def describe_encoder(repository: str) -> str:
    return (
        f"Training used {repository}, so the metrics on that network are biased in favour of "
        "the generated images. Compare by the other network's."
    )


def _describe_classifier(classifier: Mapping[str, Any]) -> str:
    counts, gain = classifier["counts"], classifier["gain"]
    real, synthetic, both = (
        "{accuracy:.1%} ± {error:.1%}".format(**classifier[name])
        for name in ("real", "synthetic", "both")
    )
    verdict = "no clear change"
    if abs(gain["accuracy"]) > 2 * gain["error"]:
        verdict = "they help" if gain["accuracy"] > 0 else "they harm"
    return (
        f"On {counts['held_out']:,} held-out images of {classifier['classes']} classes, a "
        f"classifier scores {real} from {counts['real']:,} real images, {synthetic} from "
        f"{counts['synthetic']:,} synthetic ones, and {both} from both. Adding them gives "
        f"{100 * gain['accuracy']:+z.1f} ± {100 * gain['error']:.1f} points: {verdict}."
    )


def describe_convergence(record: Mapping[str, Any]) -> dict[str, str]:
    """From a summary, or from the last line of a log."""
    minimum, step_count = record["min_grad_norm_sq"], record["phase_step"]
    if record["certified"]:
        scope = "all" if step_count == record["step"] else "the last"
        bound = "" if record["bound"] is None else f" <= bound {record['bound']:.3g}"
        rows = {
            "certified": f"min |grad|^2 {minimum:.3g}{bound}, over {scope} {step_count:,} steps\n"
            "this certifies stationarity of the final, frozen loss, and not image quality"
        }
        if record.get("slope") is not None:
            rows["slope"] = f"{record['slope']:.2f} on log-log axes; the bound's is -0.5"
    else:
        rows = {"gradient": f"|grad|^2 {record['grad_norm_sq']:.3g}; no bound is claimed"}
    if record.get("outcome") in ("converged", "stalled"):
        is_met = record["outcome"] == "converged"
        verdict = "met" if is_met else "not met, and any further decrease is below rounding error"
        rows["tolerance"] = f"{record['tolerance']:.3g}: {verdict}"
    if "failed_step" in record:
        rows["rate"] = (
            f"not certified: step {record['failed_step']} lowered the loss too little; "
            f"it needed a rate of about {record['safe_rate']:.3g} or less"
        )
    if unmet := [name for name, holds in record.get("assumptions", {}).items() if not holds]:
        rows["theorem"] = f"it assumes {', '.join(unmet)}: not so in this run"
    return rows


def tabulate_comparison(groups: Mapping[str, Sequence[RunView]]) -> Rows:
    """A column for each group: the mean over its seeds, ± their standard deviation."""

    def format_cell(values: list[Any]) -> str:
        if None in values:
            return "-"
        deviation = f" ± {statistics.stdev(values):.2g}" if len(values) > 1 else ""
        return f"{statistics.mean(values):z.5g}{deviation}"

    columns = [[collect_results(run) for run in runs] for runs in groups.values()]
    labels = COMPARISON_LABELS | {key: label for key, (label, _) in EVALUATION_FORMATS.items()}
    rows = [
        [label, *(format_cell([x.get(key) for x in runs]) for runs in columns)]
        for key, label in labels.items()
    ]
    seeds = [", ".join(str(run.settings.train.seed) for run in runs) for runs in groups.values()]
    return [["", *groups], ["seeds", *seeds], *(row for row in rows if set(row[1:]) != {"-"})]


def tabulate_differences(groups: Mapping[str, Sequence[RunView]]) -> Rows:
    """The settings in which the groups differ."""
    tables = [runs[0].settings.flatten() for runs in groups.values()]
    rows = [
        [key, *(format_value(x[key]) for x in tables)] for key in tables[0] if key != "train.seed"
    ]
    return [["", *groups], *(row for row in rows if len(set(row[1:])) > 1)]
