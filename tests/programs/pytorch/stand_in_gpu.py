"""Training on a stand-in for a GPU, whose kernels run behind the host on a clock of their own.

Rank 1's kernels, or its host, are slow in the middle third. Anything that would harm a real job,
such as a wait for the device or an event during a capture, ends this one.
"""

import collections
import contextlib
import gc
import io
import os
import sys
import threading
import time
import types
from pathlib import Path

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

FAULT, STEPS = sys.argv[1], 60
rank = int(os.environ["RANK"])
dist.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
torch.optim.SGD([torch.ones(1)])  # its imports need the real torch.cuda


def harm(what):
    os.write(2, f"harm: {what}\n".encode())
    os._exit(3)


class Stream:
    """Works out when each operation ends, once the ends of those that it needs are known."""

    def __init__(self, stream_id):
        self.stream_id, self.free_at, self.queue = stream_id, 0.0, collections.deque()

    def launch(self, operation):
        self.queue.append((time.monotonic(), operation))
        advance()

    def run(self, seconds):
        self.launch(lambda start: start + seconds)

    def advance(self):
        while self.queue:
            launched, operation = self.queue[0]
            if not (end := operation(max(launched, self.free_at))):
                return
            self.free_at = end
            self.queue.popleft()


main, side = Stream(0), Stream(1)
gpu = types.SimpleNamespace(current=main, capturing=None, events=0)
arrivals = torch.from_file("arrivals", shared=True, size=2 * STEPS, dtype=torch.float64).view(-1, 2)


def advance():
    for stream in (main, side, main):
        stream.advance()


class Event:
    def __init__(self, enable_timing=False):
        gpu.events += enable_timing

    def record(self, stream=None):
        if gpu.capturing:
            harm("an event was recorded during a capture")
        self.at = None
        (stream or gpu.current).launch(lambda start: setattr(self, "at", start) or start)

    def wait(self, stream=None):
        (stream or gpu.current).launch(lambda start: self.at and max(start, self.at))

    def query(self):
        if gpu.capturing:
            harm("an event was queried during a capture")
        advance()
        return self.at is not None and time.monotonic() >= self.at

    def elapsed_time(self, end):
        if not (self.query() and end.query()):
            harm("an event was read before it was done")
        return (end.at - self.at) * 1e3 * (1 + 2e-5)

    def synchronize(self):
        harm("the collector waited for the device")


class CUDAGraph:
    def capture_begin(self):
        gpu.capturing = threading.current_thread()

    def capture_end(self):
        gpu.capturing = None


# The real classes cannot be made without CUDA, so the stand-ins get their patches.
if "_vapro" in sys.modules:
    sys.modules["_vapro.pytorch.device"].patch_captures(CUDAGraph)
    sys.modules["_vapro.pytorch.streams"].patch_events(types.SimpleNamespace(Event=Event))
vars(torch.cuda).update(
    Event=Event,
    synchronize=Event.synchronize,
    is_initialized=lambda: True,
    device_count=lambda: 2,
    current_device=lambda: rank,
    current_stream=lambda index=None: gpu.current,
    is_current_stream_capturing=lambda: gpu.capturing is threading.current_thread(),
    memory_reserved=lambda index: 1 << 30 if index == rank else 0,
    memory_stats_as_nested_dict=lambda index: {"num_alloc_retries": 0},
    get_device_properties=lambda index: types.SimpleNamespace(name="Stand-in", uuid=str(index)),
)


@contextlib.contextmanager
def on(stream):
    gpu.current = stream
    yield
    gpu.current = main


def all_reduce():
    """Like NCCL's: a kernel that ends soon after the last device has begun it."""
    both, seconds = arrivals[step], 0.03 if faulty("network") else 0.002

    def meet(start):
        both[rank] = start
        return both.all() and both.max().item() + seconds

    dist.all_reduce(torch.ones(1))
    gpu.current.launch(meet)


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
        while main.queue or time.monotonic() < main.free_at:
            time.sleep(0.0005)
            advance()
print(f"count events {gpu.events}\n", end="", flush=True)
