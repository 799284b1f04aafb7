"""Times Python's garbage collector, which stops every thread that needs the interpreter."""

from __future__ import annotations

import atexit
import gc
from time import perf_counter_ns

from .. import native
from .buffers import tables

# Shorter collections come many times a step, and are part of the code that causes them.
LEAST_NS = 300_000
MAX_WAITING = 10_000

_began = 0


def _collecting(stage: str, info: dict[str, int]) -> None:
    global _began
    now = perf_counter_ns()
    if stage == "start":
        _began = now
    elif _began and now - _began >= LEAST_NS and len(tables["pauses"]) < MAX_WAITING:
        tables["pauses"].append((native.ticks(), now - _began, info["generation"]))


def _stop() -> None:
    gc.callbacks[:] = [each for each in gc.callbacks if each is not _collecting]


def watch() -> None:
    gc.callbacks.append(_collecting)
    # The interpreter goes on collecting while it takes this module apart.
    atexit.register(_stop)
