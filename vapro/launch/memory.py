"""Keeps a process within the memory that its cgroups have left.

Past that the kernel kills it, and Slurm, systemd or Kubernetes then fail or end the whole job.
"""

from __future__ import annotations

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Hierarchy(NamedTuple):
    mount: str
    limit_file: str
    held: tuple[str, ...]  # the lines of memory.stat that the kernel cannot just drop


# By the controllers that /proc/self/cgroup lists: version 2, then version 1.
HIERARCHIES = {
    "": Hierarchy("sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    "memory": Hierarchy(
        "sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")
    ),
}
# Version 1 gives a huge number where there is no limit.
UNLIMITED_BYTES = 1 << 60
# The rest is for page tables and for the code that is running.
USABLE_SHARE = 0.9
# Enough for a process that judges the largest windows.
PROCESS_BYTES = 3 << 30


def _rooms(root: Path) -> Iterator[int]:
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if hierarchy := HIERARCHIES.get(controllers):
            group = Path(own.lstrip("/"))
            for folder in (root / hierarchy.mount / each for each in (group, *group.parents)):
                with contextlib.suppress(OSError, ValueError, KeyError):  # version 2 says "max"
                    limit = int((folder / hierarchy.limit_file).read_text())
                    lines = (folder / "memory.stat").read_text().splitlines()
                    used = dict(each.split() for each in lines)
                    yield limit - sum(int(used[name]) for name in hierarchy.held)


def free_bytes(root: Path = Path("/")) -> int | None:
    """What the tightest cgroup around this process has left, or None without a limit."""
    with contextlib.suppress(OSError, ValueError):
        return min(room for room in _rooms(root) if room < UNLIMITED_BYTES)
    return None


def stay_within_cgroups() -> int | None:
    """From here on, an allocation that does not fit fails with a MemoryError.

    Each process has a limit of its own, so this returns how many workers fit. None means any.
    """
    if (free := free_bytes()) is None:
        return None
    workers = min(free // PROCESS_BYTES - 1, len(os.sched_getaffinity(0)))
    workers = workers if workers > 1 else 0
    status = Path("/proc/self/status").read_bytes()
    mapped = 1024 * int(status.partition(b"VmData:")[2].split()[0])
    limit = mapped + int(USABLE_SHARE * max(free, 0) / (1 + workers))
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or limit < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    return workers
