"""How a run ended, and whether the convergence theorem applies to it."""

import numpy as np

from ganntk.metrics.noise import is_noise
from ganntk.metrics.similarity import select_references
from ganntk.optimization.state import Status, TrainState
from ganntk.storage.records import Outcome
from ganntk.training.plan import TrainingPlan
from ganntk.training.trainer import Trainer
from ganntk.types import Pixels, SeedPath

# Without `train.tolerance`, a run has converged at this fraction of its largest ‖G‖².
RELATIVE_TOLERANCE = 1e-6
MAX_TRIAL_STEPS = 200
MAX_COMPARED_REALS = 4096
# Every run starts from noise. It takes about this many steps to remove it: plain gradient descent
# starts on a plateau, which Adam's normalised steps cross at once.
DENOISING_STEPS = {"adam": 100, "gd": 10_000}
NOISE_ERROR = (
    "the generated images are noise",
    "lower discriminator.time or train.learning_rate, or add more varied training images",
)


def get_tolerance(trainer: Trainer, state: TrainState) -> float:
    relative = RELATIVE_TOLERANCE * float(state.stats.max_grad_norm_sq)
    return trainer.settings.train.tolerance or relative


def classify_outcome(trainer: Trainer, state: TrainState, interruption: Outcome | None) -> Outcome:
    if not trainer.has_stopped(state):
        is_complete = int(state.step) == trainer.schedule.total_steps
        return "finished" if is_complete or interruption is None else interruption
    if float(state.stats.grad_norm_sq) <= get_tolerance(trainer, state):
        return "converged"
    assert int(state.status) == Status.STALLED
    return "stalled"


def find_safe_rate(trainer: Trainer, state: TrainState, seed_path: SeedPath) -> float:
    """The rate that the curvature along the failed step allowed.

    A far too long step lands on a plateau, which hides that curvature. Such a run fails early, so
    its first steps are repeated at ever lower rates until they pass.
    """
    stats, step_count = state.stats, min(int(state.step), MAX_TRIAL_STEPS)
    rate, schedule = (
        float(f"{float(stats.safe_rate):.2g}"),
        trainer.plan.build_schedule([step_count]),
    )
    while 0 < int(stats.failed_step) <= step_count:
        start = trainer.init_state(seed_path)
        opt_state = start.opt_state._replace(rate=np.asarray(rate, start.params.dtype))
        for trial in trainer.run_steps(start._replace(opt_state=opt_state), seed_path, schedule):
            if int((stats := trial.stats).failed_step):
                rate = float(f"{min(float(stats.safe_rate), rate / 2):.2g}")
                break
    return rate


def check_assumptions(trainer: Trainer, state: TrainState) -> dict[str, bool]:
    """Those of the last phase. Valid settings imply finite depth and bounded λ, σw and rate."""
    plan, dataset = trainer.plan, trainer.plan.dataset
    is_certified_phase = trainer.schedule.get_phase(int(state.step))[0] == "certified"
    pixels = plan.step.parameterization.get_unrounded_images(state)
    reals = {(x / 255).astype(pixels.dtype).tobytes() for x in dataset.images[:MAX_COMPARED_REALS]}
    is_distinct = len({image.tobytes() for image in pixels} - reals) == len(pixels)
    is_gd = plan.settings.train.optimizer == "gd" and plan.customization.optimizer is None
    return {
        "plain gradient descent": is_certified_phase or is_gd,
        "one fixed loss": is_certified_phase or plan.has_fixed_loss,
        "no two equal images": is_distinct and len(dataset.distinct_indices) == len(dataset.images),
        "pixels in [0, 1]": bool(np.all((pixels >= 0) & (pixels <= 1))),
    }


def has_failed_with_noise(plan: TrainingPlan, images: Pixels, step_count: int) -> bool:
    """Whether `images` are noise after enough steps to have removed the initial noise."""
    if plan.dataset.is_points or step_count < DENOISING_STEPS[plan.settings.train.optimizer]:
        return False
    return len(images) > 0 and is_noise(images, select_references(plan.dataset.images))
