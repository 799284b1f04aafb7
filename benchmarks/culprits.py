"""Whether a competitor and a planted function are named in real programs, and at what cost.

In `competitor` runs a busy process shares rank 1's core for three seconds. In `function` runs,
rank 1 spends extra time in a function of its own. Needs Open MPI and two free cores.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import jobs
import vapro
from jobs import BIN, CORES, HERE, PIN, PINNED, Job

BEGIN_S, LENGTH_S, END_S = 1.5, 3.0, 1.0


def trainer(_fault):
    launcher = [BIN / "torchrun", "--master-addr=127.0.0.1", "--nproc-per-node=2", "--no-python"]
    return Job([*launcher, *PINNED, sys.executable, HERE / "trainer_job.py"])


def paced(_fault):
    subprocess.run(["mpicc", jobs.PROGRAMS / "paced.c", "-o", "paced"], check=True)
    return Job([*jobs.mpirun(None), "./paced", "100000", "none"], started_file="pid.0")


def run(job, fault, seconds=LENGTH_S, **settings):
    """Returns the report, and the competitor's pid. The job is ended soon after the fault."""
    for path in (job.started_file, "faulty", "pid.0", "pid.1"):
        Path(path).unlink(missing_ok=True)
    shutil.rmtree("run", ignore_errors=True)
    command = [BIN / "vapro", "run", "--no-report", "-o", "run", "--", *job.command]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    rival = None
    with subprocess.Popen(command, env=os.environ | settings, **quiet) as process:
        while not Path(job.started_file).exists():
            assert process.poll() is None, job.command
            time.sleep(0.05)
        time.sleep(BEGIN_S)
        if fault == "competitor":
            rival = subprocess.Popen(
                ["taskset", "-c", str(CORES[1]), "sh", "-c", "while :; do :; done"]
            )
        if fault == "function":
            Path("faulty").touch()
        time.sleep(seconds)
        Path("faulty").unlink(missing_ok=True)
        if rival:
            rival.kill(), rival.wait()
        time.sleep(END_S)
        for rank in (0, 1):
            with suppress(ProcessLookupError):  # on a fast machine the job is over by now
                os.kill(int(Path(f"pid.{rank}").read_text()), 9)
        process.terminate()
    return vapro.analyze("run").to_dict(), rival and rival.pid


def row(name, job, rounds):
    plant = {} if name == "trainer" else {"LD_PRELOAD": os.path.abspath("libplanted.so")}
    named = planted = 0
    for _ in range(rounds):
        report, pid = run(job, "competitor")
        top = next(iter(report["findings"]), {})
        named += [each["pid"] for each in top.get("competitors", [])[:1]] == [pid]
        top = next(iter(run(job, "function", **plant)[0]["findings"]), {})
        planted += [each["function"] for each in top.get("code", [])[:1]] == ["rebuild_index"]
    blamed = [each["competitors"] for each in run(job, None)[0]["findings"] if each["competitors"]]
    print(
        f"| {name} | {named} of {rounds} | {planted} of {rounds} | {blamed or 'nobody'} |",
        flush=True,
    )


def cost(rounds, seconds):
    """By the collector's own account of its threads' and its helper's CPU time."""
    job, shares = paced(None), {"on": [], "off": []}
    for _ in range(rounds):
        for setting, found in shares.items():
            report, _ = run(job, None, seconds, VAPRO_EVIDENCE=setting)
            found.append(report["overhead_s"] / report["wall_s"])
    added = median(on - off for on, off in zip(*shares.values(), strict=True))
    print(f"A paced job pays {median(shares['off']):.3%}, and {added:.3%} more with evidence")


def main():
    programs = {"lammps": jobs.lammps, "openfoam": jobs.openfoam, "trainer": trainer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("only", nargs="*", help=f"any of {', '.join(programs)} and cost")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print("| Program | Competitor named | Function first in `code` | Named when undisturbed |")
    for name in options.only or [*programs, "cost"]:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            Path("pin.sh").write_text(PIN)
            library = ["-shared", "-fPIC", HERE / "planted.c", "-o", "libplanted.so"]
            subprocess.run(["mpicc", "-O2", "-g", "-Wl,--as-needed", *library], check=True)
            if name == "cost":
                cost(min(options.rounds, 3), 15)
            else:
                row(name, programs[name](None), options.rounds)


if __name__ == "__main__":
    main()
