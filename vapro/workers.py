"""Shares work among this machine's cores, MPI processes or the user's own executor."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import platform
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from .errors import InputError
from .progress import ProgressBar, is_at_terminal

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Each holds one item's data, and beyond this many the disk is the limit.
MAX_PROCESSES = 32
# Assumed of an executor that does not say how many workers it has.
USUAL_WORKERS = 32
# One item runs and one waits, so that no worker idles while its last result is used.
IN_FLIGHT_A_WORKER = 2
# glibc's settings for when freed memory goes back to the kernel, and their values here.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES, LARGEST_KEPT_BLOCK = 512 << 20, 32 << 20


@dataclass(frozen=True)
class _Workers:
    executor: Executor
    count: int


_chosen: ContextVar[_Workers | None] = ContextVar("workers", default=None)
_most_processes = ContextVar("processes", default=MAX_PROCESSES)
_inherited: tuple[Callable[[Any], Any], Sequence[Any]]


@contextmanager
def using(executor: Executor | None, workers: int | None = None) -> Iterator[None]:
    """Inside the block, `spread` runs on `executor`. None keeps the one in force."""
    if executor is None:
        yield
        return
    if not callable(getattr(executor, "submit", None)):
        kind = type(executor).__name__
        raise InputError(f"a {kind} is not an executor; pass a concurrent.futures.Executor")
    count = workers or getattr(executor, "_max_workers", None) or USUAL_WORKERS
    token = _chosen.set(_Workers(executor, count))
    try:
        yield
    finally:
        _chosen.reset(token)


def limit_processes(count: int) -> None:
    """From here on, the default pool has no more. With under two, the work runs inline."""
    _most_processes.set(min(count, MAX_PROCESSES))


def may_be_remote() -> bool:
    """Whether the workers might run on other machines."""
    return _chosen.get() is not None


@cache
def _keep_freed_memory() -> None:
    """Each item allocates what the one before it freed, and fresh pages cost more than the work."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)


def _inherit(function: Callable[[Any], Any], items: Sequence[Any]) -> None:
    global _inherited
    _inherited = function, items


def _call_inherited(index: int) -> Any:
    function, items = _inherited
    return function(items[index])


def _in_order(
    workers: _Workers, function: Callable[[Item], Outcome], items: Sequence[Item]
) -> Iterator[Outcome]:
    waiting = iter(items)
    running: deque[Future[Outcome]] = deque()
    try:
        while True:
            room = IN_FLIGHT_A_WORKER * workers.count - len(running)
            with warnings.catch_warnings():
                # A pool forks when it is first used. Its children only run numpy.
                warnings.filterwarnings("ignore", ".*multi-threaded.*", DeprecationWarning)
                running += (workers.executor.submit(function, i) for i in islice(waiting, room))
            if not running:
                return
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def _outcomes(function: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    if len(items) > 1:
        _keep_freed_memory()
    # Only Linux has affinities, and elsewhere forking is unsafe.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    processes = min(cores, _most_processes.get(), len(items))
    if len(items) > 1 and (workers := _chosen.get()):
        yield from _in_order(workers, function, items)
    elif processes < 2 or multiprocessing.current_process().daemon:
        yield from map(function, items)
    else:
        # Any other way to start would run an unguarded script again, and would copy the items.
        context = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(processes, context, _inherit, (function, items)) as pool:
            yield from _in_order(_Workers(pool, processes), _call_inherited, range(len(items)))


def _with_progress(outcomes: Iterator[Outcome], total: int, description: str) -> Iterator[Outcome]:
    with closing(ProgressBar(total)) as bar:
        for done, outcome in enumerate(outcomes, 1):
            bar.update(done, description)
            yield outcome


def spread(
    function: Callable[[Item], Outcome], items: Sequence[Item], description: str
) -> Iterator[Outcome]:
    """`map` on the executor in force, or else on a pool of processes. One item runs inline.

    Only a few items are in flight for each worker, so results do not pile up. At a terminal, long
    work shows a progress bar with the `description`.
    """
    outcomes = _outcomes(function, items)
    if len(items) > 1 and is_at_terminal():
        return _with_progress(outcomes, len(items), description)
    return outcomes


@contextmanager
def mpi_workers() -> Iterator[bool]:
    """True on the one process that leads. The others work for it until it is done."""
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
    except (ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"--mpi needs mpi4py and an MPI library ({reason}); run `pip install mpi4py`"
        ) from None
    workers = MPI.COMM_WORLD.Get_size() - 1
    pool: Any = MPICommExecutor(use_pkl5=True)
    with pool as executor, using(executor if workers else None, workers):
        yield executor is not None
