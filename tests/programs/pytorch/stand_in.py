"""A stand-in for a GPU, whose kernels run behind the host on a clock of their own.

Anything that would harm a real job, such as a wait for the device by the collector or an event
during a capture, ends the process.
"""

import collections
import contextlib
import os
import sys
import threading
import time
import types

import torch

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MAX_COLLECTIVES = 20_000
streams, lock = [], threading.RLock()
arrivals = torch.from_file(
    "arrivals", shared=True, size=MAX_COLLECTIVES * WORLD, dtype=torch.float64
)
arrivals = arrivals.view(-1, WORLD).numpy()


def harm(what):
    os.write(2, f"harm: {what}\n".encode())
    os._exit(3)


class Stream:
    """Works out when each operation ends, once the ends of those that it needs are known."""

    def __init__(self, priority=0):
        self.stream_id, self.free_at, self.queue = len(streams), 0.0, collections.deque()
        streams.append(self)

    def launch(self, operation):
        self.queue.append((time.monotonic(), operation))
        advance()

    def run(self, seconds):
        self.launch(lambda start: start + seconds)

    def meet(self, members, seconds):
        """Like NCCL's kernels, it ends soon after the last device has begun it."""
        row = arrivals[gpu.collectives]
        gpu.collectives += 1

        def operation(start):
            row[RANK] = start
            return row[members].all() and float(row[members].max()) + seconds

        self.launch(operation)

    def advance(self):
        before = len(self.queue)
        while self.queue:
            launched, operation = self.queue[0]
            if not (end := operation(max(launched, self.free_at))):
                break
            self.free_at = end
            self.queue.popleft()
        return len(self.queue) < before

    def mark(self):
        """A list that gets the time at which the stream comes this far."""
        reached = []
        self.launch(lambda start: reached.append(start) or start)
        return reached

    def follow(self, reached):
        self.launch(lambda start: reached and max(start, reached[0]))

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        event.wait(self)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())


def advance():
    with lock:
        while sum(stream.advance() for stream in streams):
            pass


def drain(*some):
    """As the host does in C++, where no collector sees it."""
    while any(each.queue or time.monotonic() < each.free_at for each in some):
        time.sleep(0.0005)
        advance()


main = Stream()
gpu = types.SimpleNamespace(current=main, capturing=None, events=0, collectives=0, index=RANK)


class Event:
    def __init__(self, enable_timing=False):
        gpu.events += enable_timing
        self.reached = [0.0]

    def record(self, stream=None):
        if gpu.capturing:
            harm("an event was recorded during a capture")
        self.reached = (stream or gpu.current).mark()

    def wait(self, stream=None):
        (stream or gpu.current).follow(self.reached)

    def query(self):
        if gpu.capturing:
            harm("an event was queried during a capture")
        advance()
        return bool(self.reached) and time.monotonic() >= self.reached[0]

    def elapsed_time(self, end):
        if not (self.query() and end.query()):
            harm("an event was read before it was done")
        return (end.reached[0] - self.reached[0]) * 1e3 * (1 + 2e-5)

    def synchronize(self):
        harm("the collector waited for the device")


class CUDAGraph:
    def capture_begin(self):
        gpu.capturing = threading.current_thread()

    def capture_end(self):
        gpu.capturing = None


@contextlib.contextmanager
def on(stream):
    before, gpu.current = gpu.current, stream
    yield
    gpu.current = before


def synchronize():
    if "vapro_collectors" in sys._getframe(1).f_code.co_filename:
        harm("the collector waited for the device")
    torch._C._cuda_synchronize()


def install():
    """Call it after torch's own imports, which need the real torch.cuda."""
    torch._C._cuda_synchronize = lambda: drain(*streams)
    # The real classes cannot be made without CUDA, so the stand-ins get their patches.
    if "_vapro" in sys.modules:
        sys.modules["_vapro.pytorch.device"].patch_captures(CUDAGraph)
        sys.modules["_vapro.pytorch.streams"].patch_events(types.SimpleNamespace(Event=Event))
        sys.modules["_vapro.pytorch.streams"].patch_synchronize(torch.cuda)
    vars(torch.cuda).update(
        Event=Event,
        synchronize=synchronize,
        is_initialized=lambda: True,
        device_count=lambda: WORLD,
        device=lambda index: contextlib.nullcontext(),
        set_device=lambda index: None,
        current_device=lambda: gpu.index,
        current_stream=lambda index=None: gpu.current,
        is_current_stream_capturing=lambda: gpu.capturing is threading.current_thread(),
        memory_reserved=lambda index: 1 << 30 if index == gpu.index else 0,
        memory_stats_as_nested_dict=lambda index: {"num_alloc_retries": 0},
        get_device_properties=lambda index: types.SimpleNamespace(name="Stand-in", uuid=str(index)),
    )
