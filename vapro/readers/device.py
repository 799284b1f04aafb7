"""Moves a GPU rank's rows from the time when the host launched them to when the device got there.

The host runs ahead of its device. Only on the device's clock is a fragment the time that its
kernels took, and a wait the time that it held them up.
"""

from __future__ import annotations

import numpy as np

from vapro_analysis.columns import Array, each_group
from vapro_analysis.job import Links

from .phases import Rows


def _delays(marks: dict[str, Array], aside: bool, ticks: Array) -> Array:
    """Seconds; NaN for a moment that has no event on that kind of stream."""
    own = np.flatnonzero(marks["aside"] == aside)
    own = own[np.argsort(marks["ticks"][own])]
    at = np.searchsorted(marks["ticks"][own], ticks)
    found = np.append(marks["ticks"][own], -1)[at] == ticks
    return np.where(found, np.append(marks["delay_s"][own], 0)[at], np.nan)


def retime(rows: Rows, marks: dict[str, Array], ticks: tuple[Array, Array]) -> None:
    """Adds each row's `lag`, and its `arrival` if it went to a side stream."""
    launched = rows["start"].copy()
    delay = np.column_stack([_delays(marks, False, each) for each in ticks])
    rows["arrival"] = launched + _delays(marks, True, ticks[0])
    for _, own in each_group(rows["thread"]):
        times = np.column_stack([rows["start"][own], rows["end"][own]]) + np.nan_to_num(delay[own])
        # What the host alone did, such as writing a log, counts once the device has run dry.
        times = np.maximum.accumulate(times.ravel())
        rows["start"][own], rows["end"][own] = times[0::2], times[1::2]
    rows["lag"] = rows["start"] - launched


def post_on_arrival(links: Links, rows: Rows, events_start: Array, events_thread: Array) -> None:
    """A side stream may begin a collective before the main stream reaches the call."""
    early = np.flatnonzero(rows["arrival"] < rows["start"])
    post = np.arange(len(events_start))
    for thread, own in each_group(rows["thread"][early]):
        low, high = np.searchsorted(events_thread, [thread, thread + 1])
        before = np.searchsorted(events_start[low:high], rows["arrival"][early[own]], "right") - 1
        post[rows["event"][early[own]]] = low + before.clip(min=0)
    links.post = post[links.post]
