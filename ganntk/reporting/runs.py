"""What a report knows of a run, finished or not. It reads the run directory and nothing else."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ganntk.config.data import DATA_NAMES
from ganntk.config.resolved import ResolvedSettings
from ganntk.storage.checkpoint import Checkpoint
from ganntk.storage.image_files import COPIES
from ganntk.storage.records import Metrics, Summary
from ganntk.storage.run_directory import RunDirectory, get_recorded_settings

RESULT_KEYS = (
    *("step", "seconds", "loss", "certified", "min_grad_norm_sq", "bound", "slope"),
    *("images", "copies_found", "left_out", "noise"),
)


def get_certified_phase(log: Sequence[Metrics]) -> list[Metrics]:
    """The lines of the certified phase with which `log` ends, if it ends with one."""
    if not log or log[-1]["phase"] != "certified":
        return []
    start = log[-1]["step"] - log[-1]["phase_step"]
    return [line for line in log if line["step"] > start]


def fit_slope(log: Sequence[Metrics]) -> float | None:
    """Of log min ‖G‖² against log T in the certified phase, with each decade weighted equally."""
    lines = [x for x in get_certified_phase(log) if x["certified"] and x["min_grad_norm_sq"]]
    if len(lines) < 3:
        return None
    steps, norms = np.log([(x["phase_step"], x["min_grad_norm_sq"]) for x in lines]).T
    uniform = np.linspace(steps[0], steps[-1], 100)
    return float(np.polyfit(uniform, np.interp(uniform, steps, norms), 1)[0])


def get_series(log: Sequence[Metrics], key: str) -> np.ndarray:
    """NaN where a line has no value."""
    return np.array([line.get(key) for line in log], float)


@dataclass(frozen=True)
class RunView:
    directory: RunDirectory
    name: str
    share: bool  # nothing of the training images or of this machine may be shown

    @functools.cached_property
    def checkpoint(self) -> Checkpoint | None:
        return self.directory.read_checkpoint()

    @functools.cached_property
    def private_settings(self) -> ResolvedSettings:
        """What the run did, whatever its config.toml says now."""
        return get_recorded_settings(self.checkpoint) or self.directory.read_settings()

    @functools.cached_property
    def settings(self) -> ResolvedSettings:
        if self.share and self.private_settings.data.source not in DATA_NAMES:
            return self.private_settings.replace(data={"source": "(left out)"})
        return self.private_settings

    @property
    def metadata(self) -> dict[str, Any]:
        return self.checkpoint.metadata if self.checkpoint else {}

    @functools.cached_property
    def log(self) -> list[Metrics]:
        return self.directory.read_metrics()

    @functools.cached_property
    def summary(self) -> Summary | None:
        """None while the run, or an extension of it, is in progress."""
        summary = self.directory.read_summary()
        return summary if summary and self.log and summary["step"] >= self.log[-1]["step"] else None

    @functools.cached_property
    def evaluation(self) -> dict[str, Any] | None:
        return self.directory.read_evaluation() if self.summary else None

    @functools.cached_property
    def outputs(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The latest D of each real in the batch, and of each generated image."""
        if self.checkpoint is None or not self.checkpoint.arrays["step"]:
            return None
        outputs, count = self.checkpoint.arrays["stats.outputs"], self.settings.train.count
        return outputs[:-count], outputs[-count:]

    @property
    def separated_loss(self) -> float | None:
        """p: the squared loss when D separates the two sets. It is about p² when D cannot."""
        is_plain = (
            self.settings.discriminator.loss == "squared" and not self.settings.neighbours.count
        )
        if self.outputs is None or not is_plain:
            return None
        return len(self.outputs[1]) / sum(map(len, self.outputs))

    @functools.cached_property
    def was_guarded(self) -> bool:
        """Without a record of its settings, only a finished run that kept no copy is trusted."""
        if "settings" in self.metadata:
            return self.settings.train.guard
        has_copy_list = any(self.directory.path.glob(f"images*/{COPIES}"))
        is_clean = self.summary is not None and not self.summary["copies"] and not has_copy_list
        return self.settings.train.guard and is_clean

    @property
    def grids(self) -> dict[int, Path]:
        """Without the guard, any grid may show training images."""
        return {} if self.share and not self.was_guarded else self.directory.list_grids()

    def describe_outcome(self) -> str:
        if not self.log:
            return "The run has not taken a step yet."
        last, summary = self.log[-1], self.summary
        if summary is None:
            opening = f"Unfinished, at step {last['step']:,} of {self.settings.train.steps:,}"
        else:
            opening = f"{summary['outcome'].capitalize()} after {summary['step']:,} steps"
            opening += f" with {summary['images']:,} images"
            if copy_count := len(summary["copies"]):
                opening += f", {copy_count} of them copies of training images"
            elif "modes" in summary:
                opening += f" that cover {summary['covered']} of {summary['modes']} modes"
            elif summary.get("noise"):
                opening += " that are noise"
            else:
                opening += ", none a copy of a training image"
        if last["certified"]:
            is_whole = last["phase_step"] == last["step"]
            scope = "every step" if is_whole else f"each of the last {last['phase_step']:,} steps"
            return f"{opening}; the convergence bound is certified at {scope}."
        if last["phase"] == "certified":
            return f"{opening}; the rate is too large for the convergence bound to be certified."
        return f"{opening}; no convergence bound is claimed."


def collect_results(run: RunView) -> dict[str, Any]:
    """From a run's summary and evaluation or, until it has finished, from its log."""
    record: Mapping[str, Any] = run.summary or (run.log[-1] if run.log else {})
    row = {key: record.get(key) for key in RESULT_KEYS}
    if not row["certified"]:  # the minimum over changing losses says nothing
        row["min_grad_norm_sq"] = None
    evaluation = run.evaluation["figures"]["generated"] if run.evaluation else {}
    return row | {key: x for key, x in evaluation.items() if key != "count"}
