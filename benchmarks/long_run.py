"""One real, long MPI job under a watcher: their memory over time, and a fault near the end.

Rank 1 is stopped for half of every second, from three minutes before the end to one minute before.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import vapro
from jobs import BIN, HERE, MPIRUN, PIN, PINNED

FAULT_BEFORE_END_S, FAULT_S, MEMORY_EVERY_S = 180, 120, 180


def resident_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1e3


def print_memory(age_s, pids):
    largest = max(path.stat().st_size for path in Path("run").glob("*.vapro")) / 1e6
    cells = [f"{age_s / 60:.0f} min", *(f"{resident_mb(pid):.1f} MB" for pid in pids)]
    print(f"| {' | '.join(cells)} | {largest:.1f} MB |", flush=True)


def stutter(pid):
    """Returns for how long the process was stopped."""
    stopped_s = 0
    for _ in range(FAULT_S):
        began = time.monotonic()
        os.kill(pid, signal.SIGSTOP)
        try:
            time.sleep(0.5)
        finally:
            os.kill(pid, signal.SIGCONT)
        stopped_s += time.monotonic() - began
        time.sleep(0.5)
    return stopped_s


def print_findings(source, findings):
    for each in findings:
        what = f"{each['kind']} {each['cause']} on {each['ranks']}"
        when = f"from {each['start_s']:.0f} s to {each['end_s']:.0f} s"
        print(f"{source}: {what}, {when}, cost {each['lost_s']:.1f} s")


def long_run(seconds):
    subprocess.run(["mpicc", "-O2", "-g", HERE / "resting.c", "-o", "resting"], check=True)
    Path("pin.sh").write_text(PIN)
    ranks = [*MPIRUN, "--mca", "mpi_yield_when_idle", "1", *PINNED, "./resting", str(seconds)]
    record = [BIN / "vapro", "run", "--no-report", "-o", "run", "--", *ranks]
    watch = [BIN / "vapro", "watch", "run", "--json", "live.json"]
    with (
        subprocess.Popen(record),
        subprocess.Popen(watch, stdout=subprocess.DEVNULL) as watcher,
    ):
        print("| Age | Rank 0 | Rank 1 | Watcher | Largest file |")
        began = time.monotonic()
        for age_s in range(MEMORY_EVERY_S, seconds - FAULT_BEFORE_END_S + 1, MEMORY_EVERY_S):
            time.sleep(began + age_s - time.monotonic())
            pids = [int(Path(f"pid.{rank}").read_text()) for rank in (0, 1)] + [watcher.pid]
            print_memory(age_s, pids)
        time.sleep(max(began + seconds - FAULT_BEFORE_END_S - time.monotonic(), 0))
        fault_s, stopped_s = time.monotonic() - began, stutter(pids[1])
        print_memory(time.monotonic() - began, pids)
    print(f"Injected: rank 1 was stopped for {stopped_s:.1f} s in all, from {fault_s:.0f} s on")
    print_findings("Report", vapro.analyze("run").to_dict()["findings"])
    print_findings("Watcher", map(json.loads, Path("live.json").read_text().splitlines()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, choices=range(6, 1441), metavar="6-1440")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and keep it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.keep:
            options.keep.mkdir()
        os.chdir(options.keep or scratch)
        long_run(options.minutes * 60)


if __name__ == "__main__":
    main()
