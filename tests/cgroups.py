"""Limits on CPU time and memory, each in a cgroup of its own."""

import contextlib
import os
from pathlib import Path


def _home(controller):
    """This process's cgroup, and whether it is of version 1."""
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    is_v1 = controller in own
    path = own[controller] if is_v1 else own.get("", "")
    return Path("/sys/fs/cgroup", controller * is_v1, path.lstrip("/")), is_v1


def throttled_seconds():
    """So far, in this process's cgroup and those above it."""
    home, is_v1 = _home("cpu")
    name, unit = ("throttled_time", 1e-9) if is_v1 else ("throttled_usec", 1e-6)
    total = 0
    for group in (home, *home.parents):
        with contextlib.suppress(OSError):
            counts = dict(map(str.split, (group / "cpu.stat").read_text().splitlines()))
            total += int(counts.get(name, 0))
    return total * unit


@contextlib.contextmanager
def quota(pid):
    """40% of a core. Raises OSError without the permission."""
    home, is_v1 = _home("cpu")
    group = home / f"vapro-test-{pid}"
    group.mkdir()
    with contextlib.ExitStack() as undo:
        undo.callback(group.rmdir)
        if is_v1:
            (group / "cpu.cfs_period_us").write_text("10000")
            (group / "cpu.cfs_quota_us").write_text("4000")
        else:
            (group / "cpu.max").write_text("4000 10000")
        (group / "cgroup.procs").write_text(str(pid))
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                (home / "cgroup.procs").write_text(str(pid))


class MemoryLimit:
    """Raises OSError without the permission. `prefix` starts a command inside it."""

    def __init__(self, megabytes):
        home, self.is_v1 = _home("memory")
        self.group = home / f"vapro-test-{os.getpid()}"
        self.prefix = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', self.group]
        self.group.mkdir()
        try:
            limit = "memory.limit_in_bytes" if self.is_v1 else "memory.max"
            (self.group / limit).write_text(str(megabytes << 20))
        except OSError:
            self.close()
            raise

    @property
    def kills(self):
        events = self.group / ("memory.oom_control" if self.is_v1 else "memory.events")
        return int(dict(map(str.split, events.read_text().splitlines()))["oom_kill"])

    def close(self):
        self.group.rmdir()
