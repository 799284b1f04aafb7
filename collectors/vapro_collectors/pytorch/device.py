"""Measures when the GPU reaches the start and end of each call and phase.

The host runs ahead of the GPU, so each of these moments is marked with a CUDA event. Events come
from a pool and are read only after they have completed, so nothing here waits for the GPU.

Other modules read `current`. Only this module changes it.
"""

from __future__ import annotations

import functools
import os
import threading
from collections import deque
from time import perf_counter_ns, sleep
from typing import Any

import torch

from .. import native
from . import buffers, sensors
from .compiler import passes_through
from .request import NUMBER, Request
from .safety import fields, give_up, guarded
from .side_streams import SideStreams

MAX_UNREAD = 8192
# After this long without a new mark, a thread checks how far the GPU has come.
QUIET_S = 1.0
MAX_STALLS = 1000
# How fast the device's clock may run ahead of the host's. Crystals differ by less.
DRIFT = 50e-6

# The GPU that is timed, or None if the program has not used one.
current: Device | None = None
_broken = _has_captured_collectives = False
# The CUDA graphs being captured. Recording or querying an event on any thread can break a capture.
_capturing: set[int] = set()
_lock = threading.RLock()


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self.main = torch.cuda.current_stream(index)
        self.side = SideStreams()
        self.last_mark_ticks = self.last_launch_ns = 0
        self._pool: list[Any] = []
        # Each holds an event, the ticks of its mark, and when it was launched.
        self._unread: deque[tuple[Any, int, int]] = deque()
        self._previous: Any = None
        self._reached = 0.0  # when the device reached the previous event, on the host's clock

    def identify(self, stream: Any = None) -> int:
        return int((stream or torch.cuda.current_stream(self.index)).stream_id)

    def is_capturing(self) -> bool:
        # Asking about the current device would open a context on it, if it is not ours.
        if torch.cuda.current_device() == self.index:
            return bool(torch.cuda.is_current_stream_capturing())
        with torch.cuda.device(self.index):
            return bool(torch.cuda.is_current_stream_capturing())

    def mark(self, ticks: int, computes: bool = False) -> None:
        """Mark the main stream, which is the one on which the model last computed."""
        if computes:
            self.main = torch.cuda.current_stream(self.index)
        with _lock:
            if ticks and not _broken and not _capturing and len(self._unread) < MAX_UNREAD:
                event = self._pool.pop() if self._pool else torch.cuda.Event(enable_timing=True)
                launched = perf_counter_ns()
                event.record(self.main)
                self._unread.append((event, ticks, launched))
                self.last_mark_ticks, self.last_launch_ns = ticks, launched
        if buffers.is_due():  # also in a program without phases
            flush_rows()

    def defer(self, requests: list[Request], stream: Any = None) -> bool:
        """If a side stream is the one that waits, keep the requests open and return True."""
        waiter = self.identify(stream)
        if waiter == self.main.stream_id:
            return False
        self.side.add(waiter, requests)
        with _lock:
            if self.side.is_waited_unseen(requests[-1]) and not _capturing:
                tail = self.side.tails[waiter] = torch.cuda.Event(enable_timing=True)
                tail.record(stream or torch.cuda.current_stream(self.index))
        return True

    def settle(self) -> None:
        """Record the waits for side streams that no wrapper saw since the last mark.

        If such a stream was still busy after that mark, and is done now, the rank waited for it.
        """
        with _lock:
            if _capturing:
                return
            self._read()
            for stream, tail in list(self.side.tails.items()):
                if not self._unread and self._previous is not None and tail.query():
                    del self.side.tails[stream]
                    self._wait_until(tail, self.side.open_on(stream))

    def _wait_until(self, tail: Any, requests: list[Request]) -> None:
        ticks, launched = self.last_mark_ticks, self.last_launch_ns
        length = self._previous.elapsed_time(tail) * 1e6
        if requests and length > 0:
            # The wait takes one tick on the host's clock. The device's row gives its real length.
            site, group, peer, tag, number = requests[-1]
            end = native.end(site, group, peer, tag, number, ticks, 0, ticks + 1)
            for request in requests[:-1]:
                native.also(end, request[NUMBER])
            buffers.add_device_row((end, int(self._reached + length - launched)))
        for request in requests:
            request[NUMBER] = 0

    def first_unreached(self) -> int:
        """The ticks of the first mark that the device has not reached, or 0."""
        with _lock:
            self.read()
            return self._unread[0][1] if self._unread and not _capturing else 0

    def follow_the_program(self) -> None:
        """Switch to the GPU that the program uses now. It may have touched the first one before."""
        selected = torch.cuda.current_device()
        if selected == self.index or _capturing:
            return
        if torch.cuda.memory_reserved(selected) > torch.cuda.memory_reserved(self.index):
            adopt()

    def read(self) -> None:
        """Turn the events that are done into rows."""
        with _lock:
            if not _capturing:
                self._read()

    def _read(self) -> None:
        global _broken
        try:
            while self._unread and not self.is_capturing() and self._unread[0][0].query():
                event, ticks, launched = self._unread.popleft()
                if self._previous is not None:
                    elapsed = self._previous.elapsed_time(event) * 1e6
                    self._reached += elapsed * (1 - DRIFT)
                    self._pool.append(self._previous)
                # The device reaches an event after its launch, and at once if it is idle. So the
                # two clocks meet whenever the program waits for the device.
                self._previous, self._reached = event, max(self._reached, launched)
                buffers.add_device_row((ticks, int(self._reached - launched)))
        except Exception as error:
            _broken = True
            self._unread.clear()
            give_up("GPU times", error)


