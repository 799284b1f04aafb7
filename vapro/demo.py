"""`vapro demo`: a real job, a real competitor for one of its cores, and the real diagnosis."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .conclusion import conclude
from .errors import InputError
from .launch.launchers import launcher_kind
from .launch.run import prepare_folder, record

JOB_S, DELAY_S, BUSY_S = 9, 3, 3

FIND_MPI = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.get_vendor()[0])
"""

COMPETITOR = """
import os, sys, time
ready, (core, delay, busy), parent = sys.argv[1], map(int, sys.argv[2:]), os.getppid()
os.sched_setaffinity(0, {core})
while not os.path.exists(ready) and os.getppid() == parent:
    time.sleep(0.05)
time.sleep(delay)
end = time.monotonic() + busy
while time.monotonic() < end:
    pass
"""


def _launcher() -> list[str]:
    """A launcher of the MPI that mpi4py loads. With another, each rank would run alone."""
    found = subprocess.run([sys.executable, "-c", FIND_MPI], capture_output=True, text=True)
    if found.returncode:
        missing = "No module named 'mpi4py'" in found.stderr
        raise InputError(
            "the demo needs mpi4py and an MPI; run `pip install mpi4py`, and `pip install mpich` "
            "if this machine has no MPI"
            if missing
            else "mpi4py finds no MPI library; load your MPI, or run `pip install mpich`"
        )
    kind, suffix = ("openmpi", "openmpi") if "Open MPI" in found.stdout else ("hydra", "mpich")
    for program in (str(Path(sys.executable).with_name("mpiexec")), "mpiexec", f"mpiexec.{suffix}"):
        if launcher_kind(program) == kind:
            relaxed = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
            return [program, *relaxed] if kind == "openmpi" else [program]
    raise InputError(f"found no mpiexec for {found.stdout.strip()}; add its folder to your PATH")


def run_demo(wanted: Path | None) -> None:
    launcher, allowed = _launcher(), sorted(os.sched_getaffinity(0))
    # Neighbouring numbers may be two threads of one core, and so may the first of each half.
    cores = [str(core) for core in sorted({allowed[0], allowed[-1]})]
    folder = prepare_folder(wanted, "vapro-demo")
    print(
        f"Running an mpi4py job for {JOB_S} s. After {DELAY_S} s, a busy process shares rank "
        f"{len(cores) - 1}'s core for {BUSY_S} s.",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as scratch:
        ready = os.path.join(scratch, "ready")
        busy = [sys.executable, "-c", COMPETITOR, ready, cores[-1], str(DELAY_S), str(BUSY_S)]
        job = [sys.executable, "-m", "vapro.demo_job", str(JOB_S), ready, *cores]
        with subprocess.Popen(busy, stderr=subprocess.DEVNULL) as competitor:
            try:
                ended = record([*launcher, "-n", str(len(cores)), *job], folder)
            finally:
                competitor.kill()
    if ended.status:
        raise InputError(f"the demo's job ended with status {ended.status}; see its messages above")
    conclude(ended, report=True)
    print(
        f"The demo's busy process had pid {competitor.pid}. "
        "Any other finding comes from this machine or from other work on it."
    )
