"""Starts and ends the recording in this process.

Other modules read `live` and `excused`. Only this module changes them.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Callable

import torch

from .. import native
from . import device, safety
from .safety import fields, guarded

# Whether the process records now.
live = False
# Whether it never will: it is a loader's worker or a forked child, or the native library refused.
excused = False
_start_actions: list[Callable[[], None]] = []
_finish_actions: list[Callable[[], None]] = []


def on_start(action: Callable[[], None]) -> None:
    """Run the action when the recording starts."""
    _start_actions.append(action)


def on_finish(action: Callable[[], None]) -> None:
    """Run the action when the process exits, if it records then."""
    _finish_actions.append(action)


def disable() -> None:
    """Stop recording in this process, and never start again."""
    global live, excused
    live, excused = False, True
    device.forget()


@guarded("the last steps")
def _finish() -> None:
    for action in _finish_actions if live else ():
        action()
    device.flush_rows()


@guarded("the last steps")
def _finish_child() -> None:
    _finish()
    native.finish()


def _launched_as() -> tuple[int, int]:
    """The rank and size from torch's launcher. They replace those that MPI gave under mpi4py."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    is_known = "LOCAL_RANK" in os.environ and rank.isdecimal() and size.isdecimal()
    return (int(rank), int(size)) if is_known else (0, 0)


def start(rank: int = 0, size: int = 0) -> bool:
    """Start recording, now that the process is known to be a rank. A later call corrects the rank.

    Returns whether the process records.
    """
    global live
    if not size:
        rank, size = _launched_as()
    if excused or not native.join(rank, size):
        disable()
    elif not live:
        live = True
        native.describe(fields(torch=str(torch.__version__))[1:])
        safety.start_reporting()
        os.register_at_fork(after_in_child=disable)
        atexit.register(_finish)
        processes = sys.modules.get("multiprocessing")
        if processes and processes.parent_process():
            # Such a process may end without running exit handlers.
            __import__("multiprocessing.util").util.Finalize(None, _finish_child, exitpriority=-99)
        gc.callbacks.append(native.collecting)
        for action in _start_actions:
            action()
    return live
