"""Finds ranks that take tasks from a common queue.

When one of them is slow the others do its tasks, which a replay of fixed dependencies cannot show.
"""

from __future__ import annotations

import numpy as np

from . import thresholds
from .model.columns import Array, group_sum
from .model.job import Pattern
from .timeline import Timeline
from .waiting import Waiting


def find_pool(timeline: Timeline, waiting: Waiting) -> Array:
    """The lanes that get their messages from one manager, and not in turn."""
    links, lanes = timeline.links, timeline.lanes
    done = links.done[(links.pattern == Pattern.RECV) & (links.done >= 0)]
    done = done[waiting.peer[done] >= 0]
    if not len(done):
        return np.zeros(lanes, bool)
    manager = np.bincount(waiting.peer[done]).argmax()
    received = np.bincount(timeline.lane[done], minlength=lanes)
    tasks = done[waiting.peer[done] == manager]
    fed = group_sum(timeline.lane[tasks], np.ones(len(tasks)), lanes)
    pool = (fed >= thresholds.MIN_REPEATS) & (fed == received)
    # Ranks that work in step get equally many, and meet in collectives all the time.
    meetings = np.bincount(timeline.lane[waiting.meetings.waiter], minlength=lanes)
    if pool.sum() < 2 or np.ptp(fed[pool]) == 0 or np.any(meetings[pool] > fed[pool] / 4):
        return np.zeros(lanes, bool)
    return np.asarray(pool)
