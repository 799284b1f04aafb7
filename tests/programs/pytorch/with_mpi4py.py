"""Trains on two ranks, and imports mpi4py `before` or `after` it has a process group.

With `spawned`, the script starts its own ranks. With `ungrouped`, they have no process group.
"""

import os
import sys

WHEN = sys.argv[1]
if WHEN != "after":
    from mpi4py import MPI

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


def train(rank):
    if WHEN != "ungrouped":
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    import mpi4py.MPI

    mpi4py.MPI.COMM_WORLD.Barrier()
    model = torch.nn.Linear(4, 4)
    for _ in range(10):
        model(torch.ones(4)).sum().backward()
        if dist.is_initialized():
            dist.all_reduce(model.weight.grad)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    if WHEN == "spawned":
        torch.multiprocessing.spawn(train, nprocs=2)
    else:
        train(int(os.environ.get("RANK") or MPI.COMM_WORLD.Get_rank()))
