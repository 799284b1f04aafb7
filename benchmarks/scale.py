"""Time and memory of `vapro analyze` on large simulated jobs, as recordings and as Parquet.

Each job has one rank that computes 1.5 times slower for a quarter of the run.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from forger import LongJob
from simulator import Fault, Simulation

SIZES = "1024x10 1024x100 102x10 16384x10"


def forge(path, ranks, events, truth):
    fault = Fault("compute", (ranks // 2,), (0.4, 0.65), 1.5)
    steps = events // ranks // (3 if path.suffix else 2) + 1
    healthy = LongJob(Simulation("bsp", ranks, steps)).ends[-1]
    job = LongJob(Simulation("bsp", ranks, steps, faults=(fault,)))
    job.write_parquet(path) if path.suffix else job.record(path)
    truth.value = (job.ends[-1] - healthy) / 1e9


def memory_of(pid):
    """In bytes, with its children, and counting shared pages once."""
    try:
        text = Path(f"/proc/{pid}/smaps_rollup").read_text()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(text.split("\nPss:")[1].split()[0]) * 1024 + sum(map(memory_of, children))
    except (OSError, IndexError):
        return 0


def measure(path):
    report, peak, start = path.with_name("report.json"), 0, time.monotonic()
    command = [sys.executable, "-m", "vapro", "analyze", path, "--json", report]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, memory_of(process.pid))
            time.sleep(0.2)
    return time.monotonic() - start, peak, json.loads(report.read_text())["findings"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES.split(), metavar="RANKSxMILLIONS")
    print("| Ranks | Events | Source | Size | Time | Memory | Culprit | Error of `lost_s` |")
    print("|---|---|---|---|---|---|---|---|")
    for size in parser.parse_args().sizes:
        ranks, millions = map(int, size.split("x"))
        for name in ("recording", "table.parquet"):
            with tempfile.TemporaryDirectory() as folder:
                path, truth = Path(folder, name), multiprocessing.Value("d")
                arguments = path, ranks, millions * 10**6, truth
                (writer := multiprocessing.Process(target=forge, args=arguments)).start()
                writer.join()
                size_mb = sum(each.stat().st_size for each in Path(folder).rglob("*")) / 1e6
                seconds, peak, findings = measure(path)
            right = [each["ranks"] for each in findings] == [[ranks // 2]]
            error = f"{findings[0]['lost_s'] / truth.value - 1:+.0%}" if findings else ""
            print(
                f"| {ranks:,} | {millions} million | {name} | {size_mb:,.0f} MB | {seconds:.1f} s "
                f"| {peak / 1e9:.1f} GB | {'right' if right else 'wrong'} | {error} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
