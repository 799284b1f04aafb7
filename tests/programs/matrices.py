"""matrices.py STEPS [GROWTH]: products of varying size. With GROWTH, rank 1 has larger ones."""

import sys

import numpy as np

steps, scale, world = int(sys.argv[1]), 1.0, None
if sys.argv[2:]:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    scale = float(sys.argv[2]) if world.rank else 1.0
matrix, product = np.ones((2, 700 * 700))
for step, size in enumerate(np.random.default_rng(1).integers(300, 500, steps)):
    if step == steps // 3 and (not world or world.rank):
        print("begin", flush=True)
    n = int(size * scale)
    square = matrix[: n * n].reshape(n, n)
    np.matmul(square, square, out=product[: n * n].reshape(n, n))
    if world:
        world.Barrier()
