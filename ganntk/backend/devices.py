"""The devices that share the work, and how programs are compiled for them."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from ganntk.backend.cluster import Cluster, join_cluster
from ganntk.backend.compilation_cache import enable_compilation_cache, replace_damaged_entries
from ganntk.backend.host_memory import get_host_memory_limit
from ganntk.errors import GanntkError, InputError

MAX_CPU_DEVICES = 8  # each holds its own copy of the Gram matrix


@dataclass(frozen=True)
class Devices:
    members: tuple[Any, ...]

    @property
    def mesh(self) -> Mesh | None:
        """None for a single device."""
        return self._replicated.mesh if len(self.members) > 1 else None  # type: ignore[return-value]

    @property
    def _replicated(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.members), ("devices",)), jax.P())

    @property
    def is_cpu(self) -> bool:
        return bool(self.members[0].platform == "cpu")

    @property
    def is_primary(self) -> bool:
        """Only the first process of a cluster writes the run directory."""
        return jax.process_index() == 0

    @property
    def local(self) -> list[Any]:
        return [device for device in self.members if device.process_index == jax.process_index()]

    def broadcast_flag(self, flag: bool) -> bool:
        """The primary process's `flag`, so that a whole cluster stops at the same step."""
        if jax.process_count() == 1:
            return flag
        with self.translate_errors():
            return bool(multihost_utils.broadcast_one_to_all(np.array(flag)))

    def describe(self) -> str:
        kind = "CPU" if self.is_cpu else self.members[0].device_kind
        processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
        return f"{len(self.members)} x {kind}{processes}"

    def get_memory_limit(self) -> int:
        """The bytes that each device may use."""
        if self.is_cpu:
            return get_host_memory_limit() // len(self.local)
        return min(int(device.memory_stats()["bytes_limit"]) for device in self.local)

    @contextlib.contextmanager
    def translate_errors(self) -> Generator[None]:
        """Turn exhausted memory and a lost process into a `GanntkError`."""
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            cause = str(error).splitlines()[0]
            if "RESOURCE_EXHAUSTED" in cause:
                raise GanntkError(
                    f"out of memory: {cause}", "lower train.count, train.batch or data.size"
                ) from error
            if jax.process_count() > 1:
                raise GanntkError(
                    f"another process of this run has died or cannot be reached: {cause}",
                    "start them all again, with `resume`",
                ) from error
            raise

    def replicate(self, array: np.ndarray) -> jax.Array:
        """A copy of `array` on every device. All processes must pass the same values."""
        return jax.make_array_from_callback(array.shape, self._replicated, array.__getitem__)

    def jit(self, function: Callable[..., Any]) -> Any:
        """`function`, compiled with its arguments and results replicated on every device."""
        options: dict[str, Any] = {}
        if self.is_cpu:
            options["xla_cpu_prefer_vector_width"] = 512
            # A suspended laptop is not a hung device, and XLA would abort after 40 s.
            options["xla_cpu_collective_call_terminate_timeout_seconds"] = 10**6
            options["xla_cpu_collective_call_warn_stuck_seconds"] = 10**6
            if len(self.local) > 1:  # each core is a device already
                options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
        elif self.members[0].platform == "gpu":
            # Autotuning Triton's matrix products takes most of a minute, and cuBLAS is as fast.
            options["xla_gpu_enable_triton_gemm"] = False
        sharding = self._replicated
        return jax.jit(
            function, in_shardings=sharding, out_shardings=sharding, compiler_options=options
        )


@contextlib.contextmanager
def use_devices(
    selection: str = "all", cluster: Cluster | None = None, dtype: str = "float32"
) -> Generator[Devices]:
    """Start JAX on `selection`: "all", "cpu", or card numbers such as "0,2"."""
    parts = selection.replace(" ", "").split(",")
    card_ids = [int(part) for part in parts] if all(map(str.isdecimal, parts)) else None
    if card_ids is None and selection not in ("all", "cpu"):
        raise InputError(
            f"`device` is {selection!r}, but must be all, cpu or card numbers like 0,2"
        )
    _configure_jax(selection, card_ids)
    if cluster is not None:
        join_cluster(cluster, card_ids)
    members = jax.devices("cpu" if selection == "cpu" else None)
    if card_ids and (members[0].platform == "cpu" or jax.local_device_count() != len(card_ids)):
        raise InputError(
            f"`device` is {selection}, but JAX sees no such card",
            diagnose_unused_gpu() or "omit `device` to use what is available",
        )
    with jax.enable_x64(dtype == "float64"), replace_damaged_entries():
        yield Devices(tuple(members))


def _configure_jax(selection: str, card_ids: list[int] | None) -> None:
    """These take effect only before JAX starts its backend. The user's own settings win."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if selection == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if card_ids:
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, card_ids)))
    enable_compilation_cache()
    # XLA runs a loop of small tiles on one core, so each core becomes a device.
    is_forced = "device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.jax_num_cpu_devices < 0 and not is_forced:
        core_count = getattr(os, "process_cpu_count", os.cpu_count)() or 1
        with contextlib.suppress(RuntimeError):  # the caller has used JAX already
            jax.config.update("jax_num_cpu_devices", min(core_count, MAX_CPU_DEVICES))


def diagnose_unused_gpu() -> str | None:
    """A message if this machine has an NVIDIA card that JAX cannot use."""
    if jax.default_backend() != "cpu" or not (program := shutil.which("nvidia-smi")):
        return None
    query = [program, "--query-gpu=name", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    if result.returncode or not result.stdout.strip():
        return None
    return (
        f"this machine has an {result.stdout.splitlines()[0]}, but JAX cannot use it and runs on "
        "the CPU. Run `make setup`, or install ganntk with its cuda13 extra (cuda12 for a driver "
        "before 580, or a card older than Turing)"
    )