@guarded("hangs on the GPU")
def _watch(device: Device) -> None:
    """A host that waits for a stuck device records nothing, so this notes where the device is."""
    before, noted = None, {0}
    if torch.cuda.current_device() != device.index:  # a new thread begins on the first GPU
        torch.cuda.set_device(device.index)
    while current is device and len(noted) < MAX_STALLS:
        sleep(QUIET_S)
        if perf_counter_ns() - device.last_launch_ns < QUIET_S * 1e9:
            continue
        unreached = device.first_unreached()
        buffers.flush()
        if unreached == before and unreached not in noted:
            noted.add(unreached)
            native.describe(fields(gpu_unreached=unreached)[1:])
        before = unreached


def forget() -> None:
    """Stop timing the GPU, as a forked child must."""
    global current
    current = None


def flush_rows() -> None:
    """Add the GPU's latest readings to the buffered rows, and pass all rows to the recorder."""
    if current:
        current.read()
        current.follow_the_program()
        sensors.sample()
    buffers.flush()


def note_captured_collective() -> None:
    """Note that a collective is part of a CUDA graph, whose replays no wrapper sees."""
    global _has_captured_collectives
    if not _has_captured_collectives:
        _has_captured_collectives = True
        native.describe(fields(captured_collectives=True)[1:])


def patch_captures(graph: Any) -> None:
    begin, end = graph.capture_begin, graph.capture_end

    @functools.wraps(begin)
    @passes_through
    def capture_begin(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _lock:
            _capturing.add(id(self))
        try:
            return begin(self, *args, **kwargs)
        except BaseException:
            _capturing.discard(id(self))
            raise

    @functools.wraps(end)
    @passes_through
    def capture_end(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return end(self, *args, **kwargs)
        finally:
            _capturing.discard(id(self))

    graph.capture_begin, graph.capture_end = capture_begin, capture_end


def adopt() -> Device | None:
    """Start timing the GPU that holds most of the program's memory. Opens no context."""
    global _broken, current
    if _broken or not torch.cuda.is_initialized():
        return None
    try:
        held = [torch.cuda.memory_reserved(each) for each in range(torch.cuda.device_count())]
        if not any(held):
            return None
        index = held.index(max(held))
        properties = torch.cuda.get_device_properties(index)
        uuid = f"GPU-{properties.uuid}" if hasattr(properties, "uuid") else ""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        number = visible[index] if visible[index:] and visible[index].isdigit() else str(index)
        number = sensors.watch(index, uuid) or number
        native.describe(fields(gpu=f"GPU {number} ({properties.name})", gpu_uuid=uuid)[1:])
        current = Device(index)
        threading.Thread(target=_watch, args=(current,), name="vapro-gpu", daemon=True).start()
        return current
    except Exception as error:
        _broken = True
        give_up("GPU times", error)
        return None
