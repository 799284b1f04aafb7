"""Shares the reading of a large job among this machine's cores, or among MPI processes."""

from __future__ import annotations

import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from .errors import InputError

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

# Each holds one task's data, and beyond this many the disk is the limit.
MAX_PROCESSES = 32
# Enough batches for each worker to even out their loads.
BATCHES = 8

_mpi: ContextVar[tuple[Any, int] | None] = ContextVar("mpi", default=None)
_inherited: tuple[Callable[[Any], Any], Sequence[Any]]


def _inherited_task(index: int) -> Any:
    function, tasks = _inherited
    return function(tasks[index])


def _inherit(function: Callable[[Any], Any], tasks: Sequence[Any]) -> None:
    global _inherited
    _inherited = function, tasks


def spread(
    function: Callable[[Task], Outcome], tasks: Sequence[Task], *, is_large: bool
) -> Iterator[Outcome]:
    """`map`, in parallel where that pays. Only small values should come back."""
    # Only Linux has affinities, and elsewhere forking is unsafe.
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    cores = min(allowed, MAX_PROCESSES, len(tasks))
    if mpi := _mpi.get():
        yield from mpi[0].map(function, tasks, chunksize=max(len(tasks) // BATCHES // mpi[1], 1))
    elif not is_large or cores < 2 or multiprocessing.current_process().daemon:
        yield from map(function, tasks)
    else:
        # Any other way to start would run an unguarded script again, and would copy the tasks.
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(cores, context, _inherit, (function, tasks))
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*multi-threaded.*", DeprecationWarning)
                batch = max(len(tasks) // BATCHES // cores, 1)
                outcomes = pool.map(_inherited_task, range(len(tasks)), chunksize=batch)
            yield from outcomes
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def mpi_workers() -> Iterator[bool]:
    """True on the one process that leads. The others work for it until it is done."""
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
    except (ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"--mpi needs mpi4py and an MPI ({reason}); pip install mpi4py") from None
    with MPICommExecutor(use_pkl5=True) as executor:
        workers = MPI.COMM_WORLD.Get_size() - 1
        token = _mpi.set((executor, workers) if executor and workers else None)
        try:
            yield executor is not None
        finally:
            _mpi.reset(token)
