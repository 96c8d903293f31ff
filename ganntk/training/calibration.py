"""Choose each term's λ from the Gram matrices of real images."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ganntk.discriminator.calibration import choose_time
from ganntk.errors import InputError
from ganntk.optimization.features import Normalization
from ganntk.optimization.objective import compute_class_scale
from ganntk.optimization.terms import BoundTerm
from ganntk.training.plan import TrainingPlan

MAX_IMAGES = 512  # the bulk of the spectrum, which determines λ, changes little beyond this
MAX_HEADS = 9  # enough for a stable lower quartile


def calibrate_times(plan: TrainingPlan) -> TrainingPlan:
    """The plan with a number for each λ that is "auto"."""
    return plan.replace_times(
        [
            choose_typical_time(compute_calibration_grams(plan, index), bound_term)
            if term.time == "auto"
            else float(term.time)
            for index, (term, bound_term) in enumerate(
                zip(plan.terms, plan.step.objective.terms, strict=True)
            )
        ]
    )


def compute_calibration_grams(plan: TrainingPlan, term_index: int) -> np.ndarray:
    """(heads, n, n), for as many real images as a step has real and generated ones."""
    groups, term = plan.step.groups, plan.step.objective.remove_mesh().terms[term_index]
    images = plan.calibration_images[: min(groups.batch_size + groups.size, MAX_IMAGES)]
    grams = np.asarray(jax.jit(functools.partial(_compute_grams, term))(images, plan.normalization))
    if not np.isfinite(grams).all():
        raise InputError(
            f"the Gram matrix of loss term {term_index} is not finite on the training images",
            "lower any weight_variance in kernel.architecture, or check the term's functions",
        )
    scale = compute_class_scale(groups.get_group_labels()[: len(images)])
    return grams * scale if term.extractor.uses_labels and scale is not None else grams


def _compute_grams(term: BoundTerm, images: Array, normalization: Normalization) -> Array:
    features = term.extract(images, normalization, jnp.full(2, term.extractor.calibration_offset))
    heads = np.random.RandomState(0).permutation(term.head_count)[:MAX_HEADS]
    return jnp.asarray(lax.map(term.kernel.gram, features[heads]))


def choose_typical_time(grams: Sequence[np.ndarray] | np.ndarray, term: BoundTerm) -> float:
    """The lower quartile over heads, since a plain background asks for a far larger λ.

    It keeps three digits, so that config.toml holds it exactly. Any λ suits identical images.
    """
    times = [choose_time(gram, term.extractor.learned_fraction) for gram in grams]
    known = [time for time in times if time is not None] or [1.0]
    return float(f"{np.quantile(known, 0.25):.3g}")
