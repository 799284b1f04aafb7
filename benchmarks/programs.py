"""Real programs on two ranks: what recording them costs, how much of them is judged, and
whether a busy process on rank 1's core, for the middle third of the run, is the top finding.

Needs Open MPI and two free cores. Each figure is the median over the rounds.
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import applications
import injections
import vapro
from jobs import BIN, CORES, MPIRUN, PIN, PINNED, ddp


def under_mpirun(prepare):
    return lambda: [*MPIRUN, *PINNED, *prepare()]


def solver():
    return [sys.executable, "-m", "vapro.demo_job", "10", "running", *map(str, CORES)]


def installed():
    found = {name: under_mpirun(each) for name, each in applications.installed().items()}
    found |= {"mpi4py": under_mpirun(solver)} if importlib.util.find_spec("mpi4py") else {}
    return found | ({"ddp": lambda: ddp(None).command} if importlib.util.find_spec("torch") else {})


def record(folder, command, window=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    Path("running").unlink(missing_ok=True)
    line = [BIN / "vapro", "run", "--no-report", "-o", folder, "--", *command]
    with subprocess.Popen(line, **quiet) as job:
        if window:
            while job.poll() is None and not any(folder.glob("*.vapro")):
                time.sleep(0.05)
            time.sleep(window)
            with injections.contention(0, CORES[1]), contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(window)
    assert job.returncode == 0, command
    if Path("hpccoutf.txt").exists():
        assert "Success=1" in Path("hpccoutf.txt").read_text(), "HPCC failed its own checks"
        Path("hpccoutf.txt").unlink()


def row(name, prepare, folder, rounds):
    command, reports, sizes, named = None, [], [], 0
    for turn in range(rounds):
        clean, disturbed = folder / f"{name}-{turn}", folder / f"{name}-{turn}-disturbed"
        if not clean.exists():
            record(clean, command := command or prepare())
        reports.append(vapro.analyze(clean).to_dict())
        sizes.append(sum(path.stat().st_size for path in clean.iterdir()))
        if not disturbed.exists():
            record(disturbed, command := command or prepare(), reports[-1]["wall_s"] / 3)
        top = next(iter(vapro.analyze(disturbed).to_dict()["findings"]), {})
        named += (top.get("ranks"), top.get("cause")) == ([1], "cpu_contention")
    cells = (
        f"{median(each['wall_s'] for each in reports):.1f} s",
        f"{median(sum(each['calls'].values()) for each in reports):,.0f}",
        f"{median(each['coverage'] for each in reports):.0%}",
        f"{median(each['overhead_s'] / each['wall_s'] for each in reports):.2%}",
        f"{median(sizes) / 1e6:.1f} MB",
        f"{named} of {rounds}",
    )
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=os.path.abspath, help="keep recordings here, and reuse them")
    parser.add_argument("only", nargs="*", help="the names of programs")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print("| Program | Run time | Calls | Coverage | Overhead | Recording | Competitor named |")
    for name, prepare in installed().items():
        if not options.only or name in options.only:
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                Path("pin.sh").write_text(PIN)
                row(name, prepare, Path(options.keep or scratch), options.rounds)


if __name__ == "__main__":
    main()
