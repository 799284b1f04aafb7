"""Accuracy on real jobs with real faults, and whether identical runs agree on `undisturbed_s`.

It has four parts. `record` runs each job with each fault, `truth` works out what each fault cost,
`score` does what corpus.py does, and `agreement` repeats one job ten times.

Recording needs root, two free cores, Open MPI, and whichever programs of jobs.py are installed.
It runs in network and mount namespaces of its own.
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import corpus
import injections
import jobs
import truth
import vapro

SETTLING_S = 0.5
HEALTHY_S = 2.0
FAULT_S = 4.0
PARTS = ["record", "truth", "score", "agreement"]


def equip(command: jobs.Command, fault: str | None, culprit: int) -> jobs.Command:
    """The command, inside whatever its fault needs from the start."""
    if fault == "page faults":
        source = jobs.HERE / "faulting.c"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", "faulting.so"], check=True)
        return ["env", f"LD_PRELOAD={Path('faulting.so').absolute()}", *command]
    if fault == "storage":
        Path("disk").mkdir()
        for rank in (0, 1):
            Path(f"output.{rank}.bin").symlink_to("disk/b" if rank == culprit else "disk/a")
        slow_disk = [sys.executable, jobs.PROGRAMS / "slow_disk.py", "disk", "switch"]
        return ["unshare", "--mount", *slow_disk, *command]
    return command


def disturb(process: subprocess.Popen[bytes], fault: str, culprit: int) -> dict[str, float]:
    """Leave a started job healthy for a while, inject the fault, and return the times."""
    time.sleep(SETTLING_S)
    times = {"steady_unix": time.time()}
    time.sleep(HEALTHY_S)
    if process.poll() is not None:
        return {}
    pid = int(Path(f"pid.{culprit}").read_text())
    with injections.ALL[fault].inject(pid, jobs.CORES[culprit]):
        times["start_unix"] = time.time()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(FAULT_S)
        times["end_unix"] = time.time()
    return times


def record(folder: Path, prepare: jobs.Prepare, fault: str | None, culprit: int) -> None:
    """Record one job, unless that was done before, and note the fault in injection.json."""
    if (folder / "injection.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("pin.sh").write_text(jobs.PIN)
        job = prepare(fault)
        if fault == "storage" and job.only_rank_0_writes:
            culprit = 0
        injection = {
            "program": prepare.__name__,
            "fault": fault,
            "culprit": culprit,
            "progress_call": job.progress_call,
        }
        recorder = [jobs.BIN / "vapro", "run", "-o", folder, "--no-report", "--"]
        command = equip([*recorder, *job.command], fault, culprit)
        with (
            open("log", "w") as log,
            subprocess.Popen(command, stdout=log, stderr=log) as process,
        ):
            while process.poll() is None and not (
                Path(job.started_file).exists() and any(folder.glob("*.vapro"))
            ):
                time.sleep(0.05)
            if fault and process.poll() is None:
                injection |= disturb(process, fault, culprit)
        if process.returncode not in (0, job.status):
            print(f"{folder.name} failed:\n{Path('log').read_text()[-2000:]}", flush=True)
        elif fault and "start_unix" not in injection:
            print(f"{folder.name} ended before its fault could begin", flush=True)
        else:
            shutil.copy("log", folder / "job.out")
            (folder / "injection.json").write_text(json.dumps(injection, indent=2) + "\n")
        os.chdir(folder.parent)


def record_all(folder: Path, rounds: int, wanted: list[str] | None) -> None:
    programs = enumerate(jobs.installed().items())
    faults = enumerate([None, *injections.ALL])
    for turn, (row, (program, prepare)), (column, fault) in itertools.product(
        range(rounds), programs, faults
    ):
        name = f"{program}-{(fault or 'undisturbed').replace(' ', '-')}"
        if turn:
            name += f"-{turn + 1}"
        if not wanted or any(part in name for part in wanted):
            # Always naming the same rank must not score well.
            record(folder / name, prepare, fault, culprit=(turn + row + column) % 2)


def agreement(folder: Path) -> None:
    def lammps(fault: str | None) -> jobs.Job:
        return jobs.lammps(fault, steps=3000)

    for prepare in (jobs.paced, lammps):
        reports = []
        for turn, fault in enumerate([None, "contention", None, "quota", "bursts"] * 2):
            recording = folder / f"{prepare.__name__}-{turn}"
            record(recording, prepare, fault, turn % 2)
            reports.append(vapro.analyze(recording).to_dict())
        for field in ("wall_s", "undisturbed_s"):
            times = np.array([report[field] for report in reports])
            near = np.sum(np.abs(times / np.median(times) - 1) <= 0.05)
            print(
                f"{prepare.__name__} {field}: {np.round(times, 2).tolist()}; highest over lowest "
                f"{times.max() / times.min():.3f}; {near} within 5% of the median",
                flush=True,
            )


def enter_namespaces() -> None:
    if "OUTER_NETWORK" not in os.environ:
        os.environ["OUTER_NETWORK"] = os.readlink("/proc/self/ns/net")
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--keep", type=os.path.abspath, help="keep recordings here, and reuse them")
    parser.add_argument("--only", nargs="+", help="record the names that contain any of these")
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if "record" in options.parts or "agreement" in options.parts:
        enter_namespaces()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(options.keep or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if "record" in options.parts:
            record_all(folder, options.rounds, options.only)
        if "truth" in options.parts:
            for injection in sorted(folder.glob("*/injection.json")):
                if not injection.with_name("truth.json").exists():
                    truth.write(injection.parent)
        if "score" in options.parts:
            recordings = sorted(each.parent for each in folder.glob("*/truth.json"))
            corpus.score(recordings, with_rules=True)
        if "agreement" in options.parts:
            (folder / "identical").mkdir(exist_ok=True)
            agreement(folder / "identical")


if __name__ == "__main__":
    main()
