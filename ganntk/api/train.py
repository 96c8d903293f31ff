"""Train: descend from noise and fill a run directory, or continue from its checkpoint."""

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optax

from ganntk.backend.cluster import Cluster
from ganntk.backend.devices import diagnose_unused_gpu, use_devices
from ganntk.config.data import DEMO
from ganntk.config.files import format_settings, load_settings
from ganntk.config.resolved import ResolvedSettings
from ganntk.config.settings import Settings
from ganntk.errors import InputError, format_argument
from ganntk.optimization.terms import LossTerm
from ganntk.progress import SILENT, Progress
from ganntk.storage import outputs
from ganntk.storage.checkpoint import Checkpoint
from ganntk.storage.records import Metrics, Summary
from ganntk.storage.run_directory import RunDirectory, open_run
from ganntk.training import provenance
from ganntk.training.auto_method import choose_larger_size
from ganntk.training.calibration import calibrate_times
from ganntk.training.finalize import finalize_run
from ganntk.training.logger import Callback, TrainingLogger
from ganntk.training.plan import Customization, TrainingPlan, build_plan
from ganntk.training.run_data import DataArgument, get_source, load_data, load_run_data
from ganntk.training.serialization import restore_state
from ganntk.training.trainer import build_state_template, compile_plan
from ganntk.types import Pixels, SeedPath


@dataclass(frozen=True)
class TrainResult:
    """What `train` returns.

    Attributes:
        settings: The resolved settings.
        terms: The loss terms, with λ resolved. A dry run gives the defaults, to add your own to.
        memory: The estimated peak memory, in bytes.
        folder: The run directory; None after a dry run, and in the other processes of a cluster.
        images: uint8 (N, H, W, C), tested for copies; None after a dry run.
        summary: As in summary.json; empty after a dry run.
        metrics: The lines of metrics.jsonl.

    Example:
        >>> import ganntk
        >>> result = ganntk.train("theorem", count=4, steps=2)
        >>> result.images.shape, [line["step"] for line in result.metrics]
        ((4, 28, 28, 1), [1, 2])
    """

    settings: ResolvedSettings
    terms: tuple[LossTerm, ...]
    memory: int
    folder: Path | None = None
    images: Pixels | None = None
    summary: Summary | dict[str, Any] = field(default_factory=dict)
    metrics: list[Metrics] = field(default_factory=list)


