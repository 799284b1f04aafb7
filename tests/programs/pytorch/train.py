"""A training job that knows nothing of vapro. Rank 1 meets a fault for the middle third of it.

Layers are paced by CPU time, so that the machine's changing speed is no part of the result.
"""

import argparse
import gc
import time

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--parallel", default="ddp")
parser.add_argument("--fault", default="none")
parser.add_argument("--steps", type=int, default=90)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--save-every", type=int, default=0)
parser.add_argument("--save-with", default="torch")
parser.add_argument("--profile", action="store_true")
parser.add_argument("--vary", action="store_true")
args = parser.parse_args()
BATCH, WIDTH, LENGTH = 4, 32, 16

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
step = 0


def faulty(name, at=None):
    at = step if at is None else at
    return args.fault == name and rank == 1 and args.steps // 3 <= at < 2 * args.steps // 3


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Paced(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        spin(0.003 * x.shape[1] / LENGTH * (1 + 5 * faulty("forward")))
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        spin(0.005 * gradient.shape[1] / LENGTH)
        if faulty("backward"):
            time.sleep(0.025)
        return gradient


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH)

    def forward(self, x):
        return self.norm(Paced.apply(self.linear(x)).transpose(1, 2)).transpose(1, 2)


class Sequences(torch.utils.data.Dataset):
    def __len__(self):
        return args.steps * BATCH

    def __getitem__(self, index):
        at = index // BATCH
        if faulty("dataset", at):
            time.sleep(0.012 + 0.03 * args.workers)
        length = LENGTH + (hash((at, rank * (args.parallel == "ddp"))) % 17 - 8) * args.vary
        return torch.ones(length * (3 if faulty("long", at) else 1), WIDTH).cumsum(0).sin()


class Notes:
    def __reduce__(self):
        time.sleep(0.3 if faulty("checkpoint") else 0.01)
        return dict, ()


model = nn.Sequential(*(Block() for _ in range(3 + (args.parallel == "uneven") * 2 * rank)))
if args.parallel == "ddp":
    model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.004)
elif args.parallel == "fsdp":
    from torch.distributed.fsdp import fully_shard

    for module in (*model, model):
        fully_shard(module)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(Sequences(), BATCH, num_workers=args.workers)
garbage = [[] for _ in range(500_000)] if args.fault == "gc" else None


def data_parallel(batch):
    loss = model(batch).square().mean()
    loss.backward()


def pipeline(batch):
    if rank == 0:
        output = model(batch)
        dist.send(output.detach().contiguous(), 1)
        dist.recv(batch, 1)
        output.backward(batch)
    else:
        dist.recv(batch, 0)
        model(batch.requires_grad_()).square().mean().backward()
        dist.send(batch.grad.contiguous(), 0)


def save():
    global pending
    if args.save_with == "torch":
        torch.save([model.state_dict(), Notes()], f"checkpoint-{rank}.pt")
        return
    import torch.distributed.checkpoint as dcp

    slow = faulty("checkpoint")

    class Writer(dcp.FileSystemWriter):
        def write_data(self, plan, planner):
            time.sleep(0.7 if slow else 0.01)
            return super().write_data(plan, planner)

    options = {"storage_writer": Writer(f"checkpoint-{step}"), "process_group": savers}
    if pending:
        pending.result()
    pending = getattr(dcp, args.save_with)({"model": model.state_dict()}, **options)
    pending = pending if args.save_with == "async_save" else None


pending, savers = None, dist.new_group()
if args.profile:
    profiler = torch.profiler.profile(schedule=lambda _: torch.profiler.ProfilerAction.RECORD)
    profiler.start()
for step, batch in enumerate(loader):
    (data_parallel if args.parallel in ("ddp", "fsdp") else pipeline)(batch)
    optimizer.step()
    optimizer.zero_grad()
    if faulty("gc") and step % 4 == 0:
        gc.collect()
    if args.save_every and step % args.save_every == 0:
        save()
    if args.profile:
        profiler.step()
if args.profile:
    profiler.stop()
    profiler.export_chrome_trace(f"traces/{'ab'[rank]}.json{'.gz' * rank}")
if pending:
    pending.result()
dist.destroy_process_group()
time.sleep(0.1)  # torch aborts if Gloo's threads still hold tensors when Python ends
