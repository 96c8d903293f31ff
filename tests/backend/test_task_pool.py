import threading

import jax.numpy as jnp

from ganntk.backend.devices import use_devices
from ganntk.backend.task_pool import map_on_devices


def test_results_keep_their_order_and_every_device_works():
    with use_devices() as devices:
        barrier = threading.Barrier(len(devices.local), timeout=60)

        def compute(number):
            barrier.wait()
            return jnp.asarray(number)

        numbers = range(2 * len(devices.local))
        results = list(map_on_devices(devices, compute, numbers))
    assert results == list(numbers)
    assert {result.device for result in results} == set(devices.local)