def train(
    config: str | Path | None = None,
    *,
    data: DataArgument | None = None,
    labels: Any = None,
    out: str | Path | None = None,
    count: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    dry_run: bool = False,
    weights: str | Path | None = None,
    device: str = "all",
    cluster: Cluster | None = None,
    terms: Sequence[LossTerm] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    callback: Callback | None = None,
    progress: Progress = SILENT,
) -> TrainResult:
    """Descend from noise to new images, and write a run directory.

    Args:
        config: A preset's name, or a TOML file.
        data: The training images: a path, a data set's name, or an array of shape (N, H, W),
            (N, H, W, C) or (N, C, H, W). By default, the bundled Fashion-MNIST images.
        labels: For an array, the class of each image, as (N,) integers or names.
        out: The run directory. By default, the next free outputs/NNN-name.
        count: How many images to make.
        steps: The total number of steps. With `resume`, a larger number extends the run.
        seed: The random seed.
        overrides: Any settings, by dotted key, such as {"data.size": 48}.
        resume: A run to continue. Pass its array, `terms` and `optimizer` again if it had them.
        dry_run: Resolve the settings and estimate the memory, but write nothing.
        weights: A directory with DINOv2's weights. By default they are downloaded once.
        device: "all", "cpu", or card numbers such as "0,2".
        cluster: The processes of a distributed run.
        terms: Loss terms that replace those which the settings describe.
        optimizer: An optax optimiser that replaces `train.optimizer` before the certified phase.
        callback: Called with a `StepEvent` at each logged step. It can stop the run.
        progress: Receives messages and progress.

    Returns:
        A `TrainResult`. A shortfall is not an exception: read `summary["left_out"]` and
        `summary["noise"]`.

    Example:
        >>> import numpy as np, optax, ganntk
        >>> images = np.random.default_rng(0).random((32, 8, 8, 3))
        >>> result = ganntk.train(data=images, count=4, steps=4, optimizer=optax.lion(0.02))
        >>> result.images.shape, result.summary["certified"]
        ((4, 8, 8, 3), True)
    """
    start_time, customization = time.monotonic(), Customization(terms, optimizer)
    arguments = {
        "data.source": get_source(data),
        "train.count": count,
        "train.steps": steps,
        "train.seed": seed,
    }
    given = dict(overrides or {}) | {key: x for key, x in arguments.items() if x is not None}
    output_directory = outputs.parse_output_directory(out)
    run = None if resume is None else open_run(resume)
    if run and (
        config or output_directory or given.keys() - provenance.EDITABLE_KEYS - {"train.steps"}
    ):
        raise InputError(
            "a resumed run keeps its settings; only `steps`, `data`, train.seconds, "
            "train.tolerance, train.log_every and train.checkpoint_every can change",
            f"or start a new run with {format_argument('config', run.path / outputs.CONFIG)}",
        )
    settings = _read_resumed_settings(run, given) if run else load_settings(config, given)

    with ExitStack() as stack:
        devices = stack.enter_context(use_devices(device, cluster, settings.train.dtype))
        is_writer = devices.is_primary and not dry_run
        if is_writer and output_directory:
            outputs.check_empty(output_directory)
        if is_writer and run:
            stack.enter_context(run.lock())
        checkpoint = _open_checkpoint(run, customization) if run else None
        if run:
            fingerprint = checkpoint.fingerprint if checkpoint else None
            dataset = load_run_data(run, settings, fingerprint, data, labels, progress)
        else:
            dataset = load_data(settings, data, labels, progress)
            if not devices.is_cpu and (side := choose_larger_size(settings, dataset, terms)):
                settings = settings.replace(data={"size": side})
                dataset = load_data(settings, data, labels, progress)
        plan = build_plan(
            settings, dataset, devices, customization, outputs.parse_path(weights), progress
        )
        _announce_plan(plan, device, progress)
        if dry_run:
            plan = calibrate_times(plan)
            return TrainResult(plan.settings, plan.terms, plan.memory)
        trainer = compile_plan(plan)
        plan, seed_path = trainer.plan, SeedPath(settings.train.seed)
        progress.say(format_settings(plan.settings))

        if run and checkpoint:
            provenance.check_customization_unchanged(run, checkpoint, plan)
            state = restore_state(build_state_template(plan), plan.step.optimizer, checkpoint, run)
            start_time -= checkpoint.seconds
        else:
            state = trainer.init_state(seed_path, progress)
        if is_writer:
            run = run or _create_run(output_directory, config, settings, stack)
            stack.enter_context(_add_resume_note(run))
        else:
            run = None
        logger = TrainingLogger(trainer, run, start_time, callback)
        state, interruption = logger.log_steps(state, seed_path, progress)
        images, summary = finalize_run(
            trainer, state, interruption, seed_path, logger, run, progress
        )
    folder, metrics = (run.path, run.read_metrics()) if run else (None, [])
    return TrainResult(plan.settings, plan.terms, plan.memory, folder, images, summary, metrics)


def _read_resumed_settings(run: RunDirectory, given: Mapping[str, Any]) -> ResolvedSettings:
    stored_steps, settings = run.read_settings().train.steps, run.read_settings(given)
    if settings.train.steps < stored_steps:
        raise InputError(
            f"{run.path} is set to take {stored_steps} steps; `steps` can only add to that"
        )
    if settings.train.steps == stored_steps:
        return settings
    stored = settings.replace(train={"steps": stored_steps})
    return provenance.extend_settings(stored, settings.train.steps)


def _open_checkpoint(run: RunDirectory, customization: Customization) -> Checkpoint | None:
    """None if the run was killed before its first checkpoint."""
    checkpoint = run.read_checkpoint()
    provenance.check_resumable(run, checkpoint)
    provenance.check_customization_given(run, checkpoint, customization)
    return checkpoint


def _announce_plan(plan: TrainingPlan, device: str, progress: Progress) -> None:
    progress.say(f"data: {plan.dataset.describe()} from {plan.settings.data.source}")
    for note in plan.dataset.notes:
        progress.say(f"note: {note}")
    progress.say(
        f"device: {plan.devices.describe()}, {plan.settings.kernel.engine} engine, "
        f"about {plan.memory / 1e9:.1f} GB"
    )
    if device == "all" and (diagnosis := diagnose_unused_gpu()):
        progress.say(f"warning: {diagnosis}")


def _create_run(
    directory: Path | None, config: str | Path | None, settings: Settings, stack: ExitStack
) -> RunDirectory:
    """A directory for a new run, locked until `stack` closes."""
    source = settings.data.source
    name = Path(config).stem if config else "demo" if source == DEMO else Path(source).stem
    directory = directory or outputs.create_numbered_directory(outputs.OUTPUTS, name)
    run = RunDirectory(outputs.create_output_directory(directory))
    stack.enter_context(run.lock())
    outputs.check_empty(run.path)  # another process may have taken it during compilation
    return run


@contextmanager
def _add_resume_note(run: RunDirectory) -> Generator[None]:
    """After an interruption or a full disk, say how to continue."""
    try:
        yield
    except (KeyboardInterrupt, OSError) as error:
        if (run.path / outputs.CONFIG).exists():
            error.add_note(f"continue with: ganntk train {format_argument('resume', run.path)}")
        raise
