"""The compiled loop with everything that it needs. `train` and `sample` both run one."""

import functools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ganntk.backend.devices import Devices
from ganntk.config.resolved import ResolvedSettings
from ganntk.config.settings import Settings
from ganntk.data import Dataset
from ganntk.errors import GanntkError
from ganntk.kernel import Kernel
from ganntk.metrics.copy_detection import COPY_RATIO, CopyDetector
from ganntk.neighbours.batches import NeighbourBatches, allocate_batches
from ganntk.optimization.convergence import compute_certificate
from ganntk.optimization.state import Status, TrainState
from ganntk.optimization.step import Constants
from ganntk.progress import SILENT, Progress
from ganntk.storage.records import Metrics
from ganntk.training.batches import INIT_STREAM, NEIGHBOURS_STREAM, BatchLoader
from ganntk.training.calibration import calibrate_times
from ganntk.training.distillation import (
    TeacherLoader,
    allocate_teachers,
    build_teacher_plan,
    build_teachers,
)
from ganntk.training.neighbour_loader import NeighbourLoader
from ganntk.training.neighbour_selection import NeighbourSelector
from ganntk.training.plan import Customization, TrainingPlan, build_plan
from ganntk.training.schedule import Cycle, Schedule, build_schedule
from ganntk.types import Pixels, SeedPath

MAX_CHUNK_SIZE = 100
# The rigid and the warped test of a trial are stricter, so the certified phase has room to move.
TRIAL_RATIOS = COPY_RATIO + 0.02, COPY_RATIO + 0.1
MAX_TRIAL_STEPS = 50  # by which an image has the detail that the guard tests
# Pairs of images times positions in a compiled call: a few seconds on a CPU, so that Ctrl-C is
# handled promptly. A head of a multi-head term costs about as much as HEAD_WORK positions.
MAX_CHUNK_WORK, HEAD_WORK = 4 * 10**8, 20

type Loader = BatchLoader | NeighbourLoader | TeacherLoader


