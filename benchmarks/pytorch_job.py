"""A rank of benchmarks/pytorch.py. It does a little work whenever it is given its turn."""

import contextlib
import socket
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

address, work, tool = sys.argv[1:]
step_scope = contextlib.nullcontext

if work.startswith("transformer"):
    dist.init_process_group("gloo")
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(512, 128), nn.TransformerEncoder(layer, 2), nn.Linear(128, 512)
    )
    model = nn.parallel.DistributedDataParallel(
        model, bucket_cap_mb=0.5 if work.endswith("buckets") else None
    )
    optimizer = torch.optim.AdamW(model.parameters())
    batches = iter(torch.utils.data.DataLoader(torch.randint(512, (100_000, 64)), 8))
    repeats = 2

    def once():
        batch = next(batches)
        with step_scope():
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten()).backward()
            optimizer.step()

else:
    from torch.testing._internal.distributed.fake_pg import FakeStore

    options = {"rank": 0, "world_size": 1, "store": FakeStore()} if work == "fake" else {}
    dist.init_process_group(work, **options)
    model, tensor, repeats = nn.Linear(1, 1), torch.ones(256), 500

    def once():
        dist.all_reduce(tensor)


if tool == "TraceML":
    import traceml_ai

    traceml_ai.init(mode="auto")
    step_scope = lambda: traceml_ai.trace_step(model)  # noqa: E731
if tool == "torch.profiler":
    torch.profiler.profile().start()


def switch(on, hooks=[]):  # noqa: B006
    """Take vapro's hooks out of this process, or put them back."""
    state, collectives = (sys.modules[f"_vapro.pytorch.{n}"] for n in ("state", "collectives"))
    if not hooks:
        places = [
            (nn.Module, "__call__"),
            (type(torch.autograd.Variable._execution_engine), "run_backward"),
        ]
        places += [(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__")]
        hooks += [(owner, name, getattr(owner, name)) for owner, name in places]
    for owner, name, hook in hooks:
        setattr(owner, name, hook if on else hook.__wrapped__)
    state.live, state.excused = on, not on
    if on != bool(collectives._libraries):
        while collectives._libraries:
            collectives._libraries.pop()._destroy()
        if on:
            collectives._hook_dispatcher()


with socket.socket(socket.AF_UNIX) as turns:
    turns.connect(address)
    while turn := turns.recv(1):
        if turn != b"!":
            switch(turn == b"+")
            once()  # Python specialises its code anew
        start = time.perf_counter()
        for _ in range(repeats):
            once()
        turns.sendall(f"{(time.perf_counter() - start) / repeats}\n".encode())
dist.destroy_process_group()
time.sleep(0.1)
