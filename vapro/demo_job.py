"""The job that `vapro demo` runs: heat diffusion on a ring of ranks. It knows nothing of vapro.

Usage: demo_job.py SECONDS READY_FILE CORE...
"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

CELLS = 4096
SWEEPS = 400


def relax(heat: Any) -> None:
    for _ in range(SWEEPS):
        heat[1:-1] = (heat[:-2] + heat[2:]) / 2


def solve(heat: Any, seconds: float) -> int:
    world = MPI.COMM_WORLD
    left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    deadline, steps, over = time.monotonic() + seconds, 0, np.zeros(1)
    while not over[0]:
        world.Sendrecv(heat[1:2], left, recvbuf=heat[-1:], source=right)
        world.Sendrecv(heat[-2:-1], right, recvbuf=heat[:1], source=left)
        relax(heat)
        steps += 1
        world.Allreduce(np.array([float(time.monotonic() > deadline)]), over, MPI.MAX)
    return steps


def main(seconds: str, ready: str, *cores: str) -> None:
    rank = MPI.COMM_WORLD.rank
    os.sched_setaffinity(0, {int(cores[rank])})
    Path(ready).touch()
    steps = solve(1 + np.random.default_rng(rank).random(CELLS), float(seconds))
    if rank == 0:
        print(f"The job did {steps} steps.")


if __name__ == "__main__":
    main(*sys.argv[1:])
