"""The JSON records of a run. docs/convergence.md and docs/runs.md define their keys."""

from typing import Literal, NotRequired, TypedDict

type PhaseName = Literal["stochastic", "certified"]
type Outcome = Literal["finished", "converged", "stalled", "out of time", "stopped"]


class Metrics(TypedDict):
    """A line of metrics.jsonl, as a dict. docs/convergence.md defines each key.

    Example:
        >>> import ganntk
        >>> line = ganntk.train("theorem", count=4, steps=2).metrics[-1]
        >>> line["phase"], line["min_grad_norm_sq"] <= line["bound"]
        ('certified', True)
    """

    step: int
    seconds: float
    phase: PhaseName
    phase_step: int
    loss: float
    grad_norm_sq: float
    min_grad_norm_sq: float
    bound: float | None
    certified: bool
    d_real: float
    d_generated: float
    D: NotRequired[float]
    beta: NotRequired[float]
    M: NotRequired[float]
    sharp_bound: NotRequired[float | None]


class GeneratorCheckRecord(TypedDict):
    images: int
    copies: int
    twins: int
    chance: float
    passed: bool


class Summary(Metrics):
    """summary.json, as a dict: the last line of the log and the outcome. See docs/runs.md.

    Example:
        >>> import ganntk
        >>> summary = ganntk.train("theorem", count=4, steps=2).summary
        >>> summary["outcome"], summary["images"], summary["left_out"]
        ('finished', 4, 0)
    """

    outcome: Outcome
    images: int
    copies_found: int
    left_out: int
    copies: list[str]
    # A summary that is rebuilt from the log lacks these. Version 1 has no `noise`.
    tolerance: NotRequired[float]
    slope: NotRequired[float | None]
    assumptions: NotRequired[dict[str, bool]]
    noise: NotRequired[bool]
    skipped: NotRequired[dict[str, str]]
    device: NotRequired[str]
    # These depend on the kind of run.
    encoder: NotRequired[str]
    failed_step: NotRequired[int]
    safe_rate: NotRequired[float]
    classes: NotRequired[list[str]]
    check: NotRequired[GeneratorCheckRecord]
    modes: NotRequired[int]
    covered: NotRequired[int]
    near: NotRequired[float]
