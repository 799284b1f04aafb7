"""Measures the time and memory that it takes to read a large log, and to judge it.

python benchmarks/large_logs.py --megabytes 1000 megatron openfoam
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

RESIDUALS = (
    "smoothSolver:  Solving for Ux, Initial residual = 0.0012, Final residual = 8.1e-06, "
    "No Iterations 3\n"
) * 6
# Each gets a step's number, its seconds and the seconds so far.
KINDS = {
    "megatron": lambda step, seconds, total: (
        f" [2026-08-22 10:00:00] iteration {step:8}/99999999 | consumed samples: {512 * step:12} | "
        f"elapsed time per iteration (ms): {seconds * 1e3:.1f} | learning rate: 1.0E-04 | global "
        "batch size:   512 | lm loss: 3.1E+00 | loss scale: 1.0 | grad norm: 0.512 |\n"
    ),
    "torchtitan": lambda step, seconds, total: "".join(
        f"[rank{rank}]:[titan] {np.datetime64('2026-08-21', 'ms') + int(total * 1e3)} - root - "
        f"INFO - \x1b[31mstep: {step}  \x1b[32mloss:  3.10000  \x1b[34mtps: 6,000  "
        "\x1b[35mmfu: 35.00%\x1b[39m\n"
        for rank in range(8)
    ),
    "openfoam": lambda step, seconds, total: (
        f"Time = {step / 1000}\n\n{RESIDUALS}"
        f"ExecutionTime = {total:.2f} s  ClockTime = {int(total)} s\n\n"
    ),
    "lammps": lambda step, seconds, total: (
        "LAMMPS (29 Aug 2024)\n   Step  Temp  E_pair  TotEng  Press  CPU\n" * (step == 1)
        + f"{step:10}   1.4400000     -6.7733681     -4.6134356     -5.0197073  {total:14.3f}\n"
    ),
    "nanogpt": lambda step, seconds, total: (
        f"iter {step}: loss 3.1234, time {seconds * 1e3:.2f}ms, mfu 31.20%\n"
    ),
}
MEASURE = """
import json, re, sys, time
began = time.perf_counter()
import vapro
trace = vapro.load(sys.argv[1])
read_s = time.perf_counter() - began
report = vapro.analyze(trace).to_dict()
peak_kb = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([read_s, time.perf_counter() - began, int(peak_kb) / 1e3, report["lost_s"]]))
"""


def write(path: Path, kind: str, megabytes: float) -> float:
    """A fifth of the steps are 1.5 times slower. Returns the seconds that this costs."""
    line = KINDS[kind]
    steps = int(megabytes * 1e6 / len(line(1_000_000, 1.0, 1e6)))
    times = np.random.default_rng(0).normal(1, 0.01, steps)
    times[steps * 2 // 5 : steps * 3 // 5] += 0.5
    with path.open("w") as file:
        file.writelines(map(line, range(1, steps + 1), times, np.cumsum(times)))
    return steps / 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"of {', '.join(KINDS)}; the default is all")
    parser.add_argument("--megabytes", type=float, default=1000)
    options = parser.parse_args()
    print("kind          MB   read s  judged s  peak MB  lost / true")
    for kind in options.kinds or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "job.log")
            true_s = write(path, kind, options.megabytes)
            output = subprocess.check_output([sys.executable, "-c", MEASURE, path])
            read_s, judged_s, peak, lost_s = json.loads(output)
            print(
                f"{kind:10} {path.stat().st_size / 1e6:5.0f} {read_s:8.1f} {judged_s:9.1f} "
                f"{peak:8.0f} {lost_s / true_s:12.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
