"""Finds waiting that is no call of the thread that it holds up.

A library may wait for a request where no collector can see it, and a rank may wait for its own
checkpoint thread while that waits for another rank's. Neither is the waiter's fault.
"""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, covered
from ..model.job import COMMUNICATION, IO
from ..model.timeline import Timeline
from .calls import Waiting


def _overlap(timeline: Timeline, thread: Array, start: Array, end: Array) -> Array:
    """How much of each piece lies in any of its thread's windows."""
    start, end = timeline.on_axis(thread, start), timeline.on_axis(thread, np.maximum(end, start))
    low, high = (
        covered(start, end, timeline.on_axis(timeline.piece_thread, edge))
        for edge in (timeline.piece_start, timeline.piece_end)
    )
    return np.asarray(high - low)


def unseen_waiting(timeline: Timeline, waiting: Waiting) -> Array | None:
    """The most of each piece that may have been waiting for another rank. None if nothing was."""
    events, links, thread = timeline.events, timeline.links, timeline.thread
    if timeline.active.all() and links.done.min(initial=0) >= 0:
        return None
    found = np.zeros(len(timeline.piece_end))
    open_ended = np.isin(waiting.arrivals.waiter, links.post[links.done < 0])
    if open_ended.any():
        post, instance = waiting.arrivals.waiter[open_ended], waiting.arrivals.instance[open_ended]
        overlap = _overlap(
            timeline, thread[post], events.start[post], waiting.last_arrival[instance]
        )
        found += overlap * (timeline.category != COMMUNICATION)
    helpers = np.flatnonzero(~timeline.active[thread] & (waiting.ready > events.start))
    if len(helpers):
        main = np.zeros(len(timeline.job.ranks), np.int64)
        main[timeline.thread_rank[timeline.active]] = np.flatnonzero(timeline.active)
        served = main[timeline.thread_rank[thread[helpers]]]
        overlap = _overlap(timeline, served, events.start[helpers], waiting.ready[helpers])
        found = np.maximum(found, overlap * (timeline.category == IO))
    return found
