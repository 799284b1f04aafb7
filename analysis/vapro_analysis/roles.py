"""Which ranks should do the same work, and whether one that is always slower was given more."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from . import thresholds
from .model.columns import Array, group_argmax, group_quantile, group_sum, label
from .model.job import COMPUTE, Pattern
from .probes import Probes, explains
from .timeline import Timeline
from .waiting import Waiting


class Steady(IntEnum):
    """Why a rank is slower than its peers from start to end."""

    MACHINE = 0  # or it is not slower
    NORMAL_CORE = 1
    STAGE = 2


@dataclass
class Roles:
    # For each rank:
    number: Array
    stage: Array  # how many ranks its input passes through in a pipeline; else 0
    names: list[str]  # of the roles


def _first(timeline: Timeline, events: Array) -> Array:
    found = np.full(timeline.lanes, len(timeline.events))
    np.minimum.at(found, timeline.lane[events], events)
    return found


def _stages(timeline: Timeline, waiting: Waiting) -> Array:
    """A stage receives, computes and only then sends. Neighbours in a grid send first."""
    links, lane, ranks = timeline.links, timeline.lane, len(timeline.job.ranks)
    stage = np.zeros(ranks, np.int64)
    if not np.any(waiting.peer >= 0):
        return stage
    site = label(lane, timeline.events.site)
    looped = np.bincount(site)[site] >= thresholds.MIN_REPEATS
    sends = links.post[links.pattern == Pattern.SEND]
    receives = links.done[(links.pattern == Pattern.RECV) & (links.done >= 0)]
    sent = _first(timeline, sends[looped[sends]])
    fed = _first(timeline, receives[looped[receives] & (waiting.peer[receives] >= 0)])
    state = label(timeline.piece_lane, timeline.state)
    repeats = np.bincount(state) >= thresholds.MIN_REPEATS
    load = (group_sum(state, timeline.piece_length * (timeline.category == COMPUTE)) * repeats)[
        state
    ]
    heaviest = group_argmax(timeline.piece_lane, load, timeline.lanes)
    works = _first(timeline, np.flatnonzero(state == state[heaviest][timeline.piece_lane]) // 2)
    stages = np.flatnonzero(timeline.active & (fed < works) & (works <= sent))
    feeder = np.full(ranks, -1)
    feeder[timeline.lane_rank[stages]] = timeline.lane_rank[waiting.peer[fed[stages]]]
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


def explain_steady(
    timeline: Timeline, roles: Roles, probes: Probes, level: Array, equal_work: Array
) -> Array:
    """`level` is how much slower than its peers each rank computes, and `equal_work` whether the
    source says that their work is the same."""
    probe = np.full(len(level), np.nan)
    probe[timeline.lane_rank[timeline.active]] = probes.steady()[timeline.active]
    slow_core = explains(probe, level)
    reason = np.where(
        np.isfinite(probe) & ~slow_core & ~equal_work, Steady.NORMAL_CORE, Steady.MACHINE
    )
    stage, last = roles.stage, int(roles.stage.max())
    if last:
        usual = group_quantile(stage, level, 0.5, last + 1)
        uneven = np.abs(usual) > thresholds.STEADY_EFFECT[COMPUTE]
        # The ends of a pipeline have tasks of their own. One slow stage amid equal ones has not.
        own_work = (stage == 0) | (stage == last) | (uneven.sum() > 1) | (last < 3)
        like_its_stage = level - usual[stage] < thresholds.STEADY_EFFECT[COMPUTE]
        reason = np.where(own_work & like_its_stage & ~slow_core, Steady.STAGE, reason)
    return np.asarray(reason)
