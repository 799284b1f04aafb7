"""Jobs of 24 hours, fed through the real collector on a fast clock, each with one fault.

The fault falls on a random rank at a random time. It is named if the top finding has its kind,
category and ranks. The error is that of the finding's cost, against the exact one.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import vapro

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from days import TROUBLES, Day, is_named, placed

CLEAN = "clean"


def row(folder, trouble, step_s, ranks, seed):
    rng = random.Random(f"{trouble} {step_s} {seed}")
    faults = () if trouble == CLEAN else (placed(trouble, rng, ranks),)
    costs = Day(faults, ranks, step_s=step_s, seed=rng.randrange(10**6)).record(folder)
    size = max(path.stat().st_size for path in folder.iterdir())
    began = time.monotonic()
    findings = vapro.analyze(folder).to_dict()["findings"]
    seconds = time.monotonic() - began
    shutil.rmtree(folder)
    named = error = ""
    if faults:
        named = "yes" if findings and is_named(findings[0], trouble, faults[0], ranks) else "no"
        error = f"{findings[0]['lost_s'] / costs[0] - 1:+.1%}" if findings else ""
    cells = trouble, f"{step_s:g} s", f"{size / 1e6:.1f} MB", len(findings), named, error
    print(f"| {' | '.join(map(str, cells))} | {seconds:.0f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--steps", type=float, nargs="+", default=[30, 0.01], metavar="SECONDS")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--only", nargs="+", choices=[*TROUBLES, CLEAN])
    options = parser.parse_args()
    print("| Fault | Step | Largest file | Findings | Named | Error of the cost | Analysis |")
    with tempfile.TemporaryDirectory() as scratch:
        for step_s in options.steps:
            for trouble in options.only or [*TROUBLES, CLEAN]:
                for seed in options.seeds:
                    row(Path(scratch, "run"), trouble, step_s, options.ranks, seed)


if __name__ == "__main__":
    main()
