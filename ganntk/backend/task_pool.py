"""Independent tasks, spread over the local devices."""

import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax

from ganntk.backend.devices import Devices


def map_on_devices[T, R](
    devices: Devices, function: Callable[[T], R], items: Iterable[T]
) -> Iterator[R]:
    """`map(function, items)`, with a thread for each device, which is JAX's default inside it."""
    idle = queue.SimpleQueue[object]()
    for device in devices.local:
        idle.put(device)

    def run_task(item: T) -> R:
        device = idle.get()
        try:
            with jax.default_device(device):
                return function(item)
        finally:
            idle.put(device)

    pool = ThreadPoolExecutor(len(devices.local))
    try:
        yield from pool.map(run_task, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the tasks
