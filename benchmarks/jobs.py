"""The two-rank jobs that faults are injected into.

Each function prepares the current folder for a fault, and returns a Job of about nine seconds.
For the storage fault, a rank writes to output.RANK.bin as it goes.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import applications

HERE, BIN = Path(__file__).absolute().parent, Path(sys.executable).parent
INPUTS, PROGRAMS = HERE / "inputs", HERE.parent / "tests/programs"
CORES = sorted(os.sched_getaffinity(0))[:2]
MPIRUN = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", "2"]
TCP = ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
TCP += ["--mca", "osc", "pt2pt"]
PIN = (
    "rank=${OMPI_COMM_WORLD_RANK:-$RANK}; echo $$ > pid.$rank; "
    '[ -z "$SAVE_OUTPUT" ] || exec > output.$rank.bin; '
    f'exec taskset -c $((rank ? {CORES[-1]} : {CORES[0]})) "$@"'
)
PINNED = ["sh", "pin.sh"]
SECONDS = 9

Command = list[str | Path]


@dataclass(frozen=True)
class Job:
    command: Command
    # A call that rank 0 makes equally often in every step.
    progress_call: str = "MPI_Allreduce"
    # A file that appears when start-up is over.
    started_file: str = "running"
    only_rank_0_writes: bool = False
    status: int = 0  # with which it ends when all went well


Prepare = Callable[[str | None], Job]


def mpirun(fault: str | None) -> Command:
    return [*MPIRUN, *TCP * (fault == "network"), *PINNED]


def mpirun_saving_the_log(fault: str | None) -> Command:
    return ["env", *["SAVE_OUTPUT=1"] * (fault == "storage"), *mpirun(fault)]


def lammps(fault: str | None, steps: int | None = None) -> Job:
    script = (PROGRAMS / "in.lj").read_text().rpartition("run ")[0]
    script += "dump all all atom 20 output.%.bin\n" * (fault == "storage")
    script += f"timer timeout {SECONDS} every 100\n" * (not steps)
    Path("in.lj").write_text(f"{script}shell touch running\nrun {steps or 10**6}\n")
    command = [*mpirun(fault), "lmp", "-in", "in.lj", "-log", "none"]
    return Job(command, progress_call="MPI_Send")


def quantum_espresso(fault: str | None) -> Job:
    script = applications.SILICON.replace("nstep = 12", f"nstep = 999, max_seconds = {SECONDS}")
    Path("in.si").write_text(script)
    command = [*mpirun_saving_the_log(fault), "pw.x", "-nk", "1", "-in", "in.si"]
    # pw.x ends with 2 when its time is up.
    return Job(command, started_file="pid.0", only_rank_0_writes=True, status=2)


def openfoam(fault: str | None) -> Job:
    shutil.copytree(INPUTS / "cavity", ".", dirs_exist_ok=True)
    for tool in ("blockMesh", "decomposePar"):
        subprocess.run([*applications.FOAM, tool], check=True, capture_output=True)
    command = [*applications.FOAM, *mpirun_saving_the_log(fault), "icoFoam", "-parallel"]
    return Job(command, started_file="pid.0", only_rank_0_writes=True)


def nwchem(fault: str | None) -> Job:
    command = [*mpirun_saving_the_log(fault), *applications.nwchem()]
    return Job(command, started_file="water.xyz", only_rank_0_writes=True)


def cp2k(fault: str | None) -> Job:
    command = [*mpirun_saving_the_log(fault), "cp2k.psmp", shutil.copy(INPUTS / "water.cp2k", ".")]
    return Job(command, started_file="water-1.ener", only_rank_0_writes=True)


def meep(fault: str | None) -> Job:
    return Job([*mpirun(fault), *applications.meep(), *["save"] * (fault == "storage")])


def ddp(fault: str | None) -> Job:
    launcher = [BIN / "torchrun", "--master-addr=127.0.0.1", "--nproc-per-node=2", "--no-python"]
    script = [sys.executable, HERE / "ddp_job.py", *["save"] * (fault == "storage")]
    return Job([*launcher, *PINNED, *script], progress_call="all_reduce")


def paced(fault: str | None) -> Job:
    subprocess.run(["mpicc", PROGRAMS / "paced.c", "-o", "paced"], check=True)
    return Job([*mpirun(fault), "./paced", "600", "none", "20"], started_file="pid.0")


def installed() -> dict[str, Prepare]:
    found = {
        lammps: shutil.which("lmp"),
        quantum_espresso: shutil.which("pw.x"),
        openfoam: shutil.which("icoFoam"),
        nwchem: shutil.which("nwchem.openmpi"),
        cp2k: shutil.which("cp2k.psmp"),
        meep: Path("/usr/lib/python3/dist-packages/meep").exists(),
        ddp: importlib.util.find_spec("torch"),
    }
    return {prepare.__name__: prepare for prepare, present in found.items() if present}
