"""The files of a run."""

import json
import os
import shutil
import tomllib
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from filelock import FileLock, Timeout

from ganntk.config.check import check_settings
from ganntk.config.files import format_settings, load_tree, locate_source
from ganntk.config.resolved import ResolvedSettings
from ganntk.errors import InputError, format_argument
from ganntk.storage.atomic import append_atomic, rename_aside, write_atomic, write_json
from ganntk.storage.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from ganntk.storage.image_files import COPIES, append_copies, write_images, write_png
from ganntk.storage.outputs import CONFIG, OUTPUTS
from ganntk.storage.records import Metrics, Summary
from ganntk.types import Pixels

METRICS, CHECKPOINT, SUMMARY = "metrics.jsonl", "checkpoint.safetensors", "summary.json"
REALS, NEAREST, EVALUATION = "reals.png", "nearest.png", "evaluation.json"
GENERATOR, LOCK = "generator.safetensors", ".lock"
SUMMARY_KEYS = {"step", "outcome", "images", "copies_found", "left_out", "copies"}


def open_run(path: str | Path | None) -> "RunDirectory":
    """An existing run; by default the one in outputs/ that was started last."""
    if path is None:
        configs = list(OUTPUTS.glob(f"*/{CONFIG}"))
        if not configs:
            raise InputError(f"there is no run in {OUTPUTS}/", "name one, or train one first")
        return RunDirectory(max(configs, key=lambda x: (x.stat().st_mtime_ns, x)).parent)
    directory = Path(path).expanduser()
    if not (directory / CONFIG).is_file():
        raise InputError(f"{directory} is not a run: it has no {CONFIG}")
    return RunDirectory(directory)


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def images_path(self) -> Path:
        return self.path / "images"

    @property
    def generator_path(self) -> Path:
        return self.path / GENERATOR

    def get_generator_path(self, step: int) -> Path:
        """Where the generator of `step` is kept once the run has been extended."""
        return self.generator_path.with_stem(f"generator-{step:06d}")

    @contextmanager
    def lock(self) -> Generator[None]:
        """The system releases the lock when its process dies, so a killed run is never locked."""
        try:
            held = FileLock(self.path / LOCK, blocking=False).acquire()
        except Timeout:
            raise InputError(f"another process is writing {self.path}") from None
        with held:
            yield

    def read_settings(self, overrides: Mapping[str, Any] | None = None) -> ResolvedSettings:
        """The settings in config.toml, which a user may have edited."""
        return check_settings(load_tree(self.path / CONFIG, overrides or {}), ResolvedSettings)

    def write_settings(self, settings: ResolvedSettings) -> None:
        write_atomic(self.path / CONFIG, format_settings(settings).encode(errors="replace"))

    def read_checkpoint(self) -> Checkpoint | None:
        path = self.path / CHECKPOINT
        checkpoint = read_checkpoint(path) if path.exists() else None
        if checkpoint and not {"step", "params", "stats.outputs"} <= checkpoint.arrays.keys():
            raise InputError(f"{path} is not the checkpoint of a run", "restore it from a backup")
        return checkpoint

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """The log is synced first, so it is never behind the checkpoint."""
        with (self.path / METRICS).open("ab") as log:
            os.fsync(log.fileno())
        write_checkpoint(self.path / CHECKPOINT, checkpoint)

    def read_metrics(self) -> list[Metrics]:
        """The complete lines of the log. A last line without its newline is still being written."""
        path = self.path / METRICS
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            return [_add_phase(json.loads(line)) for line in lines if line.strip()]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error

    def append_metrics(self, record: Metrics) -> None:
        append_atomic(self.path / METRICS, json.dumps(record, allow_nan=False).encode() + b"\n")

    def truncate_metrics(self, step: int) -> None:
        """Drop the lines after the checkpoint's `step`, which will be logged again."""
        path, kept_count = self.path / METRICS, sum(x["step"] <= step for x in self.read_metrics())
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        write_atomic(path, b"".join([line for line in lines if line.strip()][:kept_count]))

    def get_grid_path(self, step: int) -> Path:
        return self.path / "grids" / f"{step:06d}.png"

    def list_grids(self) -> dict[int, Path]:
        """By step, in order. Other files in the directory are not ours."""
        steps = (int(x.stem) for x in self.path.glob("grids/*.png") if x.stem.isdecimal())
        return {x: self.get_grid_path(x) for x in sorted(steps) if self.get_grid_path(x).is_file()}

    def write_grid(self, step: int, grid: np.ndarray) -> None:
        self.get_grid_path(step).parent.mkdir(exist_ok=True)
        write_png(self.get_grid_path(step), grid)

    def check_finished(self) -> None:
        if self.read_summary() is None:
            raise InputError(
                f"{self.path} has not finished",
                f"continue training with {format_argument('resume', self.path)}",
            )

    def read_summary(self) -> Summary | None:
        """It is written last, so it exists only once the images do. A damaged one is rebuilt."""
        if not (self.path / SUMMARY).exists():
            return None
        summary = self._read_json(SUMMARY)
        if summary and summary.keys() >= SUMMARY_KEYS:
            return cast(Summary, _add_phase(summary))
        return self._rebuild_summary()

    def read_evaluation(self) -> dict[str, Any] | None:
        """None if there is none or it is damaged: `evaluate` writes it again."""
        evaluation = self._read_json(EVALUATION)
        return evaluation if evaluation and "figures" in evaluation else None

    def _read_json(self, name: str) -> dict[str, Any] | None:
        try:
            value = json.loads((self.path / name).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return value if isinstance(value, dict) else None

    def _rebuild_summary(self) -> Summary:
        log, settings = self.read_metrics(), self.read_settings().train
        if not log:
            raise InputError(f"{self.path / SUMMARY} is damaged, and {METRICS} is empty")
        listing = self.images_path / COPIES
        copies = listing.read_text(encoding="utf-8").split() if listing.exists() else []
        image_count = min(len(list(self.images_path.glob("[0-9]*.png"))), settings.count)
        left_out = settings.count - image_count
        outcome = {
            "outcome": "finished" if log[-1]["step"] == settings.steps else "stopped",
            "images": image_count,
            "copies_found": len(copies) + left_out,
            "left_out": left_out,
            "copies": copies,
        }
        return cast(Summary, {**log[-1], **outcome})

    def write_result(self, images: Pixels, summary: Summary) -> None:
        """An earlier result, with whatever a user has added to it, is renamed to images-STEP."""
        staging = self.path / ".images.partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        write_images(staging, images, summary.get("classes", ()))
        append_copies(staging, summary["copies"])
        earlier_step = self.get_result_step()
        if earlier_step == summary["step"] and _is_subset(staging, self.images_path):
            shutil.rmtree(staging)
        else:
            if os.path.lexists(self.images_path):
                rename_aside(self.images_path, f"images-{earlier_step or 0:06d}")
            staging.rename(self.images_path)
            if (evaluation := self.path / EVALUATION).exists():
                rename_aside(evaluation, f"evaluation-before-{summary['step']:06d}.json")
        write_json(self.path / SUMMARY, summary)

    def get_result_step(self) -> int | None:
        """The step at which the current images and generator were written."""
        summary = self.read_summary()
        return summary["step"] if summary else None


def get_recorded_settings(checkpoint: Checkpoint | None) -> ResolvedSettings | None:
    """The settings with which `checkpoint` was computed. Format version 1 has no such record."""
    if checkpoint is None or "settings" not in checkpoint.metadata:
        return None
    tree = tomllib.loads(checkpoint.metadata["settings"])
    tree["data"]["source"] = locate_source(tree["data"]["source"], Path())
    return check_settings(tree, ResolvedSettings)


def _add_phase(record: dict[str, Any]) -> Any:
    """Version 1 has one phase, and only plain descent on a fixed loss logs `beta`."""
    phase = "certified" if "beta" in record else "stochastic"
    return record | {
        "phase": record.get("phase", phase),
        "phase_step": record.get("phase_step", record["step"]),
    }


def _is_subset(directory: Path, other: Path) -> bool:
    """Whether `other` holds every file of `directory`, with the same content."""
    return other.is_dir() and all(
        (other / path.name).is_file() and (other / path.name).read_bytes() == path.read_bytes()
        for path in directory.iterdir()
    )
