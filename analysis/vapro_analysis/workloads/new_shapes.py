"""Finds stalls on inputs of a new shape, which have no baseline of their own.

The same phase on other inputs still bounds what they may take. A pass through a phase is taken
whole, since a library that compiles for the new shape also makes calls that are new.
"""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, group_sum, label, latest, occurrence, ratio
from ..model.job import COMPUTE, Kind
from ..model.timeline import of_events
from ..waiting.observation import Observation

# A new input also finds cold caches and fresh memory. Only this many times the bound is a stall.
STALL_FACTOR = 4
# Time may grow this fast with the size of an input, as that of attention does.
STEEPEST_POWER = 2


def _largest(group: Array, values: Array) -> Array:
    found = np.zeros(group.max(initial=0) + 1)
    np.maximum.at(found, group, values)
    return np.asarray(found[group])


def find_stalls(observation: Observation, expected: Array, is_new: Array) -> tuple[Array, Array]:
    """The pieces that stalled, and the most that each should have taken.

    `expected` and `is_new` are columns over pieces. New ones are not compared with a baseline.
    """
    timeline, events = observation.timeline, observation.timeline.events
    is_mark = events.kind == Kind.MARK
    marks = np.flatnonzero(is_mark)
    # Each piece's pass is the last mark before it.
    mark = np.repeat(np.append(-1, latest(is_mark)[:-1]), 2)
    counts = (mark >= timeline.thread_bounds[timeline.piece_thread]) & timeline.in_scope
    counts &= (timeline.category == COMPUTE) & (observation.own_time > 0)
    counts &= np.repeat(events.kind, 2) != Kind.HOLE
    of_events(counts)[:] = False
    piece = np.flatnonzero(counts)
    own, is_new = np.searchsorted(marks, mark[piece]), is_new[piece]
    new_s = group_sum(own, observation.own_time[piece] * is_new, len(marks))
    known_s = group_sum(own, expected[piece] * ~is_new, len(marks))

    code, work = label(events.site[marks], timeline.thread[marks]), events.work[marks]
    growth = ratio(work, _largest(code, work * (known_s > 0)), 1.0).clip(min=1)
    bound = _largest(code, known_s) * growth**STEEPEST_POWER
    is_first = (events.shape[marks] > 0) & (occurrence(label(code, events.shape[marks])) == 0)
    # The first time that code runs at all is warm-up.
    is_stall = is_first & (occurrence(code) > 0) & (bound > 0) & (new_s > STALL_FACTOR * bound)
    chosen = is_stall[own] & is_new
    share = ratio(bound, new_s)[own[chosen]]
    return piece[chosen], observation.own_time[piece[chosen]] * share
