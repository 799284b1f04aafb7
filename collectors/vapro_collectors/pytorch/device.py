"""Finds when a GPU reached each mark, which the host passes long before.

Events come from a pool and are read once they report that they are done, so nothing here waits
for the device.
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
from . import buffers, sensors, state
from .buffers import tables
from .compiler import passes_through
from .request import NUMBER, Request
from .safety import fields, give_up, guarded
from .side_streams import SideStreams

MAX_UNREAD = 8192
# A host that has made no mark for this long is asked where its device is.
QUIET_S = 1.0
MAX_STANDSTILLS = 1000
# How fast the device's clock may run ahead of the host's. Crystals differ by less.
DRIFT = 50e-6

_broken = _has_captured_collectives = False
# An event that any thread records or asks about can spoil a graph that another is capturing.
_capturing: set[int] = set()
_lock = threading.RLock()


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self.main = torch.cuda.current_stream(index)
        self.side = SideStreams()
        self.last_mark = 0, 0  # its ticks, and when it was launched
        self._pool: list[Any] = []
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
                self.last_mark = ticks, launched
        if buffers.is_due():  # also in a program without phases
            state.hand_over()

    def defer(self, requests: list[Request], stream: Any = None) -> bool:
        """Whether it is a side stream that waits for the requests, so that the rank does not."""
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
        """Record the waits for side streams that the program has made unseen since the last mark.

        If such a stream was still busy after that mark, and is done now, it held the rank up.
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
        ticks, launched = self.last_mark
        length = self._previous.elapsed_time(tail) * 1e6
        if requests and length > 0:
            # On the host's clock it takes one tick, which the device's row stretches.
            site, group, peer, tag, number = requests[-1]
            end = native.end(site, group, peer, tag, number, ticks, 0, ticks + 1)
            for request in requests[:-1]:
                native.also(end, request[NUMBER])
            tables["device"].append((end, int(self._reached + length - launched)))
        for request in requests:
            request[NUMBER] = 0

    def first_unreached(self) -> int:
        """The ticks of the first mark that the device has not reached, or 0."""
        with _lock:
            self.read()
            return self._unread[0][1] if self._unread and not _capturing else 0

    def follow_the_program(self) -> None:
        """A script may touch the first GPU before it chooses its own."""
        current = torch.cuda.current_device()
        if current == self.index or _capturing:
            return
        if torch.cuda.memory_reserved(current) > torch.cuda.memory_reserved(self.index):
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
                tables["device"].append((ticks, int(self._reached - launched)))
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
    while state.device is device and len(noted) < MAX_STANDSTILLS:
        sleep(QUIET_S)
        if perf_counter_ns() - device.last_mark[1] < QUIET_S * 1e9:
            continue
        unreached = device.first_unreached()
        buffers.flush()
        if unreached == before and unreached not in noted:
            noted.add(unreached)
            native.describe(fields(gpu_unreached=unreached)[1:])
        before = unreached


def note_captured_collective() -> None:
    """It will run at each replay of its graph, unseen."""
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
    global _broken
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
        state.device = Device(index)
        threading.Thread(target=_watch, args=(state.device,), name="vapro-gpu", daemon=True).start()
        return state.device
    except Exception as error:
        _broken = True
        give_up("GPU times", error)
        return None
