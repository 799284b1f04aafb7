"""Training on the stand-in GPU. Rank 1's kernels, or its host, are slow in the middle third."""

import gc
import io
import os
import sys
import threading
import time
from pathlib import Path

import stand_in
import torch
import torch.distributed as dist
from stand_in import CUDAGraph, Event, Stream, drain, gpu, main, on
from torch.testing._internal.distributed.fake_pg import FakeStore

FAULT, STEPS = sys.argv[1], 60
rank = int(os.environ["RANK"])
dist.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
torch.optim.SGD([torch.ones(1)])  # its imports need the real torch.cuda
stand_in.install()
side = Stream()


def all_reduce():
    dist.all_reduce(torch.ones(1))
    gpu.current.meet([0, 1], 0.03 if faulty("network") else 0.002)


def faulty(name):
    return name == FAULT and (rank == 1 or name == "network") and 20 <= step < 40


class Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        main.run(0.02 * (1 + faulty("kernels")) * (not gpu.capturing))
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        main.run(0.03 * (1 + faulty("kernels")))
        ready, reduced = Event(), Event()
        ready.record(main)
        ready.wait(side)
        with on(side):
            all_reduce()
        reduced.record(side)
        main.run(0.001)
        reduced.wait(main)
        return gradient


class Model(torch.nn.Linear):
    def forward(self, x):
        return Kernels.apply(super().forward(x))


model, step = Model(4, 4), 0
optimizer = torch.optim.SGD(model.parameters())
garbage = [[] for _ in range(1_500_000 * (FAULT == "gc"))]
for step in range(STEPS):
    if step == 5:
        (graph := CUDAGraph()).capture_begin()
        model(torch.ones(4))
        (saving := threading.Thread(target=torch.save, args=(0, io.BytesIO()))).start()
        saving.join()
        graph.capture_end()
    Path(f"hot-{rank}").touch() if faulty("kernels") else Path(f"hot-{rank}").unlink(
        missing_ok=True
    )
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    if faulty("host"):
        time.sleep(0.15)
    if faulty("gc") and step % 3 == 0:
        gc.collect()
    if step % 2:  # the program reads its loss
        drain(main)
print(f"count events {gpu.events}\n", end="", flush=True)
