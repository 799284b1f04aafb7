"""Which ranks should do the same work, and which are stages of a pipeline."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, group_argmax, group_quantile, group_sum, label
from ..model.job import COMPUTE, Pattern
from ..model.timeline import Timeline, event_of
from ..settings import MIN_REPEATS
from ..waiting.calls import Waiting


@dataclass
class Roles:
    # For each rank:
    number: Array
    stage: Array  # how many ranks its input passes through in a pipeline; else 0
    names: list[str]  # of the roles

    @property
    def differ(self) -> bool:
        return bool(self.number.any() or self.stage.any())


def _first(timeline: Timeline, events: Array) -> Array:
    found = np.full(timeline.threads, len(timeline.events))
    np.minimum.at(found, timeline.thread[events], events)
    return found


def _stages(timeline: Timeline, waiting: Waiting) -> Array:
    """A stage receives, computes and only then sends. Neighbours in a grid send first."""
    links, thread, ranks = timeline.links, timeline.thread, len(timeline.job.ranks)
    stage = np.zeros(ranks, np.int64)
    if not np.any(waiting.peer >= 0):
        return stage
    site = label(thread, timeline.events.site)
    looped = np.bincount(site)[site] >= MIN_REPEATS
    sends = links.post[links.pattern == Pattern.SEND]
    receives = links.done[(links.pattern == Pattern.RECV) & (links.done >= 0)]
    sent = _first(timeline, sends[looped[sends]])
    fed = _first(timeline, receives[looped[receives] & (waiting.peer[receives] >= 0)])
    state = label(timeline.piece_thread, timeline.states.index)
    repeats = np.bincount(state) >= MIN_REPEATS
    computing = timeline.piece_length * (timeline.category == COMPUTE)
    load = (group_sum(state, computing) * repeats)[state]
    heaviest = group_argmax(timeline.piece_thread, load, timeline.threads)
    heavy_pieces = np.flatnonzero(state == state[heaviest][timeline.piece_thread])
    works = _first(timeline, event_of(heavy_pieces))
    stages = np.flatnonzero(timeline.active & (fed < works) & (works <= sent))
    feeder = np.full(ranks, -1)
    feeder[timeline.thread_rank[stages]] = timeline.thread_rank[waiting.peer[fed[stages]]]
    for _ in range(ranks):
        before, stage = stage, np.where(feeder >= 0, stage[feeder] + 1, 0)
        if np.array_equal(before, stage):
            return stage
    return 0 * stage  # a ring has no first stage


def find_roles(timeline: Timeline, waiting: Waiting) -> Roles:
    given, stage = [rank.role for rank in timeline.job.ranks], _stages(timeline, waiting)
    if any(given):
        return Roles(label(np.array(given, object)), 0 * stage, list(dict.fromkeys(given)))
    copies = np.bincount(stage)
    if len(copies) > 1 and copies.min() == copies.max() > 1:
        return Roles(stage, 0 * stage, [f"pipeline stage {each}" for each in range(len(copies))])
    return Roles(0 * stage, stage, [""])


def has_own_task(roles: Roles, level: Array, effect: float) -> Array:
    """The ranks that are slower because their pipeline stage has more to do.

    `level` is how much longer than its peers each rank computes. Below `effect` it is nothing.
    """
    stage, last = roles.stage, int(roles.stage.max())
    if not last:
        return np.zeros(len(level), bool)
    usual = group_quantile(stage, level, 0.5, last + 1)
    uneven = np.abs(usual) > 2 * effect
    # The ends of a pipeline have tasks of their own. One slow stage amid equal ones has not.
    may_differ = (stage == 0) | (stage == last) | (uneven.sum() > 1) | (last < 3)
    return np.asarray(may_differ & (level - usual[stage] < effect))