@dataclass(frozen=True)
class Trainer:
    plan: TrainingPlan
    schedule: Schedule
    loader: Loader
    detector: CopyDetector  # shared, because it measures each training image at most once
    selector: NeighbourSelector | None
    constants: Constants
    compiled_steps: Any

    @property
    def settings(self) -> ResolvedSettings:
        return self.plan.settings

    def init_state(self, seed_path: SeedPath, progress: Progress = SILENT) -> TrainState:
        """This also chooses any neighbour batches or teachers, which is much of a run's work."""
        state = self._draw_state(seed_path)
        rng = np.random.default_rng([NEIGHBOURS_STREAM, *seed_path])
        if self.settings.is_distilled:
            pixels = compile_plan(build_teacher_plan(self.plan, progress))
            assert pixels.selector
            run_trial = functools.partial(pixels.run_trial, seed_path)
            return state._replace(
                teachers=build_teachers(self.plan, pixels.selector, run_trial, rng, progress)
            )
        if self.selector is None:
            return state
        return self._attach_batches(
            state, self._select_batches(self.selector, seed_path, rng, progress)
        )

    def run_trial(
        self, seed_path: SeedPath, batches: NeighbourBatches
    ) -> tuple[Pixels, np.ndarray]:
        """The images of a short descent on `batches`, and whether each fails the guard."""
        step_count = min(self.schedule.cycles[0].certified_start, MAX_TRIAL_STEPS)
        schedule = build_schedule([step_count], 0, step_count, is_plain_descent=False)
        state = self._attach_batches(self._draw_state(seed_path), batches)
        *_, last = self.run_steps(state, seed_path, schedule)
        return self.get_images(last), self.flag_copies(last, is_trial=True)

    def _draw_state(self, seed_path: SeedPath) -> TrainState:
        return self.plan.step.init_state(np.random.default_rng([INIT_STREAM, *seed_path]))

    def _select_batches(
        self,
        selector: NeighbourSelector,
        seed_path: SeedPath,
        rng: np.random.Generator,
        progress: Progress,
    ) -> NeighbourBatches:
        return selector.select_batches(functools.partial(self.run_trial, seed_path), rng, progress)

    def _attach_batches(self, state: TrainState, batches: NeighbourBatches) -> TrainState:
        assert isinstance(self.loader, NeighbourLoader)
        params = np.clip(self.loader.get_initial_images(batches), *self.constants.bounds)
        return state._replace(params=params, neighbours=batches)

    def flag_copies(self, state: TrainState, *, is_trial: bool = False) -> np.ndarray:
        """Points have no detail to copy, and only neighbour batches can give a warped copy."""
        images = self.get_images(state)
        if self.plan.dataset.is_points:
            return np.zeros(len(images), bool)
        rigid_ratio, warped_ratio = TRIAL_RATIOS if is_trial else (COPY_RATIO, COPY_RATIO)
        rows = np.arange(len(images))
        is_copy = self._flag_matches(rows, self.detector.detect(images, rigid_ratio).matches)
        if self.selector and len(rows := rows[~is_copy]):
            matches = self.selector.find_warped_matches(
                images[rows], warped_ratio, state.neighbours.take(rows)
            )
            is_copy[rows] = self._flag_matches(rows, matches)
        return is_copy

    def _flag_matches(self, rows: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """Whether each of the images `rows` is a copy, given the reals that it matches."""
        return np.asarray((matches >= 0).any(1))

    def get_replacement_labels(self) -> np.ndarray:
        """An image of another descent can replace one of this descent if their labels are equal."""
        return self.plan.step.groups.get_labels(self.settings.train.count)

    def run_steps(
        self, state: TrainState, seed_path: SeedPath, schedule: Schedule | None = None
    ) -> Iterator[TrainState]:
        """The state every few steps, at each logged step, and at the last."""
        schedule = schedule or self.schedule
        while int(state.step) < schedule.total_steps and not self.has_stopped(state):
            step = int(state.step)
            cycle = schedule.get_cycle(step + 1)
            if step and schedule.get_phase(step + 1)[1] == 1:
                state = self.plan.step.begin_phase(state)
            stop_step = min(schedule.get_next_logged_step(step), step + self.loader.chunk_size)
            if step < cycle.certified_start:
                stop_step = min(stop_step, cycle.certified_start)
            inputs = self.loader.load_chunk(state, seed_path, stop_step, cycle)
            with self.plan.devices.translate_errors():
                new = self.compiled_steps(state.strip_host_fields(), inputs, self.constants)
                state = jax.block_until_ready(new)._replace(
                    neighbours=state.neighbours, teachers=state.teachers
                )
            if int(state.status) == Status.NON_FINITE:
                if int(state.step) > step:
                    yield state._replace(status=np.int32(Status.RUNNING))
                raise GanntkError(
                    f"the loss or its gradient is not finite at step {int(state.step) + 1}",
                    "lower discriminator.time, or any weight_variance in kernel.architecture; "
                    'or set train.dtype = "float64"',
                )
            yield state

    def has_stopped(self, state: TrainState) -> bool:
        """Whether descent has stalled or, at a logged step, met `train.tolerance`.

        The latest gradient counts, and not the minimum: noise starts on a plateau of the loss.
        """
        train, step = self.settings.train, int(state.step)
        is_checked = step > 0 and step % train.log_every == 0
        is_met = is_checked and float(state.stats.grad_norm_sq) < train.tolerance
        return is_met or int(state.status) == Status.STALLED

    def get_images(self, state: TrainState) -> Pixels:
        return self.plan.step.parameterization.get_images(state)

    def compute_metrics(
        self, state: TrainState, seconds: float = 0.0, schedule: Schedule | None = None
    ) -> Metrics:
        """The line of metrics.jsonl for `state`, which has taken at least one step."""
        stats, image_count = jax.device_get(state.stats), self.settings.train.count
        phase, phase_step = (schedule or self.schedule).get_phase(int(state.step))
        metrics: Metrics = {
            "step": int(state.step),
            "seconds": seconds,
            "phase": phase,
            "phase_step": phase_step,
            "loss": float(stats.loss),
            "grad_norm_sq": float(stats.grad_norm_sq),
            "min_grad_norm_sq": float(stats.min_grad_norm_sq),
            "bound": None,
            "certified": False,
            "d_real": float(stats.outputs[:-image_count].mean()),
            "d_generated": float(stats.outputs[-image_count:].mean()),
        }
        if phase == "certified":
            certificate = compute_certificate(stats, phase_step)
            metrics["bound"], metrics["certified"] = certificate.bound, certificate.holds
            metrics["D"], metrics["beta"] = certificate.loss_drop, certificate.beta
            metrics["M"] = certificate.max_grad_norm_sq
            metrics["sharp_bound"] = certificate.sharp_bound
        return metrics


def build_trainer(
    settings: Settings,
    dataset: Dataset,
    devices: Devices,
    customization: Customization | None = None,
) -> Trainer:
    """A trainer that is ready to run. `jax.enable_x64` must match `train.dtype` throughout."""
    return compile_plan(build_plan(settings, dataset, devices, customization))


def build_state_template(plan: TrainingPlan) -> TrainState:
    """A state with the shapes and types of the run's."""
    state, real_count = (
        plan.step.init_state(np.random.default_rng(0)),
        plan.settings.neighbours.count,
    )
    if plan.settings.is_distilled:
        return state._replace(teachers=allocate_teachers(plan))
    batches = allocate_batches(plan.settings.train.count, real_count, plan.dataset.shape[2])
    return state._replace(neighbours=batches if real_count else None)


def _build_loader(plan: TrainingPlan) -> Loader:
    if plan.settings.is_distilled:
        return TeacherLoader(plan, _choose_chunk_size(plan))
    if plan.settings.has_neighbour_batches:
        return NeighbourLoader(plan, max(1, _choose_chunk_size(plan)))
    return BatchLoader(
        plan.sampler,
        plan.step.groups,
        plan.settings.train,
        plan.devices,
        term_count=len(plan.terms),
        seed_count=plan.step.parameterization.seed_count,
        max_chunk_size=_choose_chunk_size(plan),
    )


def compile_plan(plan: TrainingPlan) -> Trainer:
    """Calibrates λ while the loop compiles: λ is an argument of the compiled program."""
    step, train, groups = plan.step, plan.settings.train, plan.step.groups
    loader, state = _build_loader(plan), build_state_template(plan)
    inputs = loader.load_chunk(state, SeedPath(0), 1, Cycle(0, 1, 1))
    gram_shapes = [
        (x.head_count, groups.batch_size, groups.batch_size) for x in step.objective.terms
    ]
    real_grams = [np.zeros(x, train.dtype) for x in gram_shapes] if plan.has_fixed_loss else None
    constants = Constants(
        plan.normalization,
        np.ones(len(plan.terms), train.dtype),
        real_grams,
        step.parameterization.get_bounds(),
    )
    lowered = plan.devices.jit(step.apply_steps).lower(state.strip_host_fields(), inputs, constants)
    with ThreadPoolExecutor(1) as compiler:
        compilation = compiler.submit(lowered.compile)
        plan = calibrate_times(plan)
        if plan.has_fixed_loss:
            pixels = plan.sampler.get_pixels(plan.sampler.draw_indices(groups.batch_size, None))
            compute_real_grams = plan.devices.jit(step.objective.compute_real_grams)
            real_grams = compute_real_grams(
                np.asarray(pixels / 255, train.dtype), plan.normalization
            )
        compiled_steps = compilation.result()
    times = np.array([term.time for term in plan.terms], train.dtype)
    constants = constants._replace(times=times, real_grams=real_grams)
    detector = CopyDetector(plan.dataset.images)
    selector = NeighbourSelector(plan) if plan.settings.has_neighbour_batches else None
    return Trainer(
        plan, plan.build_schedule(), loader, detector, selector, constants, compiled_steps
    )


def _choose_chunk_size(plan: TrainingPlan) -> int:
    groups, limit = plan.step.groups, min(MAX_CHUNK_SIZE, plan.settings.train.log_every)
    if not plan.devices.is_cpu:
        return limit
    positions = sum(
        term.kernel.engine.pair_size
        if term.head_count == 1 and isinstance(term.kernel, Kernel)
        else term.head_count * HEAD_WORK
        for term in plan.step.objective.terms
    )
    work = math.prod([groups.image_count, groups.batch_size + groups.size, positions])
    return min(limit, MAX_CHUNK_WORK // work)
