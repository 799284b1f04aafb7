"""Moves a GPU rank's rows from the time when the host launched them to when the device got there.

The host runs ahead of its device. Only on the device's clock is a fragment the time that its
kernels took, and a wait the time that it held them up.
"""

from __future__ import annotations

import numpy as np

from vapro_analysis.model.columns import Array, each_group
from vapro_analysis.model.job import Kind, OpenCall

from ..rows import Rows, take
from .notes import Notes, look_up


def _retime(rows: Rows, marks: dict[str, Array]) -> None:
    launched = rows["start"].copy()
    moments = np.column_stack([rows["ticks"] - rows["duration"], rows["ticks"]])
    at = np.searchsorted(marks["ticks"], moments)
    delay = np.append(marks["delay_s"], 0)[at] * (np.append(marks["ticks"], -1)[at] == moments)
    for _, own in each_group(rows["thread"]):
        times = np.column_stack([rows["start"][own], rows["end"][own]]) + delay[own]
        # What the host alone did, such as writing a log, counts once the device has run dry.
        times = np.maximum.accumulate(times.ravel())
        rows["start"][own], rows["end"][own] = times[0::2], times[1::2]
    rows["lag"] = rows["start"] - launched


def on_device(rows: Rows, serves: dict[int, int], marks: dict[str, Array]) -> Rows:
    """One rank's rows at the times of its `device` log, each with its `lag`."""
    if serves:
        # Autograd's threads run a backward pass while the thread that asked for it sleeps.
        served = look_up(serves, rows["thread"], -1)
        rows["thread"] = np.where(served < 0, rows["thread"], served)
        rows = take(rows, np.lexsort((rows["ticks"] - rows["duration"], rows["thread"])))
    _retime(rows, marks)
    return rows


def until_stall(rows: Rows, notes: Notes, unreached: int) -> tuple[Rows, dict[int, OpenCall]]:
    """The rows that a stuck device has passed, and the wait that it is in, if any.

    `unreached` are the ticks of the first mark that it never reached. The host went on from there.
    """
    is_reached = rows["ticks"] < unreached
    is_open = (rows["ticks"] == unreached) & (rows["duration"] > 0) & rows["is_call"]
    calls = {
        int(rows["thread"][row]): OpenCall(
            float(rows["start"][row]), int(notes.site_number[rows["site"][row]]), Kind.BLOCKING, ()
        )
        for row in np.flatnonzero(is_open & (rows["kind"] == Kind.BLOCKING)).tolist()
    }
    return take(rows, is_reached), calls
