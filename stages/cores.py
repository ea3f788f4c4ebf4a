"""Count the cores that a process may use."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath


def core_count() -> int:
    """Count the cores that this process may use. A container sees all of its host's, but may have a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cgroup_quotas()])


@functools.cache
def cgroup_quotas(root: Path = Path("/")) -> list[int]:
    """Return the CPU quota of each cgroup that this process is in or under, in cores, rounded up."""
    quotas, membership = [], root / "proc/self/cgroup"
    for line in membership.read_text(errors="replace").splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount, names = ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else ("", ["cpu.max"])
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):  # in a container only the top level may exist
            folder = root / "sys/fs/cgroup" / mount / level
            with suppress(OSError, ValueError):  # version 2 writes no quota as `max`, and version 1 as -1
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas
