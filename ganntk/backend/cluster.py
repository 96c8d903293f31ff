"""Joining the other processes of a distributed run."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass

import jax

from ganntk.errors import InputError

HEARTBEAT_SECONDS = 30  # a dead process is reported this soon; JAX's default is 100


@dataclass(frozen=True)
class Cluster:
    """The processes of one run. Fields left as None are read from Slurm, Open MPI or Kubernetes.

    Attributes:
        coordinator: HOST:PORT of process 0.
        processes: The number of processes.
        rank: The index of this process, from 0.

    Example:
        >>> import ganntk
        >>> ganntk.Cluster("first-host:1234", processes=2, rank=0).rank
        0
    """

    coordinator: str | None = None
    processes: int | None = None
    rank: int | None = None


def join_cluster(cluster: Cluster, device_ids: Sequence[int] | None) -> None:
    """With no `device_ids`, a launcher gives each process the card of its local rank."""
    if jax.distributed.is_initialized():
        return
    # The service installs its own SIGTERM handler, and the run would ignore the scheduler.
    jax.config.update("jax_enable_preemption_service", False)
    is_complete = None not in (cluster.coordinator, cluster.processes, cluster.rank)
    if not is_complete:
        _check_launcher_support()
    try:
        jax.distributed.initialize(
            cluster.coordinator,
            cluster.processes,
            cluster.rank,
            local_device_ids=device_ids,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"cannot join a cluster: {error}",
            "outside Slurm, Open MPI and Kubernetes, give `coordinator`, `processes` and `rank`",
        ) from error


def _check_launcher_support() -> None:
    """JAX tells Open MPI 5 from earlier versions by the absence of the ORTE variable."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        if "OMPI_MCA_orte_hnp_uri" not in os.environ:
            _require_module("mpi4py", launcher="Open MPI 5", extra="mpi")
    elif "KUBERNETES_SERVICE_HOST" in os.environ and "SLURM_JOB_ID" not in os.environ:
        _require_module("kubernetes", launcher="Kubernetes", extra="k8s")


def _require_module(module: str, *, launcher: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"a distributed run under {launcher} needs the {module} package",
            f'install ganntk with its {extra} extra: pip install ".[{extra}]"',
        )
