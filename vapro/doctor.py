"""`vapro doctor`: finds out what can be measured here by recording a short program."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from vapro_collectors import installed_file

from .errors import InputError, printable
from .launch.environment import job_environment, library_path, loadable
from .launch.launchers import launcher_kind
from .readers.recording.chunks import RankFile, read_rank_file

Check = tuple[bool, str, str]  # whether it works, what, and the detail or remedy

TRIAL = """
import vapro
for _ in range(20000):
    with vapro.section("trial"):
        pass
"""


def include_folder() -> str:
    folder = installed_file("include")
    if folder is None:
        raise InputError(
            "this installation has no header files; install vapro on Linux with a C compiler"
        )
    return folder


def _trial_recording() -> RankFile:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment = job_environment(folder, loadable(library_path(), folder))
        done = subprocess.run([sys.executable, "-c", TRIAL], env=environment, capture_output=True)
        for path in folder.glob("*.vapro"):
            return read_rank_file(path)
    reason = done.stderr.decode(errors="replace").strip() or "it recorded nothing"
    raise InputError(f"a test recording failed ({reason}); reinstall vapro on this kind of machine")


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _counters_remedy() -> str:
    if not any(Path("/sys/bus/event_source/devices").glob("[ca][pr][um]*")):
        return "this machine has none, so vapro times a test loop to detect a slow core"
    if int(_read("/proc/sys/kernel/perf_event_paranoid") or 0) > 2:
        return "ask an administrator to run `sysctl kernel.perf_event_paranoid=2`"
    return "perf_event_open is refused; in a container, add CAP_PERFMON"


def _collector_checks() -> Iterator[Check]:
    try:
        file = _trial_recording()
    except InputError as error:
        yield False, "collector", str(error)
        return
    yield True, "collector", "records MPI calls, file IO, CPU time and context switches"
    fast = file.facts["ticks_per_ms"] != 1_000_000
    yield True, "clock", "the processor's time-stamp counter" if fast else "CLOCK_MONOTONIC"
    if file.facts["has_runqueue"]:
        yield True, "run queue", "shows whether a core is shared or slow"
    else:
        yield (
            False,
            "run queue",
            "estimated from context switches; a kernel with CONFIG_SCHED_INFO measures it",
        )
    counters = [name for name in file.table("samples")[1] if name in ("instructions", "cycles")]
    yield bool(counters), "hardware counters", ", ".join(counters) or _counters_remedy()


def _system_checks() -> Iterator[Check]:
    found = {name: launcher_kind(name) for name in ("mpirun", "mpiexec", "srun")}
    launchers = ", ".join(f"{name} ({kind})" for name, kind in found.items() if kind)
    yield (
        bool(launchers),
        "launchers",
        launchers or "no known launcher is on PATH; start each rank with `vapro exec`",
    )
    cgroups = Path("/sys/fs/cgroup")
    quotas = any(
        os.path.exists(cgroups / place / "cpu.stat") for place in ("", "cpu", "cpu,cpuacct")
    )
    optional = (
        (
            quotas,
            "CPU quotas",
            "shows whether a rank was throttled or had to share its core",
            f"mount cgroups at {cgroups}",
        ),
        (shutil.which("addr2line"), "line numbers", "for code built with -g", "install binutils"),
    )
    for works, name, use, remedy in optional:
        yield bool(works), name, use if works else remedy


def print_checks() -> None:
    for works, name, detail in (*_collector_checks(), *_system_checks()):
        print(f"{'yes' if works else 'no':<4} {name:<18} {printable(detail)}")
