"""Each piece's time beyond its baseline, divided by where it went.

The channels are searched apart. So a competitor for the core is one finding even while the
machine's own noise slows the same fragments.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np

from . import thresholds
from .absence import BLOCKED, PAUSED, QUEUED, STOLEN, Absence
from .baselines import Baselines, find_baselines
from .imbalance import find_surplus
from .model.columns import Array, group_sum, ratio
from .model.job import CATEGORIES, COMMUNICATION, COMPUTE, IO, Kind
from .paging import paging_time
from .probes import Probes
from .reference import Reference
from .roles import Roles, explain_steady, find_roles
from .timeline import Timeline, interleave
from .unseen import unseen_waiting
from .waiting import Waiting
from .workloads import Workloads, find_workloads


class Channel(IntEnum):
    RUNNING = 0  # computing; all of compute where the source has no CPU times
    TRANSFER = 1
    STORAGE = 2
    LOADING = 3
    SURPLUS = 4  # the baseline of work that the rank's peers were not given
    PAGING = 5
    QUEUED = 6  # this and the rest are the reasons for absence, in their order
    STOLEN = 7
    BLOCKED = 8
    PAUSED = 9

    @property
    def category(self) -> int:
        if self == Channel.TRANSFER:
            return COMMUNICATION
        return IO if self in (Channel.STORAGE, Channel.LOADING) else COMPUTE

    @property
    def is_absence(self) -> bool:
        return self >= Channel.QUEUED


@dataclass
class Excess:
    """Columns over all pieces, zero where a piece is not judged."""

    workloads: Workloads
    baseline: Array
    on_core: Array  # the baseline, and for what has none, its time without waiting for a core
    absent: Array  # by reason
    rest: Array  # belongs to the piece's own channel
    surplus: Array
    paging: Array
    exposed: Array  # transfer that normally overlaps another, and is no fault of its own
    unseen: Array  # waiting for another rank, outside any call
    owner: Array  # the lane whose absence it is
    roles: Roles
    steady: Array  # for each rank, why it is always slower than its peers
    outliers: Array  # category by rank: whether it is
    category: Array
    channel: Array
    normal: Baselines | None  # None if nothing is judged

    def of(self, channel: Channel, pieces: Array | slice = slice(None)) -> Array:
        if channel.is_absence:
            return self.absent[pieces, channel - Channel.QUEUED].astype(float)
        if channel == Channel.SURPLUS:
            return self.surplus[pieces]
        if channel == Channel.PAGING:
            return self.paging[pieces]
        return np.asarray(self.rest[pieces] * (self.channel[pieces] == channel))

    def expected(self, channel: Channel, pieces: Array | slice = slice(None)) -> Array:
        """The baseline time that a channel's excess is measured against."""
        if channel.is_absence:
            return (self.on_core if channel == Channel.QUEUED else self.baseline)[pieces]
        if channel == Channel.PAGING:
            return self.expected(Channel.RUNNING, pieces)
        if channel == Channel.SURPLUS:
            return (self.expected(Channel.RUNNING, pieces) - self.surplus[pieces]).clip(min=0)
        return np.asarray(self.baseline[pieces] * (self.channel[pieces] == channel))

    def total(self, pieces: Array | slice = slice(None)) -> Array:
        """The time beyond the baseline of the piece's own work."""
        return np.asarray(self.absent[pieces].sum(axis=1) + self.rest[pieces] + self.paging[pieces])

    def of_compute(self, pieces: Array, lane: Array) -> float:
        """What the pieces' own lanes lost as compute: not to a partner, a transfer or a file."""
        absent = self.absent[pieces].sum(axis=1) @ (self.owner[pieces] == lane[pieces])
        return float(absent + (self.of(Channel.RUNNING, pieces) + self.paging[pieces]).sum())


