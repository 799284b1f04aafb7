"""What recording costs, a call and a job, beside EZTrace and mpiP. Needs Open MPI.

The tools take turns within each round, and each figure is the median over the rounds.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import applications
import vapro

VAPRO = [str(Path(sys.executable).with_name("vapro")), "exec", "-o", "recording", "--"]
CALLS = 3_000_000


def launch(ranks, command):
    shutil.rmtree("recording", ignore_errors=True)
    start = time.perf_counter()
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "core", "-n", str(ranks)]
    done = subprocess.run([*mpirun, *command], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def cost_a_call(rounds, mpip):
    """On one core, so that the time of vapro's writer and its helper counts too."""
    source = Path(__file__).with_name("calls.c")
    subprocess.run(["mpicc", "-O2", source, "-o", "calls"], check=True)
    tools = {"bare": [], "vapro": VAPRO}
    if shutil.which("eztrace"):
        tools["EZTrace"] = ["eztrace", "-t", "openmpi", "-o", "recording"]
    if mpip:
        tools["mpiP"] = ["env", f"LD_PRELOAD={mpip}"]
    for mode in ("message", "collective", "poll"):
        times = defaultdict(list)
        for _ in range(rounds):
            for tool, prefix in tools.items():
                calls = CALLS // 10 if tool == "mpiP" else CALLS
                output = launch(1, [*prefix, "./calls", mode, str(calls)])[1]
                times[tool].append(float(re.search(r"^ns (\S+)", output, re.MULTILINE)[1]))
        bare = times.pop("bare")
        added = {
            tool: median(t - b for t, b in zip(each, bare, strict=True))
            for tool, each in times.items()
        }
        own = added.pop("vapro")
        peers = "".join(
            f"; {tool} +{ns:.0f} ns, ratio {own / ns:.3f}" for tool, ns in added.items()
        )
        print(f"{mode}: bare {median(bare):.0f} ns; vapro +{own:.1f} ns{peers}", flush=True)


def cost_a_job(name, command, rounds):
    ratios, reports, sizes = [], [], []
    for _ in range(rounds):
        bare = launch(2, command)[0]
        ratios.append(launch(2, [*VAPRO, *command])[0] / bare)
        reports.append(vapro.analyze("recording").to_dict())
        sizes.append(sum(path.stat().st_size for path in Path("recording").iterdir()))
    estimate = median(report["overhead_s"] / report["wall_s"] for report in reports)
    calls = median(sum(report["calls"].values()) for report in reports)
    print(
        f"{name}: {median(report['wall_s'] for report in reports):.1f} s, {calls:,.0f} calls; "
        f"overhead {estimate:.2%} (whole-job ratio {median(ratios):.2f}, {min(ratios):.2f} to "
        f"{max(ratios):.2f}); {median(sizes) / 1e6:.1f} MB, {median(sizes) / calls:.1f} bytes a "
        f"call; coverage {median(report['coverage'] for report in reports):.0%}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--mpip", type=os.path.abspath, help="the path of libmpiP.so")
    parser.add_argument("only", nargs="*", help="calls, or the names of programs")
    options = parser.parse_args()
    if options.mpip and not os.path.isfile(options.mpip):
        parser.error(f"{options.mpip} does not exist")
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if not options.only or "calls" in options.only:
            cost_a_call(options.rounds, options.mpip)
        for name, prepare in applications.installed().items():
            if not options.only or name in options.only:
                cost_a_job(name, prepare(), options.rounds)


if __name__ == "__main__":
    main()
