"""The job that `vapro demo` runs: heat diffusion on a ring of ranks. It knows nothing of vapro.

Usage: demo_job.py SECONDS READY_FILE CORE...
"""

from __future__ import annotations

import mmap
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

CELLS = 4096
SWEEPS = 400


def aligned(cells: int) -> Any:
    """Where an array happens to begin can make one rank a fifth slower than another."""
    return np.frombuffer(mmap.mmap(-1, 8 * cells))


def relax(heat: Any, sums: Any) -> None:
    for _ in range(SWEEPS):
        np.add(heat[:-2], heat[2:], out=sums)
        np.divide(sums, 2, out=heat[1:-1])


def solve(heat: Any, seconds: float) -> int:
    world = MPI.COMM_WORLD
    left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    deadline, steps, over = time.monotonic() + seconds, 0, np.zeros(1)
    sums = aligned(len(heat) - 2)
    while not over[0]:
        world.Sendrecv(heat[1:2], left, recvbuf=heat[-1:], source=right)
        world.Sendrecv(heat[-2:-1], right, recvbuf=heat[:1], source=left)
        relax(heat, sums)
        steps += 1
        world.Allreduce(np.array([float(time.monotonic() > deadline)]), over, MPI.MAX)
    return steps


def main(seconds: str, ready: str, *cores: str) -> None:
    rank = MPI.COMM_WORLD.rank
    os.sched_setaffinity(0, {int(cores[rank])})
    Path(ready).touch()
    heat = aligned(CELLS)
    heat += 1 + np.random.default_rng(rank).random(CELLS)
    steps = solve(heat, float(seconds))
    if rank == 0:
        print(f"The job did {steps} steps.")


if __name__ == "__main__":
    main(*sys.argv[1:])
