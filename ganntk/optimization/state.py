"""The state of a training run."""

import enum
from typing import Any, NamedTuple

from ganntk.optimization.convergence import ConvergenceStats


class Status(enum.IntEnum):
    RUNNING = 0
    STALLED = 1  # the decrease that the line search requires is below rounding error
    NON_FINITE = 2


class Teachers(NamedTuple):
    """The images that a distilled generator learns."""

    images: Any  # uint8 (n, h, w, c)
    codes: Any  # (n, latent)
    labels: Any  # -1 for an unused row


class TrainState(NamedTuple):
    step: Any  # completed steps
    status: Any
    params: Any  # the pixels, or a generator's weights
    opt_state: Any
    stats: ConvergenceStats
    ema_params: Any = None  # the moving average of a generator's weights
    batch_indices: Any = None  # the guard's latest selection, which the certified phase keeps
    neighbours: Any = None  # `NeighbourBatches`, which stay on the host
    teachers: Any = None  # these too

    def strip_host_fields(self) -> "TrainState":
        return self._replace(neighbours=None, teachers=None)
