"""The memory that a run needs, from its shapes alone, so too large a run is refused at once."""

import math

import numpy as np

from ganntk.backend.devices import Devices
from ganntk.discriminator.heads import estimate_solver_bytes
from ganntk.errors import InputError
from ganntk.kernel import Kernel
from ganntk.optimization.step import TrainStep
from ganntk.training.batches import MAX_CHUNK_BYTES
from ganntk.types import Pixels

RUNTIME_BYTES = 500 * 2**20  # Python, JAX and the compiler
# How many arrays of each kind are live at once, at most. A test holds these to XLA's own count.
IMAGE_COPIES, FEATURE_COPIES, ACTIVATION_COPIES = 16, 6, 4


def estimate_step_bytes(step: TrainStep, image_size: int, dtype: str) -> dict[str, int]:
    """What one device needs, keyed by the settings that would lower it."""
    itemsize, groups, terms = np.dtype(dtype).itemsize, step.groups, step.objective.terms
    row_count = groups.batch_size + groups.size
    # Aligned terms keep the features of every group's reals, on the host and on the device.
    aligned_values = sum(
        3
        * groups.count
        * row_count
        * (image_size // x.aligned_loss.features.reduce**2 + row_count * x.head_count)
        for x in terms
        if x.aligned_loss
    )
    terms = tuple(x for x in terms if not x.aligned_loss)
    solver_bytes = max(
        (
            estimate_solver_bytes(x.head_count, row_count, math.prod(x.feature_shape), itemsize)
            for x in terms
        ),
        default=0,
    )
    kernels = [term.kernel for term in terms if isinstance(term.kernel, Kernel)]
    tile_bytes = max((x.estimate_tile_bytes(row_count, itemsize) for x in kernels), default=0)
    # One group is evaluated at a time, and the others keep only their pixels.
    feature_values = row_count * sum(x.head_count * math.prod(x.feature_shape) for x in terms)
    candidate_values = groups.count * groups.candidate_count * image_size
    pixel_values = IMAGE_COPIES * groups.count * groups.size * image_size + 2 * candidate_values
    activation_values = ACTIVATION_COPIES * step.parameterization.activation_count
    # Random batches are loaded for many steps at once. Neighbour batches serve every step.
    chunk_bytes = 0 if aligned_values else min(MAX_CHUNK_BYTES, 20 * candidate_values)
    return {
        "train.count or train.batch (or data.limit, when train.batch is all)": solver_bytes,
        "data.size or train.count": itemsize
        * (FEATURE_COPIES * feature_values + pixel_values + aligned_values),
        "train.width or train.count": itemsize * activation_values,
        "data.size": tile_bytes + chunk_bytes,
    }


def check_memory(step: TrainStep, images: Pixels, dtype: str, devices: Devices) -> int:
    """The estimated peak in bytes: of the process on a CPU, or of each card."""
    parts = estimate_step_bytes(step, images[0].size, dtype)
    replica_count = len(devices.local) if devices.is_cpu else 1
    required = (
        replica_count * sum(parts.values()) + (RUNTIME_BYTES + images.nbytes) * devices.is_cpu
    )
    if required > (available := replica_count * devices.get_memory_limit()):
        raise InputError(
            f"this run needs about {required / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is available",
            f"lower {max(parts, key=parts.__getitem__)}",
        )
    return required
