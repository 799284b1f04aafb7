"""What recording costs, a call, beside EZTrace and mpiP. Needs Open MPI.

The tools take turns within each round, and each figure is the median over the rounds.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

VAPRO = [str(Path(sys.executable).with_name("vapro")), "exec", "-o", "recording", "--"]
CALLS = 3_000_000


def launch(command):
    shutil.rmtree("recording", ignore_errors=True)
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "core", "-n", "1"]
    return subprocess.run([*mpirun, *command], capture_output=True, text=True, check=True).stdout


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
                output = launch([*prefix, "./calls", mode, str(calls)])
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--mpip", type=os.path.abspath, help="the path of libmpiP.so")
    options = parser.parse_args()
    if options.mpip and not os.path.isfile(options.mpip):
        parser.error(f"{options.mpip} does not exist")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        cost_a_call(options.rounds, options.mpip)


if __name__ == "__main__":
    main()
