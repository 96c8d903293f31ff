"""Limits and launchers of the host, on mock files and variables."""

from pathlib import Path

import jax
import psutil
import pytest

from ganntk import InputError
from ganntk.backend import host_memory
from ganntk.backend.cluster import Cluster, join_cluster


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/job/task", {"job/memory.max": "5000\n", "job/task/memory.max": "max\n"}, 5000),
        ("3:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "7000\n"}, 7000),
        ("0::/", {"memory.max": "max\n"}, psutil.virtual_memory().total),
    ],
)
def test_memory_limit_is_the_lowest_of_the_enclosing_cgroups(groups, files, expected, monkeypatch):
    for name, content in (files | {"groups": groups}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    monkeypatch.setattr(host_memory, "PROCESS_CGROUPS", Path("groups"))
    monkeypatch.setattr(host_memory, "CGROUP_ROOT", Path())
    assert host_memory.get_host_memory_limit() == expected


@pytest.fixture
def initialize_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda *_, **keywords: calls.append(keywords)
    )
    return calls


@pytest.mark.parametrize(
    ("variable", "extra"), [("OMPI_COMM_WORLD_SIZE", "mpi"), ("KUBERNETES_SERVICE_HOST", "k8s")]
)
def test_missing_launcher_support_names_the_extra(variable, extra, initialize_calls, monkeypatch):
    monkeypatch.setenv(variable, "2")
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(InputError, match=rf"\[{extra}\]"):
        join_cluster(Cluster(), None)
    assert not initialize_calls


def test_chosen_cards_override_the_launchers_choice(initialize_calls, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    join_cluster(Cluster(), [0, 2])
    assert initialize_calls[0]["local_device_ids"] == [0, 2]
