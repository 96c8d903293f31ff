"""Apply a JAX function to each item of host arrays, on all devices, with one compiled shape."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax

from ganntk.backend.devices import Devices
from ganntk.backend.sharding import shard_batch

# Items for each device in one call. A CPU takes them in turn, within its cache; an accelerator
# needs them all at once to be kept busy.
CPU_ITEM_COUNT, ACCELERATOR_ITEM_COUNT = 4, 32


@dataclass(frozen=True)
class Gathered:
    """`array[indices]`, gathered only for the items of one call."""

    array: np.ndarray
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, items: np.ndarray) -> np.ndarray:
        return np.asarray(self.array[self.indices[items]])


def map_items(
    devices: Devices,
    function: Callable[..., Any],
    *batches: np.ndarray | Gathered,
    shared: tuple[Any, ...] = (),
    on_progress: Callable[[int], None] = lambda done: None,
    dtype: str = "float32",
) -> Any:
    """`function(*shared, *item)` for each item, stacked as NumPy arrays.

    `function` must be hashable, as it identifies the compiled program. Pass large `shared` arrays
    through `Devices.replicate` first, so that they are transferred once.
    """
    size = len(devices.members) * (CPU_ITEM_COUNT if devices.is_cpu else ACCELERATOR_ITEM_COUNT)
    count, compiled = len(batches[0]), _compile(devices, function)
    results: list[Any] = []
    pending = None
    with jax.enable_x64(dtype == "float64"), jax.numpy_rank_promotion("allow"):
        for start in range(0, count, size):
            items = np.minimum(np.arange(start, start + size), count - 1)
            arguments = [batch[items] for batch in batches]  # while the previous call runs
            with devices.translate_errors():
                results += [] if pending is None else [jax.device_get(pending)]
                pending = compiled(shared, *arguments)
            on_progress(start)
        with devices.translate_errors():
            results.append(jax.device_get(pending))
    on_progress(count)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


@functools.cache
def _compile(devices: Devices, function: Callable[..., Any]) -> Any:
    def map_shard(shared: tuple[Any, ...], *batches: Any) -> Any:
        if devices.is_cpu:
            return lax.map(lambda item: function(*shared, *item), batches)
        return jax.vmap(functools.partial(function, *shared))(*batches)

    return devices.jit(lambda shared, *x: shard_batch(devices.mesh, map_shard, shared, *x))
