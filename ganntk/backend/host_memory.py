"""The host memory that this process may use."""

from pathlib import Path

import psutil

PROCESS_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_host_memory_limit() -> int:
    """In bytes: physical memory, or the lowest cgroup limit, as Slurm and containers set."""
    limits = [int(psutil.virtual_memory().total)]
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers == "":  # cgroup v2
            mount, file_name = CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            mount, file_name = CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        relative = Path(group.lstrip("/"))
        files = [mount / directory / file_name for directory in (relative, *relative.parents)]
        values = [file.read_text().strip() for file in files if file.exists()]
        limits += [int(value) for value in values if value != "max"]
    return min(limits)
