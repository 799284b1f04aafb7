"""What recording costs, a call, beside EZTrace and mpiP. Needs Open MPI.

The tools take turns within each round, and each figure is the median over the rounds.
vapro runs as it does by default, and with every call timed and kept.
Beside each measured cost stands the one that its report states.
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

import vapro

VAPRO = [str(Path(sys.executable).with_name("vapro")), "exec", "-o", "recording", "--"]
IN_FULL = ["env", "VAPRO_GOVERNOR=off", "VAPRO_BUDGET_MB=4000", *VAPRO]
# Enough that the governor's first burst does not count.
CALLS = {"message": 30e6, "collective": 30e6, "poll": 30e6, "text": 30e6, "write": 3e6}
FEWER_CALLS = {"EZTrace": 3e6, "mpiP": 3e5, "vapro in full": 10e6}


def launch(command):
    shutil.rmtree("recording", ignore_errors=True)
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "core", "-n", "1"]
    return subprocess.run([*mpirun, *command], capture_output=True, text=True, check=True).stdout


def report_mode(mode, tools, rounds):
    times, stated = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for tool, prefix in tools.items():
            calls = int(min(CALLS[mode], FEWER_CALLS.get(tool, CALLS[mode])))
            output = launch([*prefix, "./calls", mode, str(calls)])
            times[tool].append(float(re.search(r"^ns (\S+)", output, re.MULTILINE)[1]))
            if tool.startswith("vapro"):
                stated[tool].append(vapro.load("recording")._job.overhead_s * 1e9 / calls)
    bare = times.pop("bare")
    print(f"{mode}: bare {median(bare):.0f} ns")
    for tool, each in times.items():
        added = median(own - plain for own, plain in zip(each, bare, strict=True))
        claim = f", and states {median(stated[tool]):.1f} ns" if tool in stated else ""
        print(f"  {tool} adds {added:.1f} ns{claim}", flush=True)


def cost_a_call(rounds, mpip):
    """On one core, so that the time of vapro's writer and its helper counts too."""
    source = Path(__file__).with_name("calls.c")
    subprocess.run(["mpicc", "-O2", source, "-o", "calls"], check=True)
    own, peers = {"bare": [], "vapro": VAPRO, "vapro in full": IN_FULL}, {}
    if shutil.which("eztrace"):
        peers["EZTrace"] = ["eztrace", "-t", "openmpi", "-o", "recording"]
    if mpip:
        peers["mpiP"] = ["env", f"LD_PRELOAD={mpip}"]
    for mode in CALLS:
        report_mode(mode, own if mode in ("text", "write") else own | peers, rounds)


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
