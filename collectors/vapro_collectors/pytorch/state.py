"""Whether this process records, and what each of its threads is in the middle of."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from .. import native
from . import buffers, safety, sensors
from .safety import fields, guarded

if TYPE_CHECKING:
    from .device import Device
    from .phases import Phase


class Thread(threading.local):
    phase: Phase | None = None
    serves: int | None = None


thread = Thread()
live = False
# Set in a loader's worker, in a forked child, and where the native library declines.
excused = False
# The backward pass in progress. On a GPU, another thread runs it.
backward: Phase | None = None
device: Device | None = None
at_start: list[Callable[[], None]] = []
at_finish: list[Callable[[], None]] = []


def excuse() -> None:
    global live, excused, device
    live, excused, device = False, True, None


def hand_over() -> None:
    if device:
        device.read()
        device.follow_the_program()
        sensors.sample()
    buffers.flush()


@guarded("the last steps")
def _finish() -> None:
    for action in at_finish if live else ():
        action()
    hand_over()


@guarded("the last steps")
def _finish_child() -> None:
    _finish()
    native.resign()


def _launched_as() -> tuple[int, int]:
    """The rank and size from torch's launcher, which outrank those of an MPI that mpi4py began."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    is_known = "LOCAL_RANK" in os.environ and rank.isdecimal() and size.isdecimal()
    return (int(rank), int(size)) if is_known else (0, 0)


def start(rank: int = 0, size: int = 0) -> bool:
    """Begin to record, now that the process has proved to be a rank. Also corrects its rank."""
    global live
    if not size:
        rank, size = _launched_as()
    if excused or not native.join(rank, size):
        excuse()
    elif not live:
        live = True
        native.describe(fields(torch=str(torch.__version__))[1:])
        safety.start_telling()
        os.register_at_fork(after_in_child=excuse)
        atexit.register(_finish)
        processes = sys.modules.get("multiprocessing")
        if processes and processes.parent_process():
            # Such a process may end without running exit handlers.
            __import__("multiprocessing.util").util.Finalize(None, _finish_child, exitpriority=-99)
        gc.callbacks.append(native.collecting)
        for action in at_start:
            action()
    return live


def current_phase() -> Phase | None:
    """This thread's phase, or the backward pass that it runs for another thread."""
    phase, running = thread.phase, backward
    if phase is not None or running is None or torch._C._current_graph_task_id() < 0:
        return phase
    if thread.serves != running.thread:
        thread.serves = running.thread
        native.describe(fields(thread=native.thread(), serves=running.thread)[1:])
    return running
