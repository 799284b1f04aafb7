"""habits.py HABIT [FAULT]: a DDP job as people write them. Rank 1 meets a fault in steps 30 to 59.

Layers are paced by CPU time, so that the machine's changing speed is no part of the result.
"""

import io
import random
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch import nn

HABIT, FAULT = sys.argv[1], (sys.argv[2:] or [""])[0]
STEPS, WIDTH, LENGTH = 90, 8, 16
dist.init_process_group("gloo")
rank, step, cost, seen = dist.get_rank(), 0, 1.0, set()
chance = random.Random(rank)


def faulty():
    return bool(FAULT) and rank == 1 and 30 <= step < 60


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Paced(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        spin(0.004 * cost * x.shape[0] / LENGTH)
        if FAULT == "new shape" and len(x) not in seen:
            seen.add(len(x))
            for _ in range(3):  # a library compiles kernels, and reads its cache on the way
                spin(0.1)
                with open(__file__) as file:
                    file.read()
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        spin(0.008 * cost * gradient.shape[0] / LENGTH)
        time.sleep(0.03 * (FAULT == "backward" and faulty()))
        return gradient


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.activation = nn.Linear(WIDTH, WIDTH), torch.tanh

    def forward(self, x):
        return Paced.apply(self.activation(self.linear(x)))


def batch():
    is_odd = rank == 1 and step in (35, 50, 70)
    return torch.ones(LENGTH - step // 15 * is_odd, WIDTH)


def loss_of(x):
    loss = model(x).sum()
    loss.backward()
    return loss


def new_shapes():
    loss_of(batch())
    optimizer.step()


def packed():
    """Equal shapes, and unequal work."""
    global cost
    import vapro

    cost = 4 if faulty() else chance.uniform(0.7, 1.3)
    vapro.declare_work(1e6 * cost)
    loss_of(torch.ones(LENGTH, WIDTH))
    optimizer.step()


def own_iterator():
    import vapro

    with vapro.section("next batch", kind="input"):
        x = augment(next(loader))
        time.sleep(0.03 * faulty())
    loss_of(x)
    optimizer.step()


def closure():
    """As Lightning does: a first validation, more set-up, and the passes inside the step."""
    if step == 0:
        with torch.no_grad():
            model(next(loader))
        time.sleep(1)
    x = next(loader)
    optimizer.step(lambda: loss_of(x))


def background_save():
    loss_of(next(loader))
    optimizer.step()
    if step % 30 == 10:
        threading.Thread(target=torch.save, args=(HoldsTheLock(), io.BytesIO())).start()


def everything():
    """A healthy job with accumulation, evaluation, checkpoints and varying lengths."""
    lengths = [chance.randrange(LENGTH // 2, LENGTH * 3 // 2) for _ in range(2)]
    with model.no_sync():
        loss_of(torch.ones(lengths[0], WIDTH))
    loss_of(torch.ones(lengths[1], WIDTH))
    optimizer.step()
    if step % 15 == 14:
        with torch.no_grad():
            dist.all_reduce(sum(model.module(next(loader)).sum() for _ in range(6)))
    if step % 20 == 19:
        if rank == 0:
            torch.save([model.state_dict(), optimizer.state_dict()], "checkpoint.pt")
        dist.barrier()


class HoldsTheLock:
    def __reduce__(self):
        spin(0.35)
        return dict, ()


class SlowUpdate(torch.optim.SGD):
    def step(self, closure=None):
        loss = closure()
        spin(0.005)
        return loss


def slow_compiler(graph, _inputs):
    spin(0.2)
    return graph


net = Net()
if FAULT == "recompile":
    net.activation = torch.compile(lambda x: x.sin() + 1, backend=slow_compiler, dynamic=False)
model, augment = nn.parallel.DistributedDataParallel(net), nn.Identity()
optimizer = (SlowUpdate if HABIT == "closure" else torch.optim.SGD)(net.parameters(), lr=1e-3)
loader = iter(torch.utils.data.DataLoader(torch.ones(4000, WIDTH), LENGTH))
for step in range(STEPS):  # noqa: B007
    globals()[HABIT]()
    optimizer.zero_grad()
dist.destroy_process_group()
time.sleep(0.1)  # torch aborts if Gloo's threads still hold tensors when Python ends
