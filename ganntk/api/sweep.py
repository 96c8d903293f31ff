"""Sweep: train every combination of some settings, and tabulate and compare the results."""

import hashlib
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ganntk.api.evaluate import evaluate as evaluate_run
from ganntk.api.sample import parse_seeds
from ganntk.api.sweep_grid import SweepRun, build_runs
from ganntk.api.train import train
from ganntk.backend.devices import use_devices
from ganntk.config.files import load_settings
from ganntk.config.settings import ARRAY_SOURCE, Settings
from ganntk.errors import GanntkError, InputError
from ganntk.progress import SILENT, Progress
from ganntk.reporting import results
from ganntk.reporting.page import write_report
from ganntk.reporting.runs import RunView, collect_results
from ganntk.storage import outputs
from ganntk.storage.atomic import write_atomic
from ganntk.storage.run_directory import RunDirectory
from ganntk.storage.sweep_directory import RESULTS_CSV, RESULTS_LATEX, SweepDirectory
from ganntk.training.dataset_cache import DatasetCache, get_loading_key
from ganntk.training.run_data import DataArgument, get_source, load_data, load_run_data


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` returns.

    Attributes:
        folder: The directory that holds the runs, results.csv and results.tex.
        rows: The rows of results.csv, as dicts. "run" is the name of a run's directory.
        report: The comparison page; None if no run finished.
        failures: The error of each run that failed, by its name.

    Example:
        >>> import ganntk
        >>> result = ganntk.sweep("theorem", count=4, steps=2, out="one-seed")
        >>> [row["run"] for row in result.rows], result.failures
        (['seed=0'], {})
    """

    folder: Path
    rows: list[dict[str, Any]]
    report: Path | None

    @property
    def failures(self) -> dict[str, str]:
        return {row["run"]: row["error"] for row in self.rows if row["error"]}

    def check_failures(self) -> None:
        """Raise a `GanntkError` that lists the failures, if there are any."""
        if failures := self.failures:
            lines = "".join(f"\n  {name}: {message}" for name, message in failures.items())
            raise GanntkError(f"{len(failures)} of {len(self.rows)} runs failed:{lines}")


def sweep(
    config: str | Path | None = None,
    *,
    out: str | Path,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: str | Sequence[int] | None = None,
    data: DataArgument | None = None,
    labels: Any = None,
    count: int | None = None,
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    evaluate: bool = False,
    held_out: DataArgument | None = None,
    weights: str | Path | None = None,
    device: str = "all",
    progress: Progress = SILENT,
) -> SweepResult:
    """Train a run for each combination and seed, and write results.csv, results.tex and a report.

    A repeated call skips the finished runs and resumes the others.

    Args:
        config: A preset's name, or a TOML file.
        out: The directory of the sweep.
        grid: The values to try, by dotted key, such as {"train.batch": [32, 64]}.
        seeds: Integers, or text such as "0-2". By default, the one seed of the settings.
        data: The training images, as for `train`.
        labels: For an array, the class of each image.
        count: How many images each run makes.
        steps: The number of steps of each run.
        overrides: Settings that all runs share, by dotted key.
        evaluate: Also evaluate each run. `held_out` and `weights` imply it.
        held_out: Real images that training never sees, as for `evaluate`.
        weights: A directory with the feature networks' weights, as for `evaluate`.
        device: "all", "cpu", or card numbers such as "0,2".
        progress: Receives messages and progress.

    Returns:
        A `SweepResult`. A failed run is not an exception: read its `failures`.

    Example:
        >>> import ganntk
        >>> grid = {"discriminator.time": [1, 2]}
        >>> result = ganntk.sweep("theorem", count=4, steps=2, grid=grid, out="times")
        >>> [(row["discriminator.time"], row["status"]) for row in result.rows]
        [(1, 'finished'), (2, 'finished')]
    """
    arguments = {"data.source": get_source(data), "train.count": count, "train.steps": steps}
    fixed = {key: x for key, x in [*(overrides or {}).items(), *arguments.items()] if x is not None}
    runs = build_runs(
        config, fixed, grid or {}, None if seeds is None else parse_seeds(seeds).tolist()
    )
    directory = SweepDirectory(outputs.parse_output_directory(out) or Path())
    is_evaluated = evaluate or held_out is not None or weights is not None
    reals = None if held_out is None else _add_cache(held_out)
    runner = _Runner(directory, config, _add_cache(data), labels, reals, weights, device, progress)
    rows = {run.name: _build_row(run, "pending") for run in runs}
    requested = {run.name: run.settings for run in runs if isinstance(run.settings, Settings)}
    batches = _group_by_data(runs)
    shares_data = len(batches.keys() - {None}) == 1
    runner.check_arguments(requested.values(), shares_data=shares_data)

    with directory.open(requested):
        outputs.register_outputs(directory.path, [RESULTS_CSV, RESULTS_LATEX])
        numbers = itertools.count(1)
        try:
            for batch in batches.values():
                if not shares_data:  # only one training set is in memory at a time
                    runner = replace(runner, data=_add_cache(data))
                for run in batch:
                    progress.say(f"run {next(numbers)} of {len(runs)}: {run.name}")
                    rows[run.name] = runner.complete_run(run, is_evaluated=is_evaluated)
                    _write_results(directory.path, list(rows.values()), list(run.combination))
        except KeyboardInterrupt as error:
            error.__notes__ = ["repeat the same sweep to continue it"]
            raise
        finished = [run for run in runs if rows[run.name].get("step") is not None]
        report = None
        if finished:
            run_directories = [RunDirectory(directory.path / run.name) for run in finished]
            report = write_report(
                run_directories, directory.path, labels=[x.label for x in finished]
            )
    return SweepResult(directory.path, list(rows.values()), report)


@dataclass(frozen=True)
class _Runner:
    """The arguments that all runs share."""

    directory: SweepDirectory
    config: str | Path | None
    data: DataArgument | None
    labels: Any
    held_out: DataArgument | None
    weights: str | Path | None
    device: str
    progress: Progress

    def check_arguments(self, requested: Iterable[Settings], *, shares_data: bool) -> None:
        """Raise, before anything is written, an error that every run would have."""
        with use_devices(self.device):
            if shares_data and not self.directory.is_started:
                load_data(next(iter(requested)), self.data, self.labels, self.progress)
            if self.held_out is not None:
                keys = {"data.source": get_source(self.held_out), "data.limit": 1}
                load_data(load_settings(None, keys), self.held_out, None, SILENT)

    def complete_run(self, run: SweepRun, *, is_evaluated: bool) -> results.Row:
        """Train and evaluate as far as is still needed. A failure goes into the row."""
        directory, row = RunDirectory(self.directory.path / run.name), _build_row(run, "failed")
        try:
            self._train(run, directory)
            row |= collect_results(view := RunView(directory, run.name, share=False))
            status = view.summary and view.summary["outcome"]
            if is_evaluated:
                self._evaluate(run, directory)
                row |= collect_results(RunView(directory, run.name, share=False))
            return row | {"status": status}
        except Exception as error:  # whatever one run does, the others are still worth their time
            message = error.message if isinstance(error, GanntkError) else repr(error)
            self.progress.say(f"warning: {run.name} failed: {message}")
            return row | {"error": message}

    def _train(self, run: SweepRun, directory: RunDirectory) -> None:
        if isinstance(run.settings, InputError):
            raise run.settings
        view = RunView(directory, run.name, share=False)
        common: dict[str, Any] = {"data": self.data, "labels": self.labels, "device": self.device}
        if not (directory.path / outputs.CONFIG).exists():
            train(
                self.config,
                overrides=run.overrides,
                out=directory.path,
                progress=self.progress,
                **common,
            )
        elif view.summary is None:
            train(resume=directory.path, progress=self.progress, **common)
        else:
            self._check_images_unchanged(view, run.settings)
            self.progress.say("skipped: it has finished")

    def _check_images_unchanged(self, run: RunView, settings: Settings) -> None:
        """Runs on different images must not share a table. If they are gone, none can be added."""
        try:
            load_data(settings, self.data, self.labels, self.progress)
        except InputError:
            return
        fingerprint = run.checkpoint.fingerprint if run.checkpoint else None
        load_run_data(run.directory, settings, fingerprint, self.data, self.labels, self.progress)

    def _evaluate(self, run: SweepRun, directory: RunDirectory) -> None:
        key = [_compute_identity(self.held_out), _compute_identity(self.weights)]
        if directory.read_evaluation() and self.directory.get_evaluation_key(run.name) == key:
            return
        evaluation = evaluate_run(
            directory.path,
            data=self.data,
            labels=self.labels,
            held_out=self.held_out,
            weights=self.weights,
            device=self.device,
            progress=self.progress,
        )
        self.directory.set_evaluation_key(run.name, key)
        for remark in evaluation["remarks"]:
            self.progress.say(f"note: {remark}")


def _add_cache(images: DataArgument | None) -> DataArgument:
    source = get_source(images)
    return images if source == ARRAY_SOURCE else DatasetCache(source)


def _compute_identity(argument: DataArgument | None) -> str | None:
    """A path, or the digest of an array."""
    if (source := get_source(argument)) == ARRAY_SOURCE:
        return hashlib.sha256(np.asarray(argument).tobytes()).hexdigest()
    return None if source is None else str(Path(source).expanduser().absolute())


def _group_by_data(runs: Sequence[SweepRun]) -> dict[Hashable, list[SweepRun]]:
    """Runs that load the same images. Invalid ones are under None and first, to be seen at once."""
    batches: dict[Hashable, list[SweepRun]] = {}
    for run in sorted(runs, key=lambda run: isinstance(run.settings, Settings)):
        key = get_loading_key(run.settings.data) if isinstance(run.settings, Settings) else None
        batches.setdefault(key, []).append(run)
    return batches


def _build_row(run: SweepRun, status: str) -> results.Row:
    return {"run": run.name, **run.combination, "seed": run.seed, "status": status, "error": None}


def _write_results(directory: Path, rows: Sequence[results.Row], grid_keys: Sequence[str]) -> None:
    write_atomic(directory / RESULTS_CSV, results.encode_results_csv(rows))
    write_atomic(directory / RESULTS_LATEX, results.encode_results_latex(rows, grid_keys))
