"""Runs: list the runs under a directory, with the state of each."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ganntk.config.paths import OUTPUT_MARKER
from ganntk.errors import InputError
from ganntk.reporting.runs import RunView, collect_results
from ganntk.storage.outputs import CONFIG, OUTPUTS
from ganntk.storage.run_directory import CHECKPOINT, METRICS, RunDirectory

MAX_DEPTH = 3  # from a project's directory: outputs/, a sweep, and its runs


def list_runs(directory: str | Path | None = None) -> list[dict[str, Any]]:
    """Describe each run in a directory and in the sweeps inside it, in the order of their paths.

    Args:
        directory: By default, outputs/.

    Returns:
        A dict for each run. Its "status" is the outcome of a finished run, "unfinished" or
        "damaged". See docs/experiments.md for the other keys.

    Example:
        >>> import ganntk
        >>> _ = ganntk.train("theorem", count=4, steps=2, out="trials/first")
        >>> [(run["run"], run["status"], run["step"]) for run in ganntk.list_runs("trials")]
        [('trials/first', 'finished', 2)]
    """
    root = OUTPUTS if directory is None else Path(directory).expanduser()
    if directory is not None and not root.is_dir():
        raise InputError(f"{root} is not a directory")
    return [_describe_run(path) for path in _find_runs(root, MAX_DEPTH)]


def _find_runs(directory: Path, depth: int) -> Iterator[Path]:
    """Other programs have a config.toml too. An unreadable directory is skipped."""
    names = {path.name for path in directory.glob("*")}
    if CONFIG in names and names & {OUTPUT_MARKER, CHECKPOINT, METRICS}:
        yield directory
    elif depth:
        for child in sorted(directory.glob("[!.]*/")):
            yield from _find_runs(child, depth - 1)


def _describe_run(path: Path) -> dict[str, Any]:
    run = RunView(RunDirectory(path), path.name, share=False)
    try:
        settings, results = run.directory.read_settings(), collect_results(run)
    except (InputError, OSError) as error:
        message = error.message if isinstance(error, InputError) else str(error)
        return {"run": str(path), "status": "damaged", "error": message}
    return {
        "run": str(path),
        "status": run.summary["outcome"] if run.summary else "unfinished",
        "source": settings.data.source,
        "mode": settings.train.mode,
        "seed": settings.train.seed,
        "steps": settings.train.steps,
    } | results
