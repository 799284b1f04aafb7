"""Marks the wait for each batch, and gathers what a loader's workers did for their rank."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import struct
import time
from typing import Any

from .. import native
from . import buffers, compiler, phases, state
from .compiler import passes_through
from .phases import Phase
from .safety import guarded
from .shapes import measure

# Batches, time fetching, CPU time, read calls, bytes read, and time waiting for a core.
SUMMARY = struct.Struct("6Q")

# In a rank: the socket to which its workers send their summaries.
_receiver: socket.socket | None = None
# In a worker: its rank's address, and what has not been sent there yet.
_rank_address = ""
_unsent = [0] * 6


def _address(pid: int) -> str:
    return f"\0vapro-{os.stat('/proc/self/ns/pid').st_ino}-{pid}"


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)


@guarded("loader workers")
def _collect() -> None:
    with contextlib.suppress(OSError, struct.error):
        for _ in range(256 if _receiver else 0):
            summary = SUMMARY.unpack(_receiver.recv(SUMMARY.size))  # type: ignore[union-attr]
            buffers.add_workers_row((native.ticks(), *summary))


def _close_receiver() -> None:
    _collect()
    if _receiver:
        _receiver.close()


def _new_epoch(phase: Phase, args: tuple[Any, ...], _: Any) -> None:
    global _receiver
    phase.label = "input, new epoch"
    if _receiver is None and args[0].num_workers:
        # Each epoch may start new workers. They report to the rank, to avoid thousands of files.
        with contextlib.suppress(OSError):
            _receiver = _new_socket()
            state.on_finish(_close_receiver)
            _receiver.bind(_address(os.getpid()))


def _batch(phase: Phase, iterator: Any) -> None:
    if getattr(iterator, "_num_yielded", None) == 0:
        phase.label = "input, first batch"


@guarded("input waits")
def _delivered(phase: Phase, iterator: Any, batch: Any) -> None:
    if getattr(iterator, "_num_workers", 0):
        _collect()
    else:
        phase.work = measure(batch)[0]


def patch_loaders(module: Any) -> None:
    function = module._BaseDataLoaderIter.__next__

    @functools.wraps(function)
    @passes_through
    def next_batch(self: Any, *args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or phases.thread.phase is not None:
            return function(self, *args, **kwargs)
        phase = phases.begin("input", _batch, self)
        try:
            batch = function(self, *args, **kwargs)
            if phase:
                _delivered(phase, self, batch)
            return batch
        except StopIteration:
            if phase:
                phase.label = "input, end of epoch"
                _collect()
            raise
        finally:
            phases.end(phase)

    module._BaseDataLoaderIter.__next__ = next_batch
    module.DataLoader.__iter__ = phases.timed("input", module.DataLoader.__iter__, _new_epoch)


@guarded("loader workers")
def _become_worker() -> None:
    global _rank_address
    state.disable()
    native.finish()
    with contextlib.suppress(AttributeError, OSError):
        _rank_address = _address(__import__("multiprocessing").parent_process().pid)


def patch_workers(module: Any) -> None:
    function = module._worker_loop

    @functools.wraps(function)
    @passes_through
    def worker_loop(*args: Any, **kwargs: Any) -> Any:
        _become_worker()
        return function(*args, **kwargs)

    module._worker_loop = worker_loop


def _queued_ns() -> int:
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read(128).split()[1])
    except (OSError, ValueError, IndexError):
        return 0


@guarded("loader workers")
def _totals(after_own_read: bool) -> tuple[int, ...]:
    reads = size = 0
    # The collector's own reads stay outside the two counts of a batch.
    queued = _queued_ns() if after_own_read else 0
    with contextlib.suppress(OSError, ValueError, IndexError):
        with open("/proc/thread-self/io", "rb", buffering=0) as file:
            text = file.read(512)
        words = text.split()
        size, reads = int(words[1]) + len(text) * after_own_read, int(words[5]) + after_own_read
    queued = queued if after_own_read else _queued_ns()
    return after_own_read ^ 1, time.perf_counter_ns(), time.thread_time_ns(), reads, size, queued


@guarded("loader workers")
def _report(before: tuple[int, ...]) -> None:
    for field, total in enumerate(_totals(False) or ()):
        _unsent[field] += max(total - before[field], 0)
    # While the rank's socket is full, summaries add up here.
    with contextlib.suppress(OSError), _new_socket() as sender:
        sender.sendto(SUMMARY.pack(*_unsent), _rank_address)
        _unsent[:] = [0] * len(_unsent)


def _reported(function: Any) -> Any:
    @functools.wraps(function)
    @passes_through
    def fetch(*args: Any, **kwargs: Any) -> Any:
        if not _rank_address:
            return function(*args, **kwargs)
        before = _totals(True)
        try:
            return function(*args, **kwargs)
        finally:
            _report(before)

    return fetch


def patch_fetchers(module: Any) -> None:
    for fetcher in (module._MapDatasetFetcher, module._IterableDatasetFetcher):
        fetcher.fetch = _reported(fetcher.fetch)
