"""What a checkpoint records about its run, and the checks that a later command matches it."""

import hashlib
import json
import platform
from typing import Any

import jax
import numpy as np
import optax

import ganntk
from ganntk.config.files import format_settings, format_value
from ganntk.config.resolved import ResolvedSettings
from ganntk.data import Dataset
from ganntk.errors import InputError, format_argument
from ganntk.storage.checkpoint import Checkpoint, Fingerprint
from ganntk.storage.outputs import CONFIG
from ganntk.storage.run_directory import CHECKPOINT, RunDirectory, get_recorded_settings
from ganntk.training.calibration import compute_calibration_grams
from ganntk.training.plan import Customization, TrainingPlan

# None of these changes the images at a given step.
EDITABLE_KEYS = {
    *("data.source", "train.seconds", "train.tolerance"),
    *("train.log_every", "train.checkpoint_every"),
}
SIGNATURE_TOLERANCE = 2e-3  # relative; above the rounding of λ to three digits on another device


def compute_fingerprint(dataset: Dataset) -> Fingerprint:
    if len(dataset.class_sizes) < 2:
        return Fingerprint(dataset.fingerprint)
    labels = hashlib.sha256(json.dumps(dataset.classes).encode()).hexdigest()
    return Fingerprint(dataset.fingerprint, labels)


def describe_run(plan: TrainingPlan) -> dict[str, Any]:
    """The metadata of a checkpoint."""
    versions = {
        "ganntk": ganntk.__version__,
        "Python": platform.python_version(),
        "JAX": jax.__version__,
        "NumPy": np.__version__,
    }
    signatures = _compute_signatures(plan)
    return {"versions": versions, "settings": format_settings(plan.settings), "custom": signatures}


def _compute_signatures(plan: TrainingPlan) -> dict[str, list[float]]:
    """Numbers that identify each custom part. Functions cannot be stored, but their values can."""
    signatures: dict[str, list[float]] = {}
    if plan.customization.terms:
        signatures["terms"] = []
        for index, (term, bound) in enumerate(
            zip(plan.terms, plan.step.objective.terms, strict=True)
        ):
            values = (
                np.array(bound.aligned_loss.profile)
                if bound.aligned_loss
                else compute_calibration_grams(plan, index)
            )
            numbers = (
                term.time,
                term.weight,
                term.start,
                bound.head_count,
                np.abs(values).mean(),
                values.std(),
            )
            signatures["terms"] += map(float, numbers)
    if plan.customization.optimizer is not None:
        signatures["optimizer"] = _probe_optimizer(plan)
    return signatures


def _probe_optimizer(plan: TrainingPlan) -> list[float]:
    """The size of each of three updates, for fixed parameters and gradients."""
    optimizer = optax.with_extra_args_support(plan.customization.optimizer)
    rng = np.random.default_rng(0)
    params, _ = plan.step.parameterization.init_params(rng)
    opt_state, sizes = optimizer.init(params), []
    for gradient in rng.standard_normal((3, *params.shape)).astype(params.dtype):
        updates, opt_state = optimizer.update(gradient, opt_state, params, value=np.float32(1))
        sizes.append(float(np.abs(updates).mean()))
    return sizes


def check_customization_given(
    run: RunDirectory, checkpoint: Checkpoint | None, customization: Customization
) -> None:
    """Refuse unless exactly the custom parts of the run are passed again."""
    if checkpoint is None:
        return
    recorded = set(checkpoint.metadata.get("custom", ()))
    given = {name for name, value in vars(customization).items() if value is not None}
    if missing := " and ".join(sorted(recorded - given)):
        raise InputError(
            f"{run.path} was trained from Python with custom {missing}, which a run cannot store",
            f"the command line cannot continue or sample it. In Python, pass the same {missing} "
            "again, to ganntk.train(resume=...) or ganntk.sample",
        )
    if unexpected := " and ".join(sorted(given - recorded)):
        raise InputError(f"{run.path} was trained without custom {unexpected}", "start a new run")


def check_customization_unchanged(
    run: RunDirectory, checkpoint: Checkpoint, plan: TrainingPlan
) -> None:
    for name, signature in _compute_signatures(plan).items():
        recorded = checkpoint.metadata["custom"][name]
        if len(recorded) != len(signature) or not np.allclose(
            signature, recorded, SIGNATURE_TOLERANCE, 0
        ):
            raise InputError(
                f"`{name}` differs from what {run.path} was trained with",
                "pass the original, or start a new run",
            )


def check_resumable(run: RunDirectory, checkpoint: Checkpoint | None) -> None:
    """Refuse a run whose checkpoint is lost, or whose config.toml no longer describes it."""
    restart_hint = f"start a new run with {format_argument('config', run.path / CONFIG)}"
    if checkpoint is None and (run.read_metrics() or run.images_path.exists()):
        raise InputError(
            f"{run.path / CHECKPOINT} is missing, so resuming would restart the run from step 0",
            f"restore it from a backup, or {restart_hint}",
        )
    if (recorded := get_recorded_settings(checkpoint)) is None:
        return
    current = run.read_settings()
    # An extension writes config.toml before its first checkpoint.
    if current.train.restarts == (*recorded.train.restarts, recorded.train.steps):
        recorded = extend_settings(recorded, current.train.steps)
    before, after = recorded.flatten(), current.flatten()
    for key in sorted(before.keys() - EDITABLE_KEYS):
        if before[key] != after[key]:
            raise InputError(
                f"{key} was edited in {run.path / CONFIG}: it is {format_value(after[key])}, "
                f"but the run was trained with {format_value(before[key])}",
                f"undo the edit{' and pass `steps`' * (key == 'train.steps')}, or {restart_hint}",
            )


def extend_settings(settings: ResolvedSettings, steps: int) -> ResolvedSettings:
    """More steps add a cycle to the schedule, and leave the earlier cycles as they were."""
    train = settings.train
    return settings.replace(train={"steps": steps, "restarts": (*train.restarts, train.steps)})
