"""Time and memory of `vapro analyze` on large simulated jobs, with every event judged.

Each job has one rank that computes 1.5 times slower for a quarter of the run. The rate is events
for each second of CPU time, summed over all processes and start-up included. The memory is the
peak of the largest process.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from forger import LongJob, LongStencil
from simulator import Fault, Simulation

EVENTS_A_STEP = {"collectives": 2, "stencil": LongStencil.EVENTS_A_STEP, "parquet": 3}
CASES = [
    "collectives:1024x10",
    "collectives:1024x100",
    "stencil:1024x100",
    "parquet:1024x10",
    "parquet:1024x100",
    "collectives:16384x10",
    "collectives:2x1",
    "collectives:2x10",
]
READ_ALONE = """
import sys, vapro, vapro.workers
def count(source):
    return len(source.read().events)
job = vapro.load(sys.argv[1])._job
sum(vapro.workers.spread(count, job.windows, "Reading"))
"""


class Case(NamedTuple):
    form: str
    ranks: int
    events: int

    @classmethod
    def parse(cls, text):
        form, size = text.split(":")
        ranks, millions = map(int, size.split("x"))
        if form not in EVENTS_A_STEP:
            raise ValueError(form)
        return cls(form, ranks, millions * 10**6)


def forge(case, path):
    """Gives the true loss in seconds."""
    fault = Fault("compute", (case.ranks // 2,), (0.4, 0.65), 1.5)
    steps = case.events // case.ranks // EVENTS_A_STEP[case.form] + 1
    form = LongStencil if case.form == "stencil" else LongJob
    healthy_ns = form(Simulation("bsp", case.ranks, steps)).ends[-1]
    job = form(Simulation("bsp", case.ranks, steps, faults=(fault,)))
    job.write_parquet(path) if case.form == "parquet" else job.record(path)
    return (job.ends[-1] - healthy_ns) / 1e9


def measure(*arguments):
    """Seconds on the clock and on the CPU, and bytes of the largest process."""
    start = time.monotonic()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"it failed: {arguments}")
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def row(case, folder, reads_only):
    path, report = folder / case.form, folder / "report.json"
    # In a process of its own, since a child starts with its parent's peak memory.
    with multiprocessing.Pool(1) as pool:
        true_loss_s = pool.apply(forge, (case, path))
    size = sum(each.stat().st_size for each in folder.rglob("*"))
    culprit = error = ""
    if reads_only:
        wall_s, cpu_s, peak = measure("-c", READ_ALONE, path)
    else:
        wall_s, cpu_s, peak = measure("-m", "vapro", "analyze", path, "--json", report)
        findings = json.loads(report.read_text())["findings"]
        is_right = [each["ranks"] for each in findings] == [[case.ranks // 2]]
        culprit = "right" if is_right else "wrong"
        error = f"{findings[0]['lost_s'] / true_loss_s - 1:+.0%}" if findings else ""
    return (
        f"| {case.form} | {case.ranks:,} | {case.events // 10**6} million | {size / 1e6:,.0f} MB "
        f"| {wall_s:.1f} s | {case.events / cpu_s / 1e6:.2f} million | {peak / 1e6:,.0f} MB "
        f"| {culprit} | {error} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Case.parse, metavar="FORM:RANKSxMILLIONS")
    parser.add_argument("--read", action="store_true", help="only read the windows")
    options = parser.parse_args()
    print(
        "| Source | Ranks | Events | Size | Time | A second a core | Memory | Culprit "
        "| Error of `lost_s` |\n|---|---|---|---|---|---|---|---|---|"
    )
    for case in options.cases or map(Case.parse, CASES):
        with tempfile.TemporaryDirectory() as folder:
            print(row(case, Path(folder), options.read), flush=True)


if __name__ == "__main__":
    main()
