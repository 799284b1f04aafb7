"""Finds ranks that take tasks from a common queue.

When one of them is slow the others do its tasks, which a replay of fixed dependencies cannot show.
"""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, group_sum
from ..model.job import Pattern
from ..model.timeline import Timeline
from ..settings import MIN_REPEATS
from ..waiting.calls import Waiting


def find_pool(timeline: Timeline, waiting: Waiting) -> Array:
    """The threads that get their messages from one manager, and not in turn."""
    links, threads = timeline.links, timeline.threads
    done = links.done[(links.pattern == Pattern.RECV) & (links.done >= 0)]
    done = done[waiting.peer[done] >= 0]
    if not len(done):
        return np.zeros(threads, bool)
    manager = np.bincount(waiting.peer[done]).argmax()
    received = np.bincount(timeline.thread[done], minlength=threads)
    tasks = done[waiting.peer[done] == manager]
    fed = group_sum(timeline.thread[tasks], np.ones(len(tasks)), threads)
    pool = (fed >= MIN_REPEATS) & (fed == received)
    # Ranks that work in step get equally many, and meet in collectives all the time.
    meetings = np.bincount(timeline.thread[waiting.meetings.waiter], minlength=threads)
    if pool.sum() < 2 or np.ptp(fed[pool]) == 0 or np.any(meetings[pool] > fed[pool] / 4):
        return np.zeros(threads, bool)
    return np.asarray(pool)
