"""A CPU quota for one process, in a cgroup of its own."""

import contextlib
from pathlib import Path


@contextlib.contextmanager
def quota(pid):
    """40% of a core. Raises OSError without the permission."""
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    home = Path(
        "/sys/fs/cgroup", "cpu" * ("cpu" in own), own.get("cpu", own.get("", "")).lstrip("/")
    )
    group = home / f"vapro-test-{pid}"
    group.mkdir()
    with contextlib.ExitStack() as undo:
        undo.callback(group.rmdir)
        if "cpu" in own:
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
