"""What the sensors cost and find: an instrumented build, paced programs, and threaded GROMACS."""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from statistics import median

import applications
import injections
import vapro
from jobs import BIN, CORES, HERE, MPIRUN, PROGRAMS

RECORD = [BIN / "vapro", "run", "--no-report", "-o", "run"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
THREADS = {"OMP_NUM_THREADS": "2", "OMP_PLACES": "{{{}}},{{{}}}".format(*CORES)}


def instrumented(rounds):
    """A recorded and a bare process take turns on one core, and report their own CPU time."""
    source = HERE / "instrumented.c"
    subprocess.run(["cc", "-O2", "-finstrument-functions", source, "-o", "loop"], check=True)
    command, ratios, coverage = ["taskset", "-c", str(CORES[0]), "./loop"], [], []
    for _ in range(rounds):
        shutil.rmtree("run", ignore_errors=True)
        wrapped = [BIN / "vapro", "exec", "--serial", "-o", "run", "--", *command]
        jobs = [subprocess.Popen(each, stdout=subprocess.PIPE) for each in (wrapped, command)]
        recorded, bare = (float(job.communicate()[0]) for job in jobs)
        ratios.append(recorded / bare - 1)
        coverage.append(vapro.analyze("run").to_dict()["coverage"])
    spread = f"{min(ratios):.2%} to {max(ratios):.2%}"
    print(f"Instrumented: {median(ratios):.2%} more ({spread}), {min(coverage):.0%} judged")


def paced(rounds):
    flags = ["-O2", "-fopenmp", "-pthread", "-D_GNU_SOURCE"]
    subprocess.run(["cc", *flags, PROGRAMS / "sensors.c", "-o", "threads"], check=True)
    programs = {
        "OpenMP": (["./threads", "openmp", "500"], THREADS),
        "numpy": (
            [BIN / "python", PROGRAMS / "matrices.py", "1000"],
            {"OPENBLAS_NUM_THREADS": "1"},
        ),
    }
    for name, (command, env) in programs.items():
        found = []
        for _ in range(rounds):
            shutil.rmtree("run", ignore_errors=True)
            subprocess.run([*RECORD, "--serial", "--", *command], env=os.environ | env, **QUIET)
            findings = vapro.analyze("run").to_dict()["findings"]
            found.append([f"{each['severity']}: {each['cause']}" for each in findings])
        print(f"Undisturbed {name}: {found.count([])} of {rounds} without a finding", found)


def gromacs(_rounds):
    program = [*applications.gromacs()[:-1], "2", "-pin", "off", "-nsteps", "1200"]
    shutil.rmtree("run", ignore_errors=True)
    command = [*RECORD, "--", *MPIRUN[:-1], "1", *program]
    with subprocess.Popen(command, env=os.environ | THREADS, **QUIET):
        time.sleep(4)
        with injections.contention(0, CORES[1]):
            time.sleep(3)
    print(vapro.analyze("run"))


def main():
    parts = {each.__name__: each for each in (instrumented, paced, gromacs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("only", nargs="*", help=f"any of {', '.join(parts)}")
    options = parser.parse_args()
    for name in options.only or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            parts[name](options.rounds)


if __name__ == "__main__":
    main()
