"""Train a generator on teachers: new images, descended on neighbour batches, each with a code."""

import numpy as np

from ganntk.config.settings import Settings
from ganntk.errors import GanntkError
from ganntk.models.latent_prior import COMPONENT_SIZE
from ganntk.neighbours.batches import get_anchor_query
from ganntk.optimization.state import Teachers, TrainState
from ganntk.optimization.step import MultiStepInputs, StepInputs
from ganntk.progress import Progress
from ganntk.training.batches import MAX_CHUNK_BYTES, REALS_STREAM, draw_step_numbers
from ganntk.training.neighbour_selection import (
    MAX_EXTRA_ROUNDS,
    REJECTION_USES,
    NeighbourSelector,
    RunTrial,
)
from ganntk.training.plan import DISTILLED_LATENT_SIZE, TrainingPlan, build_plan
from ganntk.training.schedule import Cycle
from ganntk.types import Pixels, SeedPath

# The deviation of the noise that training adds to a code. It smooths the network between codes.
CODE_NOISE = 0.15
# Each code is a principal component, scaled by this power of its variance: midway between the
# pixels' own geometry, in which brightness dominates, and whitening.
CODE_EXPONENT = 0.25
PCA_IMAGE_COUNT = 2048  # the components come from this many teachers, so the cost stays linear


def build_teacher_plan(plan: TrainingPlan, progress: Progress) -> TrainingPlan:
    """The default pixel run on the generator's data, classes and neighbour settings."""
    settings = plan.settings
    train = settings.train.model_dump(include={"count", "by_class", "dtype"})
    pixels = Settings().replace(
        data=settings.data.model_dump(), neighbours=settings.neighbours.model_dump(), train=train
    )
    return build_plan(pixels, plan.dataset, plan.devices, None, plan.weights_directory, progress)


def allocate_teachers(plan: TrainingPlan) -> Teachers:
    """Rows for every trial, all unused."""
    class_count = plan.step.groups.class_count
    count = max(
        plan.settings.neighbours.rounds * plan.settings.train.count, class_count * COMPONENT_SIZE
    )
    return Teachers(
        np.zeros((count, *plan.dataset.shape), np.uint8),
        np.zeros((count, DISTILLED_LATENT_SIZE), np.float32),
        np.full(count, -1, np.int32),
    )


def build_teachers(
    plan: TrainingPlan,
    selector: NeighbourSelector,
    run_trial: RunTrial,
    rng: np.random.Generator,
    progress: Progress,
) -> Teachers:
    """Every trial that passes the guard. Each class's anchors are taken in turn."""
    index, rounds = selector.get_index(progress), plan.settings.neighbours.rounds
    class_count = plan.step.groups.class_count
    labels = plan.step.groups.get_labels(plan.settings.train.count)
    anchors = np.empty((rounds + MAX_EXTRA_ROUNDS, len(labels)), int)
    for label in range(class_count):
        rows = rng.permutation(np.flatnonzero(index.labels == label))
        anchors[:, labels == label] = np.resize(rows, anchors[:, labels == label].shape)
    by_class: list[list[np.ndarray]] = [[] for _ in range(class_count)]
    with progress.task("descending teachers", rounds, "round") as update:
        for round_index, rows in enumerate(anchors, 1):
            # Random prior uses make the trials of one anchor choose different neighbours.
            use_counts = rng.exponential(REJECTION_USES / 2, (len(rows), index.image_count))
            queries = [get_anchor_query(index, row) for row in rows.tolist()]
            batches, _ = selector.build_batches(queries, rows, use_counts, rng, progress)
            images, is_copy = run_trial(batches)
            for image, label in zip(images[~is_copy], labels[~is_copy], strict=True):
                by_class[label].append(image)
            update(min(round_index, rounds), f"{sum(map(len, by_class))} pass the guard")
            if round_index >= rounds and min(map(len, by_class)) >= COMPONENT_SIZE:
                return _pack_teachers(allocate_teachers(plan), by_class)
    raise GanntkError(
        f"fewer than {COMPONENT_SIZE} teachers{' of a class' * (class_count > 1)} pass the guard",
        "raise neighbours.rounds, or set neighbours.count = 0 to train on random batches",
    )


def _pack_teachers(teachers: Teachers, by_class: list[list[np.ndarray]]) -> Teachers:
    """If extra rounds have left a surplus, it is dropped from the largest classes."""
    entries = sorted((rank, label) for label, x in enumerate(by_class) for rank in range(len(x)))
    count = len(entries := entries[: len(teachers.labels)])
    teachers.images[:count] = [by_class[label][rank] for rank, label in entries]
    teachers.labels[:count] = [label for _, label in entries]
    codes = compute_codes(teachers.images[:count])
    teachers.codes[:count, : codes.shape[1]] = codes
    return teachers


def compute_codes(images: Pixels) -> np.ndarray:
    """At most `DISTILLED_LATENT_SIZE` scaled principal components, with an RMS of 1."""
    from scipy.linalg import eigh  # slow to import, and only distillation needs it

    flat = images.reshape(len(images), -1) / np.float32(255)
    flat -= flat[:PCA_IMAGE_COUNT].mean(0)
    sample = flat[:PCA_IMAGE_COUNT]
    largest = max(0, len(sample) - DISTILLED_LATENT_SIZE), len(sample) - 1
    variances, vectors = eigh(sample @ sample.T, subset_by_index=largest)
    # The floor leaves a component without variance at zero.
    scales = np.maximum(variances, 1e-4 * variances[-1]) ** (CODE_EXPONENT - 1)
    codes = flat @ (sample.T @ vectors) * scales
    return np.asarray(codes[:, ::-1] / codes.std())


class TeacherLoader:
    """Each step's reals are teachers, and its latents are their codes."""

    def __init__(self, plan: TrainingPlan, max_chunk_size: int) -> None:
        step_bytes = plan.settings.train.count * plan.dataset.images[0].nbytes
        self._plan = plan
        self.chunk_size = max(1, min(max_chunk_size, MAX_CHUNK_BYTES // step_bytes))

    def load_chunk(
        self, state: TrainState, seed_path: SeedPath, stop_step: int, cycle: Cycle
    ) -> MultiStepInputs:
        plan, teachers = self._plan, state.teachers
        labels = plan.step.groups.get_labels(plan.settings.train.count)
        by_class = np.argsort(teachers.labels, kind="stable")
        starts = np.searchsorted(teachers.labels[by_class], np.arange(labels.max() + 2))
        steps = cycle.list_input_steps(int(state.step), stop_step, self.chunk_size)
        rngs = [np.random.default_rng((REALS_STREAM, step, *seed_path)) for step in steps]
        sizes = np.diff(starts)[labels]
        # A template has no teachers, and its indices wrap around to an unused row.
        offsets = np.stack([(rng.random(len(labels)) * sizes).astype(int) for rng in rngs])
        rows = by_class.take(starts[labels] + offsets, mode="wrap")
        noise = np.stack(
            [rng.standard_normal(teachers.codes[rows[0]].shape, np.float32) for rng in rngs]
        )
        patch_offsets, _ = draw_step_numbers(seed_path, steps, len(plan.terms), 0)
        inputs = StepInputs(
            plan.devices.replicate(teachers.images[rows[:, None]]),
            None,
            patch_offsets,
            teachers.codes[rows] + CODE_NOISE * noise,
        )
        return MultiStepInputs(inputs, *np.int32([stop_step, cycle.start, cycle.certified_start]))
