"""Follows training: the progress bar, the log, the callback, the grids and the checkpoints."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ganntk.errors import GanntkError
from ganntk.metrics.copy_detection import CopyDetector
from ganntk.metrics.similarity import MIRROR_ONLY
from ganntk.optimization.state import TrainState
from ganntk.progress import Progress
from ganntk.reporting.plots import render_scatter
from ganntk.storage.checkpoint import Checkpoint
from ganntk.storage.grids import MAX_GRID_IMAGES, PLACEHOLDER_GREY, build_class_grid
from ganntk.storage.image_files import write_png
from ganntk.storage.records import Metrics, Outcome
from ganntk.storage.run_directory import REALS, RunDirectory
from ganntk.training.provenance import compute_fingerprint, describe_run
from ganntk.training.serialization import serialize_state
from ganntk.training.trainer import Trainer
from ganntk.types import Pixels, SeedPath

CHECKPOINT_SECONDS = 30  # bounds the work that a kill loses
GRID_COUNT = 10
REAL_GRID_IMAGES = 64


@dataclass
class StepEvent:
    """What the `callback` of `train` receives at each logged step.

    Attributes:
        step: The number of completed steps.
        metrics: This step's line of metrics.jsonl.

    Example:
        >>> import ganntk
        >>> def on_step(event):
        ...     print(event.step, event.get_images().shape)
        ...     event.stop()
        >>> ganntk.train("theorem", count=4, callback=on_step).summary["outcome"]
        1 (4, 28, 28, 1)
        'stopped'
    """

    step: int
    metrics: Metrics
    _get_images: Callable[[], Pixels] = field(repr=False)
    is_stop_requested: bool = False

    def get_images(self) -> Pixels:
        """The current images, uint8 (N, H, W, C). With the guard on, a copy is replaced by grey."""
        return self._get_images()

    def stop(self) -> None:
        """End the run after this step, as does returning True. It can be resumed later."""
        self.is_stop_requested = True


type Callback = Callable[[StepEvent], object]


class TrainingLogger:
    """With no `run`, as in the other processes of a cluster, it only shows progress."""

    def __init__(
        self,
        trainer: Trainer,
        run: RunDirectory | None,
        start_time: float,
        callback: Callback | None = None,
    ) -> None:
        self._trainer, self._run, self._callback = trainer, run, callback
        self._start_time = start_time  # on the monotonic clock, less the time of earlier sittings
        self._dataset, self._train = trainer.plan.dataset, trainer.settings.train
        self._fingerprint = compute_fingerprint(self._dataset)
        self._metadata = describe_run(trainer.plan)
        self._detector = CopyDetector(self._dataset.images, MIRROR_ONLY)
        self._last_save_time = time.monotonic()

    def get_seconds(self) -> float:
        return round(time.monotonic() - self._start_time, 3)

    def log_steps(
        self, state: TrainState, seed_path: SeedPath, progress: Progress
    ) -> tuple[TrainState, Outcome | None]:
        """Train from `state`. However that ends, the last complete step is on disk.

        Returns the last state and, if the time limit or the callback ended training, which.
        """
        trainer, every = self._trainer, self._train.checkpoint_every
        self._write_initial_files(state)
        time_limit = np.inf if self._train.seconds == "none" else self._train.seconds
        deadline = time.monotonic() + time_limit
        interruption: Outcome | None = None
        try:
            with progress.task("training", self._train.steps, "step", int(state.step)) as update:
                for new in trainer.run_steps(state, seed_path):
                    previous_step, step = int(state.step), int(new.step)
                    metrics = trainer.compute_metrics(new, self.get_seconds())
                    if time_limit < np.inf and self._agree(time.monotonic() > deadline):
                        interruption = "out of time"
                    is_last = interruption is not None or trainer.has_stopped(new)
                    # A stall repeats the previous step, which may have been logged already.
                    is_scheduled = trainer.schedule.is_logged(step)
                    is_logged = (is_scheduled or is_last) and (
                        step > previous_step or not is_scheduled
                    )
                    if is_logged and self._run:
                        self._run.append_metrics(metrics)
                        self._write_progress_grid(new, is_last)
                    # Only now is the step complete: an interruption above leaves lines to truncate.
                    state = new
                    is_overdue = time.monotonic() - self._last_save_time > CHECKPOINT_SECONDS
                    if is_overdue or step // every > previous_step // every:
                        self._save_checkpoint(state)
                    update(step, format_status(metrics))
                    if is_logged and self._notify_callback(state, metrics):
                        interruption = interruption or "stopped"
                    if interruption:
                        break
        except (KeyboardInterrupt, GanntkError):
            self._save_checkpoint(state)
            raise
        self._save_checkpoint(state)
        return state, interruption

    def build_grid(self, images: Pixels, labels: np.ndarray) -> np.ndarray:
        """A row for each class; or, for points, a scatter plot over the reals."""
        if self._dataset.is_points:
            return render_scatter(self._dataset.images, images)
        class_count = self._trainer.plan.step.groups.class_count
        return build_class_grid([images[labels == label] for label in range(class_count)])

    def _agree(self, flag: bool) -> bool:
        return self._trainer.plan.devices.broadcast_flag(flag)

    def _notify_callback(self, state: TrainState, metrics: Metrics) -> bool:
        """Whether it asks to stop. If it raises, the run is saved first."""
        if self._callback is None:
            return False
        event = StepEvent(metrics["step"], metrics, functools.partial(self._get_safe_images, state))
        try:
            result = self._callback(event) if self._run else None
        except Exception:
            self._save_checkpoint(state)
            raise
        return self._agree(event.is_stop_requested or result is True or result is np.True_)

    def _get_safe_images(self, state: TrainState, limit: int | None = None) -> Pixels:
        images = self._trainer.get_images(state)[:limit]
        if self._train.guard:
            is_copy = self._detector.flag_copies(images)
            is_copy |= state.neighbours.is_copy[:limit] if state.neighbours else False
            images[is_copy] = PLACEHOLDER_GREY
        return images

    def _write_initial_files(self, state: TrainState) -> None:
        if self._run is None:
            return
        plan = self._trainer.plan
        self._run.write_settings(plan.settings)
        self._run.truncate_metrics(int(state.step))
        self._save_checkpoint(state)
        if self._dataset.is_points:
            grid = render_scatter(self._dataset.images)
        else:
            count = self._train.count if self._train.by_class else REAL_GRID_IMAGES
            reals = plan.sampler.get_fixed_sample(count)
            grid = self.build_grid(reals, plan.step.groups.get_labels(len(reals)))
        write_png(self._run.path / REALS, grid)

    def _write_progress_grid(self, state: TrainState, is_last: bool) -> None:
        """The grid of the last step shows the tested result, and `finalize_run` writes it."""
        step, train = int(state.step), self._train
        spacing = -(-train.steps // (GRID_COUNT * train.log_every)) * train.log_every
        if self._run and step % spacing == 0 and step < train.steps and not is_last:
            images = self._get_safe_images(
                state, None if self._dataset.is_points else MAX_GRID_IMAGES
            )
            labels = self._trainer.plan.step.groups.get_labels(len(images))
            self._run.write_grid(step, self.build_grid(images, labels))

    def _save_checkpoint(self, state: TrainState) -> None:
        if self._run:
            arrays = serialize_state(state, self._trainer.plan.step.optimizer)
            checkpoint = Checkpoint(arrays, self.get_seconds(), self._fingerprint, self._metadata)
            self._run.write_checkpoint(checkpoint)
        self._last_save_time = time.monotonic()


def format_status(metrics: Metrics) -> str:
    """The text beside the progress bar."""
    loss = f"loss {metrics['loss']:.4f}"
    if metrics["phase"] == "stochastic":
        return f"{loss}, |grad|^2 {metrics['grad_norm_sq']:.1e}"
    minimum = f"{loss}, min |grad|^2 {metrics['min_grad_norm_sq']:.1e}"
    if not metrics["certified"]:
        return f"{minimum}, not certified"
    bound = "" if metrics["bound"] is None else f" <= bound {metrics['bound']:.1e}"
    return f"{minimum}{bound}, certified T={metrics['phase_step']}"
