"""Trains in one way after another, and prints a digest of every loss and gradient for each."""

import copy
import gc
import hashlib
import io
import pickle
import signal
import sys
import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

dist.init_process_group("gloo")
rank = dist.get_rank()
BACKEND = sys.argv[1] if sys.argv[1:] else "aot_eager"


class Net(nn.Module):
    def __init__(self, between=lambda x: x):
        super().__init__()
        self.up, self.down, self.between = nn.Linear(8, 16), nn.Linear(16, 8), between

    def forward(self, x):
        return self.down(self.between(nn.functional.dropout(self.up(x).relu(), 0.1)))


def summed(x):
    copied = x.detach().clone()
    dist.all_reduce(copied)
    return x + copied


def breaks(x):
    torch._dynamo.graph_break()
    return torch._dynamo.disable(summed)(x)


def hooked(hook):
    model = DDP(Net())
    model.register_comm_hook(None, hook)
    return model


def halved(_, bucket):
    future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
    return future.then(lambda done: done.value()[0] / 4)


def compiled(model, **options):
    return torch.compile(model, backend=BACKEND, **options)


def tensor_parallel():
    plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
    return parallelize_module(Net(), init_device_mesh("cpu", (2,)), plan)


WAYS = {
    "ddp": lambda: DDP(Net()),
    "own hook": lambda: hooked(halved),
    "fp16 hook": lambda: hooked(default_hooks.fp16_compress_hook),
    "fsdp": lambda: fully_shard(Net()),
    "dtensor": tensor_parallel,
    "recomputed": lambda: DDP(Net(lambda x: checkpoint(nn.Tanh(), x, use_reentrant=True))),
    "compiled": lambda: DDP(compiled(Net(), fullgraph=True)),
    "compiled ddp": lambda: compiled(DDP(Net())),
    "compiled collective": lambda: compiled(Net(summed), fullgraph=True),
    "compiled dtensor": lambda: compiled(tensor_parallel(), fullgraph=True),
    "graph break": lambda: compiled(Net(breaks)),
    "compiled step": Net,
    "scripted": lambda: torch.jit.script(nn.Sequential(nn.Linear(8, 8))),
    "traced": lambda: torch.jit.trace(nn.Linear(8, 8), torch.ones(3, 8)),
    "fx": lambda: torch.fx.symbolic_trace(nn.Sequential(nn.Linear(8, 8))),
}


def train(model, optimizer, batch):
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    return loss


for name, make in WAYS.items():
    torch._dynamo.reset()
    counters.clear()
    torch.manual_seed(0)
    digest = hashlib.sha256()
    with warnings.catch_warnings(record=True) as warned:
        model = make()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        step = compiled(train) if name == "compiled step" else train
        for length in (3, 3, 5, 7):
            loss = step(model, optimizer, torch.randn(length, 8) + rank)
            for value in (loss, *(weight.grad for weight in model.parameters())):
                value = value.to_local() if isinstance(value, DTensor) else value
                digest.update(repr(value.detach().tolist()).encode())
    compiles = counters["stats"]["unique_graphs"]
    breakages = sum(counters["graph_break"].values())
    if rank == 0:
        print(name, digest.hexdigest()[:16], compiles, breakages, len(warned))

plain, saved = nn.Sequential(nn.Linear(8, 8)), io.BytesIO()
plain(torch.ones(8))
torch.save([copy.deepcopy(plain), torch.save], saved)
assert b"vapro" not in saved.getvalue() + pickle.dumps(plain)
exported = torch.export.export(
    plain, (torch.ones(3, 8),), dynamic_shapes=({0: torch.export.Dim("n")},)
)
with torch.profiler.profile() as profile:
    dist.all_reduce(torch.ones(1))
try:
    dist.broadcast(torch.ones(1), group_src=5)
except Exception as error:
    failure = f"{type(error).__name__}: {str(error).splitlines()[0]}"
nn.LazyLinear(2)(torch.ones(3))


def raised(action):
    try:
        action()
    except (RuntimeError, SystemExit) as error:
        return type(error).__name__


def collect_until_signalled():
    gc.collect()  # a finaliser would swallow the exception too
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    for _ in range(5):
        gc.collect()
    time.sleep(0.05)


own = type("OwnWork", (dist.Work,), {})()
actions = own.get_future, lambda: own.wait(timedelta(milliseconds=1)), collect_until_signalled
errors = list(map(raised, actions))
if rank == 0:
    profiled = any("allreduce" in each.name for each in profile.events())
    print(len(exported.graph.nodes), failure, profiled, *errors)
dist.destroy_process_group()
time.sleep(0.1)  # torch aborts if Gloo's threads still hold tensors when Python ends