def _without_baseline(timeline: Timeline, baseline: Array, time: Array) -> Array:
    lane, seen = timeline.piece_lane, interleave(True, timeline.events.kind != Kind.HOLE)
    seen &= timeline.in_scope & timeline.active[lane] & ~timeline.on_device[lane]
    bare = seen & (baseline == 0) & (time > 0)
    share = ratio(group_sum(lane, time * bare), group_sum(lane, timeline.piece_length * seen))
    return np.flatnonzero(bare & (share > thresholds.UNJUDGED_SHARE)[lane])


def find_excess(
    timeline: Timeline,
    waiting: Waiting,
    absence: Absence,
    probes: Probes,
    reference: Reference | None,
) -> Excess:
    events, category = timeline.events, timeline.category
    begin = interleave(timeline.piece_start[0::2], waiting.ready)
    known = interleave(not timeline.job.gaps_are_waits, waiting.explained)
    time = (timeline.piece_end - begin) * known
    # A host that is ahead of its GPU can be absent at no cost.
    launched = timeline.piece_end - np.repeat(events.lag, 2)
    absent = absence.between(timeline.piece_lane, begin, np.maximum(launched, begin))
    absent[category == COMMUNICATION] = 0
    owner = timeline.piece_lane.copy()
    stalled = 2 * waiting.stalls.waiter + 1
    absent[stalled], owner[stalled] = waiting.stalls.absent, waiting.stalls.lane
    # Sleeping is what a file call does, and may be what a fragment normally does.
    asleep = absent[:, BLOCKED] * (category == COMPUTE)
    absent[category != COMMUNICATION, BLOCKED] = 0

    own_time = np.maximum(time - absent.sum(axis=1), 0)
    roles = find_roles(timeline, waiting)
    workloads = find_workloads(timeline, waiting, absence, roles, own_time)
    piece = workloads.piece
    baseline, rest, surplus, paging, exposed, unseen = np.zeros((6, 2 * len(events)))
    lost = np.zeros_like(absent)
    steady = np.zeros(len(timeline.job.ranks), np.int64)
    outliers = np.zeros((len(CATEGORIES), len(steady)), bool)
    normal = None
    if len(piece):
        explain = partial(explain_steady, timeline, roles, probes)
        paged = paging_time(absence) * (
            (category == COMPUTE) & ~timeline.on_device[timeline.piece_lane]
        )
        normal = find_baselines(timeline, waiting, workloads, (own_time, asleep, paged), explain)
        if reference:
            normal = reference.applied(timeline, workloads, normal)
        steady, outliers = normal.steady, normal.outliers
        baseline[piece] = normal.time * known[piece]
        over = time[piece] - baseline[piece]
        unseen[piece] = np.clip(over, 0, unseen_waiting(timeline, waiting)[piece])
        over -= unseen[piece]
        asleep = np.maximum(asleep - unseen, 0)
        # A piece that was off its core and still ended on time lost nothing.
        for reason in (PAUSED, QUEUED, STOLEN, BLOCKED):
            lost[piece, reason] = taken = np.clip(over, 0, absent[piece, reason])
            over -= taken
        exposed[piece] = np.clip(over, 0, normal.exposed - normal.time)
        over -= exposed[piece]
        overslept = (asleep[piece] - normal.asleep) * ~normal.first
        lost[piece, BLOCKED] += overslept
        paging[piece] = (paged[piece] - normal.paging) * ~normal.first
        rest[piece] = (over - overslept) * ~normal.first - paging[piece]
        surplus[piece] = find_surplus(timeline, workloads, normal.pooled) + normal.extra
    # Waiting for a core is measured, so it needs no baseline where much of a lane has none.
    bare = _without_baseline(timeline, baseline, time) if absence.tracks else piece[:0]
    on_core = baseline.copy() if len(bare) else baseline
    on_core[bare], lost[bare, QUEUED] = own_time[bare], absent[bare, QUEUED]
    # The first three channels are numbered as the categories are.
    channel = np.where(interleave(False, events.kind == Kind.INPUT), Channel.LOADING, category)
    columns = baseline, on_core, lost, rest, surplus, paging, exposed, unseen, owner
    return Excess(
        workloads, *columns, roles, steady, outliers, category, channel.astype(np.int8), normal
    )
