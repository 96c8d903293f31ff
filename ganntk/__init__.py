"""Generate images against an infinitely wide discriminator, without training a GAN."""

import importlib
from typing import TYPE_CHECKING, Any

from ganntk.errors import GanntkError, InputError
from ganntk.progress import Progress

if TYPE_CHECKING:
    from ganntk.api.evaluate import evaluate as evaluate
    from ganntk.api.functional import loss as loss
    from ganntk.api.functional import loss_from_gram as loss_from_gram
    from ganntk.api.functional import ntk as ntk
    from ganntk.api.functional import predict_discriminator as predict_discriminator
    from ganntk.api.inspect_kernel import inspect_kernel as inspect_kernel
    from ganntk.api.report import report as report
    from ganntk.api.runs import list_runs as list_runs
    from ganntk.api.sample import SampleResult as SampleResult
    from ganntk.api.sample import sample as sample
    from ganntk.api.sweep import SweepResult as SweepResult
    from ganntk.api.sweep import sweep as sweep
    from ganntk.api.train import TrainResult as TrainResult
    from ganntk.api.train import train as train
    from ganntk.backend.cluster import Cluster as Cluster
    from ganntk.config.resolved import ResolvedSettings as ResolvedSettings
    from ganntk.kernel.neural_tangents import load_stax as load_stax
    from ganntk.optimization.terms import LossTerm as LossTerm
    from ganntk.storage.records import Metrics as Metrics
    from ganntk.storage.records import Summary as Summary
    from ganntk.training.logger import StepEvent as StepEvent

__version__ = "0.2.0"

# Imported on first use, so that `ganntk --help` does not wait for JAX.
_LAZY_EXPORTS = {
    "api.evaluate": ["evaluate"],
    "api.inspect_kernel": ["inspect_kernel"],
    "api.report": ["report"],
    "api.runs": ["list_runs"],
    "api.sample": ["SampleResult", "sample"],
    "api.sweep": ["SweepResult", "sweep"],
    "api.train": ["TrainResult", "train"],
    "backend.cluster": ["Cluster"],
    "config.resolved": ["ResolvedSettings"],
    "api.functional": ["loss", "loss_from_gram", "ntk", "predict_discriminator"],
    "kernel.neural_tangents": ["load_stax"],
    "optimization.terms": ["LossTerm"],
    "storage.records": ["Metrics", "Summary"],
    "training.logger": ["StepEvent"],
}
_MODULES = {name: module for module, names in _LAZY_EXPORTS.items() for name in names}

__all__ = ["GanntkError", "InputError", "Progress"]
__all__ += _MODULES


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ganntk' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ganntk.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__", "progress"])
