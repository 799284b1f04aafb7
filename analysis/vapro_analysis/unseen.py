"""Finds waiting that is no call of the lane that it holds up.

A library may wait for a request where no collector can see it, and a rank may wait for its own
checkpoint thread while that waits for another rank's. Neither is the waiter's fault.
"""

from __future__ import annotations

import numpy as np

from .model.columns import Array, covered
from .model.job import COMMUNICATION, IO
from .timeline import Timeline
from .waiting import Waiting


def _overlap(timeline: Timeline, lane: Array, start: Array, end: Array) -> Array:
    """How much of each piece lies in any of its lane's windows."""
    start, end = timeline.on_axis(lane, start), timeline.on_axis(lane, np.maximum(end, start))
    low, high = (
        covered(start, end, timeline.on_axis(timeline.piece_lane, edge))
        for edge in (timeline.piece_start, timeline.piece_end)
    )
    return np.asarray(high - low)


def unseen_waiting(timeline: Timeline, waiting: Waiting) -> Array:
    """The most of each piece that may have been waiting for another rank."""
    events, links, lane = timeline.events, timeline.links, timeline.lane
    found = np.zeros(2 * len(events))
    open_ended = np.isin(waiting.arrivals.waiter, links.post[links.done < 0])
    if open_ended.any():
        post, instance = waiting.arrivals.waiter[open_ended], waiting.arrivals.instance[open_ended]
        overlap = _overlap(timeline, lane[post], events.start[post], waiting.last_arrival[instance])
        found += overlap * (timeline.category != COMMUNICATION)
    helpers = np.flatnonzero(~timeline.active[lane] & (waiting.ready > events.start))
    if len(helpers):
        main = np.zeros(len(timeline.job.ranks), np.int64)
        main[timeline.lane_rank[timeline.active]] = np.flatnonzero(timeline.active)
        served = main[timeline.lane_rank[lane[helpers]]]
        overlap = _overlap(timeline, served, events.start[helpers], waiting.ready[helpers])
        found = np.maximum(found, overlap * (timeline.category == IO))
    return found
