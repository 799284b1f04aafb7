"""Places GPU collectives in time, for sources that know how long each took and only roughly when.

A collective ends at about the same moment on all its members, so the rank with the shortest
duration came last. That holds wherever in time the collective is put. The source's own times only
say how the time between collectives is divided.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, each_group, group_sum, label, occurrence
from vapro_analysis.model.job import Pattern

from .tables.links import pattern_of

# If this share of the collectives cannot have run when the source says, its times come in bursts.
MISPLACED_SHARE = 0.02


def meetings(operation: pd.Series[str], group: pd.Series[str], number: pd.Series[str]) -> Array:
    """Equal for the rows of one collective. Messages and rooted ones end on their own."""
    ends_together = {name: pattern_of(name) == Pattern.ALL for name in operation.unique()}
    is_shared = (operation.map(ends_together) & (number != "")).to_numpy(bool)
    keys = (pd.factorize(each)[0] for each in (operation, group, number))
    return label(*keys, np.where(is_shared, -1, np.arange(len(operation))))


@dataclass
class Schedule:
    """The collectives in the order in which they ran. Each rank runs one at a time."""

    members: list[Array]  # for each collective, its ranks
    lengths: list[Array]  # and how long it took on each
    ranks: int

    def earliest(self, floor: Array) -> Array:
        """Each collective's earliest end, if none ends before its `floor`."""
        ends, free = floor.copy(), np.full(self.ranks, -np.inf)
        for turn, (members, lengths) in enumerate(zip(self.members, self.lengths, strict=True)):
            free[members] = ends[turn] = max(floor[turn], (free[members] + lengths).max())
        return ends

    def latest(self, ceiling: Array) -> Array:
        """Each collective's latest end, if none ends after its `ceiling`."""
        ends, due = ceiling.copy(), np.full(self.ranks, np.inf)
        for turn in reversed(range(len(ends))):
            members = self.members[turn]
            ends[turn] = min(ceiling[turn], due[members].min())
            due[members] = ends[turn] - self.lengths[turn]
        return ends

    def _hops(self, is_known: Array, turns: range) -> Array:
        """How many collectives each one is from the last known one, going through `turns`."""
        hops, since = np.zeros(len(is_known)), np.zeros(self.ranks)
        for turn in turns:
            members = self.members[turn]
            since[members] = hops[turn] = 0 if is_known[turn] else since[members].max() + 1
        return hops

    def spread(self, ends: Array, is_known: Array) -> Array:
        """Keep the known ends, and share the free time between them out evenly."""
        early = self.earliest(np.where(is_known, ends, -np.inf))
        late = self.latest(np.where(is_known, ends, np.inf))
        before = self._hops(is_known, range(len(ends)))
        after = self._hops(is_known, range(len(ends))[::-1])
        is_free = np.isfinite(early) & np.isfinite(late) & ~is_known
        share = before[is_free] / (before + after)[is_free]
        spread = ends.copy()
        spread[is_free] = early[is_free] + share * (late - early)[is_free]
        return self.earliest(spread)


def _schedule(time: Array, duration: Array, rank: Array, meeting: Array) -> tuple[Schedule, Array]:
    """Also each row's turn in it. The collectives are ordered by their members' mean `time`."""
    mean = group_sum(meeting, time - time.min()) / np.bincount(meeting)
    turn = np.argsort(np.argsort(mean, kind="stable"))[meeting]
    rank = label(rank)
    # Where collectives ran side by side, their durations add up to more than the run.
    span = np.ptp(time) + duration.max()
    squeezed = duration * np.minimum(1, span / group_sum(rank, duration).clip(min=1e-9))[rank]
    rows = [own for _, own in each_group(turn)]
    return Schedule([rank[r] for r in rows], [squeezed[r] for r in rows], rank.max() + 1), turn


def _follows_pause(time: Array, rank: Array) -> Array:
    """Whether a row begins a burst: its rank's previous `time` is longer ago than is usual."""
    gap = pd.Series(time).groupby(rank).diff().abs()
    return np.asarray(gap.isna() | (gap >= gap.groupby(rank).transform("mean") / 2))


def _for_all_members(is_true: Array, turn: Array) -> Array:
    return np.asarray(group_sum(turn, ~is_true) == 0)


def ends_after(queued: Array, duration: Array, rank: Array, meeting: Array) -> Array:
    """Each row's end, from when its host queued it. A rank's rows are in order."""
    meeting = label(meeting, occurrence(label(meeting, rank)))
    schedule, turn = _schedule(queued, duration, rank, meeting)
    floor = pd.Series(queued + duration).groupby(turn).max().to_numpy()
    ends = schedule.earliest(floor)
    if np.mean(ends > floor) > MISPLACED_SHARE:
        # A host that is ahead queues a burst of collectives, and then waits for its GPU.
        ends = schedule.spread(ends, _for_all_members(_follows_pause(queued, rank), turn))
    return np.asarray(ends[turn])


def ends_before(noticed: Array, duration: Array, rank: Array, meeting: Array) -> Array:
    """Each row's end, from when it was noticed to be over, which was soon after."""
    schedule, turn = _schedule(noticed, duration, rank, meeting)
    return np.asarray(schedule.latest(pd.Series(noticed).groupby(turn).min().to_numpy())[turn])


def even_ends(noticed: Array, duration: Array, rank: Array, meeting: Array, free_s: float) -> Array:
    """Each row's end, if the first rank to reach each collective had computed for `free_s`."""
    schedule, turn = _schedule(noticed, duration, rank, meeting)
    schedule.lengths = [each + free_s for each in schedule.lengths]
    floor = np.array([each.max() for each in schedule.lengths])
    ends = schedule.earliest(floor)[turn]
    return np.asarray(ends + noticed.max() - ends.max())
