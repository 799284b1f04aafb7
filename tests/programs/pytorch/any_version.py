"""A DDP job that runs on any torch. Rank 0 prints a digest of its results, and what it called."""

import collections
import hashlib
import json
import time

import torch
import torch.distributed as dist

STEPS = 12
dist.init_process_group("gloo")
rank, digest, called = dist.get_rank(), hashlib.sha256(), collections.Counter()
VERSION = tuple(map(int, torch.__version__.split(".")[:2]))
torch.manual_seed(0)


def note(*tensors):
    for each in tensors:
        digest.update(repr(each.detach().tolist()).encode())


def collectives(value):
    parts, whole = [torch.zeros(4) for _ in range(2)], torch.zeros(8)
    calls = [
        ("broadcast", lambda: dist.broadcast(value, 0)),
        ("all_gather", lambda: dist.all_gather(parts, value)),
        ("gather", lambda: dist.gather(value, None if rank else parts, 0)),
        ("scatter", lambda: dist.scatter(value, None if rank else parts, 0)),
        ("reduce", lambda: dist.reduce(value.clone(), 0)),
        ("all_to_all", lambda: dist.all_to_all_single(whole, torch.cat(parts))),
        ("barrier", dist.barrier),
    ]
    for name, call in calls:
        call()
        called[name] += 2
    note(value, whole, *parts)


net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.1), torch.nn.Linear(4, 4))
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.AdamW(net.parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4)
squash = torch.sin
if VERSION >= (2, 5):
    squash = torch.compile(lambda x: x.sin(), backend="aot_eager", dynamic=False)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(3 * STEPS, 4) + rank, 3)):
    loss = squash(model(batch[: 2 if step == 9 else 3])).square().mean()
    loss.backward()
    optimizer.step()
    schedule.step()
    note(loss, *(weight.grad for weight in net.parameters()))
    optimizer.zero_grad()
    collectives(net[0].bias.detach().clone())
if rank == 0:
    print(json.dumps({"version": VERSION, "digest": digest.hexdigest(), "called": called}))
dist.destroy_process_group()
time.sleep(0.1)  # torch aborts if Gloo's threads still hold tensors when Python ends
