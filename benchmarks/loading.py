"""How fast profiler traces load, beside HolisticTraceAnalysis, and in how much memory."""

import argparse
import gzip
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

TIMED = """
import resource, sys, time
{}
start = time.perf_counter()
{}
seconds = time.perf_counter() - start
print("result", seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
VAPRO = TIMED.format("from vapro import load", "load(sys.argv[1])")
HTA = TIMED.format(
    "from hta.trace_analysis import TraceAnalysis", "TraceAnalysis(trace_dir=sys.argv[1])"
)


def measure(python, script, folder):
    """Seconds after the imports, and the peak of memory in MB."""
    done = subprocess.run(
        [python, "-c", script, folder], capture_output=True, text=True, check=True
    )
    return tuple(map(float, done.stdout.rpartition("result")[2].split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="one rank's gzipped trace, alone in its folder")
    parser.add_argument("--hta", metavar="PYTHON", help="an interpreter that has HTA")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    tools = [(sys.executable, VAPRO)] + [(options.hta, HTA)] * bool(options.hta)
    rounds = [
        [measure(*tool, options.trace.parent)[0] for tool in tools] for _ in range(options.rounds)
    ]
    print(f"vapro: {median(each[0] for each in rounds):.2f} s")
    if options.hta:
        ratio = median(theirs / ours for ours, theirs in rounds)
        print(f"HTA: {median(each[1] for each in rounds):.2f} s, {ratio:.1f} times as long")
    text = gzip.decompress(options.trace.read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(32):
            own = re.sub(rb'"rank": *\d+', b'"rank": %d' % rank, text, count=1)
            Path(folder, f"rank{rank}.json.gz").write_bytes(gzip.compress(own, 1))
            if rank + 1 in (1, 4, 32):
                print(f"{rank + 1} files: {measure(sys.executable, VAPRO, folder)[1]:.0f} MB")


if __name__ == "__main__":
    main()
