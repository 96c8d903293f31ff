"""Time one step of one implementation, and print its seconds as JSON. bench.py runs this.

    python scripts/bench_step.py train|loss|rows|published CASE_JSON

`train` goes through the documented API alone, so it also runs on an earlier release.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import ganntk

type Case = dict[str, Any]

BUDGET_SECONDS = 4.0


class BudgetSpentError(Exception):
    pass


def get_overrides(case: Case) -> dict[str, Any]:
    return {
        "data.size": case["shape"][:2],
        "data.limit": case["n"],
        "train.count": case["m"],
        "kernel.architecture": case.get("architecture"),
        **case.get("set", {}),
    }


def time_training(case: Case, source: Path) -> float:
    """The median over the intervals between progress updates, which include logging."""
    import contextlib

    from ganntk.progress import Progress

    marks: list[tuple[int, float]] = []

    def update(step: int, _: str) -> None:
        marks.append((step, time.perf_counter()))
        if len(marks) > 3 and marks[-1][1] - marks[1][1] > BUDGET_SECONDS:
            raise BudgetSpentError

    class Stopwatch(Progress):
        @contextlib.contextmanager
        def task(self, label: str, total: int, unit: str, done: int = 0) -> Any:
            yield update if label == "training" else lambda *_: None

    overrides = get_overrides(case) | {"train.log_every": case["log_every"]}
    with contextlib.suppress(BudgetSpentError):
        out = source.with_name("run")
        ganntk.train(
            case["preset"], data=source, out=out, overrides=overrides, progress=Stopwatch()
        )
    return statistics.median(
        (t1 - t0) / (s1 - s0) for (s0, t0), (s1, t1) in itertools.pairwise(marks[1:])
    )


def time_gradient(side: str, case: Case, pixels: np.ndarray) -> float:
    import jax
    import jax.numpy as jnp

    from ganntk.config.architecture import resolve_network
    from ganntk.config.files import load_settings
    from ganntk.kernel.neural_tangents import build_kernel_function

    settings, n = load_settings(case["preset"], get_overrides(case)), case["n"]
    architecture, training_time = settings.kernel.architecture, settings.discriminator.time
    kernel = build_kernel_function(resolve_network(architecture, *case["shape"][:2]))
    reals = jnp.asarray(pixels / 255)
    fakes = jnp.asarray(np.random.default_rng(1).random((case["m"], *case["shape"])))
    labels = (jnp.arange(n + case["m"]) < n).astype(reals.dtype)

    def compute_loss(fakes: jax.Array, reals: jax.Array, real_gram: Any) -> jax.Array:
        if side == "loss":
            return ganntk.loss(reals, fakes, architecture=architecture, time=training_time)
        both = jnp.concatenate([reals, fakes])
        if side == "published":
            gram = kernel(both, None)
        else:
            rows = kernel(fakes, both)
            gram = jnp.block([[real_gram, rows[:, :n].T], [rows]])
        values, vectors = jnp.linalg.eigh(gram)
        decayed = vectors @ (jnp.exp(-training_time * values) * (labels @ vectors))
        return jnp.mean((1 - labels + decayed) ** 2)

    # Both sides multiply in full float32, which a CPU does by default.
    with jax.default_matmul_precision("default" if jax.default_backend() == "cpu" else "highest"):
        real_gram = jax.jit(lambda x: kernel(x, None))(reals) if side == "rows" else None
        compiled = (
            jax.jit(jax.value_and_grad(compute_loss)).lower(fakes, reals, real_gram).compile()
        )
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < BUDGET_SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(compiled(fakes, reals, real_gram))
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main(side: str, case: Case) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (case["n"], *case["shape"]), np.uint8)
    if side != "train":
        print(json.dumps(time_gradient(side, case, pixels)))
        return
    with tempfile.TemporaryDirectory() as directory:
        np.save(source := Path(directory, "reals.npy"), pixels)
        print(json.dumps(time_training(case, source)))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
