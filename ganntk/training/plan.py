"""Everything about a run that is decided before anything is compiled."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optax

from ganntk.backend.devices import Devices
from ganntk.config.resolved import ResolvedSettings
from ganntk.config.settings import Settings
from ganntk.data import Dataset
from ganntk.errors import InputError
from ganntk.models.generator import LATENT_SIZE, Generator
from ganntk.optimization.features import Normalization
from ganntk.optimization.gradient_noise import GradientNoise
from ganntk.optimization.groups import ImageGroups
from ganntk.optimization.objective import Objective
from ganntk.optimization.optimizers import (
    GradientDescent,
    OptaxOptimizer,
    Optimizer,
    TwoPhaseOptimizer,
    build_adam,
    build_short_adam,
)
from ganntk.optimization.parameterization import (
    DistilledParameterization,
    GeneratorParameterization,
    Parameterization,
    PixelParameterization,
)
from ganntk.optimization.step import TrainStep
from ganntk.optimization.terms import LossTerm, bind_term, build_default_terms
from ganntk.progress import SILENT, Progress
from ganntk.training.auto_method import Environment
from ganntk.training.auto_settings import resolve_settings
from ganntk.training.batches import RealImageSampler, build_groups, build_sampler
from ganntk.training.memory_estimate import check_memory
from ganntk.training.schedule import Schedule, build_schedule

# Between these counts, the calibration sample holds about CALIBRATION_VALUES values.
CALIBRATION_COUNT_RANGE, CALIBRATION_VALUES = (256, 2048), 2**23
# For exp(-λK) y, where redrawing the reals changes the gradient far more than this.
STOCHASTIC_TOLERANCE = 1e-2
# The guard changes the loss, so it is off in the certified phase. In its place, each pixel stays
# within a radius of its start. The radius grows with the group size, which follows the number of
# distinct images: unbounded, the results from 8 photographs all become copies in 50 steps.
CERTIFIED_RADIUS_RANGE, CERTIFIED_RADIUS_PER_IMAGE = (0.01, 0.1), 0.1 / 64
DISTILLED_LATENT_SIZE = 32


@dataclass(frozen=True)
class Customization:
    """The parts of a run that come from Python objects, and so are not in its settings."""

    terms: Sequence[LossTerm] | None = None
    optimizer: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        terms, optimizer = self.terms, self.optimizer
        if terms is not None:
            is_list = isinstance(terms, Sequence) and all(isinstance(x, LossTerm) for x in terms)
            if not (is_list and terms):
                raise InputError(f"`terms` is {terms!r}, but must be a non-empty list of LossTerm")
            if terms[0].start:
                raise InputError("the first of `terms` gives the logged D, so its start must be 0")
        if optimizer is not None and not (
            hasattr(optimizer, "init") and hasattr(optimizer, "update")
        ):
            raise InputError(
                f"`optimizer` is {optimizer!r}, but must be an optax.GradientTransformation",
                "for example: optax.lion(0.02)",
            )


@dataclass(frozen=True)
class TrainingPlan:
    """Until `calibrate_times`, a λ that is "auto" in `terms` is a placeholder in `settings`."""

    settings: ResolvedSettings
    terms: tuple[LossTerm, ...]
    customization: Customization
    dataset: Dataset
    devices: Devices
    sampler: RealImageSampler
    step: TrainStep
    calibration_images: np.ndarray  # reals in [0, 1], from which the scaling and λ are measured
    normalization: Normalization
    has_fixed_loss: bool
    is_plain_descent: bool  # gradient descent on one fixed loss, from the first step
    weights_directory: Path | None  # of the pretrained encoder, if the user gave one
    memory: int  # the estimated peak, in bytes

    @property
    def class_names(self) -> list[str]:
        """By label. Empty unless the run is by class."""
        return list(self.dataset.class_sizes) if self.settings.train.by_class else []

    def build_schedule(self, cycle_ends: Sequence[int] | None = None) -> Schedule:
        train = self.settings.train
        return build_schedule(
            cycle_ends or (*train.restarts, train.steps),
            train.certified_steps,
            train.log_every,
            is_plain_descent=self.is_plain_descent,
        )

    def replace_times(self, times: Sequence[float]) -> "TrainingPlan":
        """The plan with this λ for each term."""
        pairs = zip(self.terms, times, strict=True)
        terms = tuple(dataclasses.replace(term, time=time) for term, time in pairs)
        patches = zip(self.settings.discriminator.patches, times[1:], strict=False)
        discriminator = {
            "time": times[0],
            "patches": [x.model_dump() | {"time": time} for x, time in patches],
        }
        settings = self.settings.replace(discriminator=discriminator)
        return dataclasses.replace(self, settings=settings, terms=terms)


def build_plan(
    settings: Settings,
    dataset: Dataset,
    devices: Devices,
    customization: Customization | None = None,
    weights_directory: Path | None = None,
    progress: Progress = SILENT,
) -> TrainingPlan:
    """Refuses unusable data and too large a run. `jax.enable_x64` must match `train.dtype`."""
    custom = customization or Customization()
    environment = Environment(not devices.is_cpu, weights_directory, progress)
    resolved, times = resolve_settings(settings, dataset, custom.terms, environment)
    train = resolved.train
    sampler = build_sampler(dataset, resolved)
    groups = build_groups(resolved, sampler)
    count = int(np.clip(CALIBRATION_VALUES // dataset.images[0].size, *CALIBRATION_COUNT_RANGE))
    calibration_images = np.asarray(sampler.get_fixed_sample(count) / 255, train.dtype)
    mean_colour = calibration_images.mean((0, 1, 2), dtype=np.float64)

    terms = tuple(custom.terms or build_default_terms(resolved, times))
    engine = "auto" if custom.terms else resolved.kernel.engine
    bound_terms = tuple(
        bind_term(x, dataset.shape, train.dtype, engine, devices.mesh) for x in terms
    )
    is_redrawn = train.batch != "all"
    tolerance = STOCHASTIC_TOLERANCE if is_redrawn else None
    objective = Objective(
        bound_terms,
        resolved.discriminator.loss,
        tolerance,
        devices.mesh,
        resolved.is_distilled,
    )

    parameterization: Parameterization = PixelParameterization(
        train.count, dataset.shape, mean_colour, train.noise, train.dtype
    )
    if train.mode == "generator":
        parameterization = _build_generator(resolved, groups, dataset, devices)
    has_fixed_loss = not (
        is_redrawn
        or train.guard
        or train.gradient_noise
        or parameterization.seed_count
        or any(term.extractor.uses_offset or term.start for term in bound_terms)
    )
    optimizer = _build_optimizer(resolved, custom, has_fixed_loss)
    is_plain_descent = has_fixed_loss and isinstance(optimizer, GradientDescent)
    if train.certified_steps and not is_plain_descent:
        optimizer = TwoPhaseOptimizer(optimizer, _choose_certified_radius(resolved))
    noise = GradientNoise(train.gradient_noise, train.gradient_noise_decay)
    # With neighbour batches, the guard acts on trial descents and not inside the step.
    has_guard = train.guard and not resolved.neighbours.count
    step = TrainStep(
        objective, groups, parameterization, optimizer, has_guard, noise if noise.scale else None
    )
    return TrainingPlan(
        resolved,
        terms,
        custom,
        dataset,
        devices,
        sampler,
        step,
        calibration_images,
        _measure_normalization(resolved, calibration_images, mean_colour),
        has_fixed_loss,
        is_plain_descent,
        weights_directory,
        check_memory(step, dataset.images, train.dtype, devices),
    )


def _build_generator(
    settings: ResolvedSettings, groups: ImageGroups, dataset: Dataset, devices: Devices
) -> GeneratorParameterization:
    train, kind, latent_size = settings.train, GeneratorParameterization, LATENT_SIZE
    if settings.is_distilled:
        kind, latent_size = DistilledParameterization, DISTILLED_LATENT_SIZE
    network = Generator(dataset.shape, train.width, groups.class_count, latent_size)
    class_names = list(dataset.class_sizes) if train.by_class else []
    labels = groups.get_labels(train.count)
    return kind(network, labels, class_names, train.dtype, devices.mesh)


def _build_optimizer(
    settings: ResolvedSettings, custom: Customization, has_fixed_loss: bool
) -> Optimizer:
    train = settings.train
    if custom.optimizer is not None:
        return OptaxOptimizer(custom.optimizer)
    rate = None if train.learning_rate == "backtracking" else train.learning_rate
    if rate is not None and train.optimizer == "adam":
        return build_short_adam(rate) if settings.has_neighbour_batches else build_adam(rate)
    return GradientDescent(rate, has_fixed_loss)


def _choose_certified_radius(settings: ResolvedSettings) -> float:
    train = settings.train
    if settings.neighbours.count or not train.guard:
        return 1.0
    group_size = 0 if train.team == "all" else train.team
    return float(np.clip(CERTIFIED_RADIUS_PER_IMAGE * group_size, *CERTIFIED_RADIUS_RANGE))


def _measure_normalization(
    settings: ResolvedSettings, images: np.ndarray, mean_colour: np.ndarray
) -> Normalization:
    mean, deviation = np.zeros_like(mean_colour), 1.0
    if settings.data.normalise == "standard":
        mean, deviation = mean_colour, max(float((images - mean_colour).std()), 1 / 255)
    return Normalization(np.asarray(mean, images.dtype), np.asarray(deviation, images.dtype))
