"""Each piece's time beyond its baseline, divided by where it went.

The channels are searched apart. So a competitor for the core is one finding even while the
machine's own noise slows the same fragments.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .absence import BLOCKED, QUEUED, STOLEN, Absence
from .baselines import find_baselines
from .columns import Array
from .job import CATEGORIES, COMMUNICATION, COMPUTE, IO
from .timeline import Timeline, interleave
from .waiting import Waiting
from .workloads import Workloads, find_workloads


class Channel(IntEnum):
    RUNNING = 0  # computing; all of compute where the source has no CPU times
    TRANSFER = 1
    STORAGE = 2
    QUEUED = 3  # this and the rest are the reasons for absence, in their order
    STOLEN = 4
    BLOCKED = 5

    @property
    def category(self) -> int:
        return {Channel.TRANSFER: COMMUNICATION, Channel.STORAGE: IO}.get(self, COMPUTE)


@dataclass
class Excess:
    """Columns over all pieces, zero where a piece is not judged."""

    workloads: Workloads
    baseline: Array
    absent: Array  # by reason
    rest: Array  # belongs to the channel of the piece's category
    exposed: Array  # transfer that normally overlaps another, and is no fault of its own
    owner: Array  # the lane whose absence it is
    outliers: Array
    category: Array

    def of(self, channel: Channel, pieces: Array | slice = slice(None)) -> Array:
        if channel >= Channel.QUEUED:
            return self.absent[pieces, channel - Channel.QUEUED].astype(float)
        return np.asarray(self.rest[pieces] * (self.category[pieces] == channel.category))

    def expected(self, channel: Channel, pieces: Array | slice = slice(None)) -> Array:
        """The baseline time that a channel's excess is measured against."""
        if channel >= Channel.QUEUED:
            return self.baseline[pieces]
        return np.asarray(self.baseline[pieces] * (self.category[pieces] == channel.category))

    def total(self, pieces: Array | slice = slice(None)) -> Array:
        return np.asarray(self.absent[pieces].sum(axis=1) + self.rest[pieces])


def find_excess(timeline: Timeline, waiting: Waiting, absence: Absence) -> Excess:
    events, category = timeline.events, timeline.category
    begin = interleave(timeline.piece_start[0::2], waiting.ready)
    known = interleave(True, waiting.explained)
    time = (timeline.piece_end - begin) * known
    absent = absence.between(timeline.piece_lane, begin, timeline.piece_end)
    absent[category == COMMUNICATION] = 0
    owner = timeline.piece_lane.copy()
    stalled = 2 * waiting.stalls.waiter + 1
    absent[stalled], owner[stalled] = waiting.stalls.absent, waiting.stalls.lane
    # Sleeping is what a file call does, and may be what a fragment normally does.
    asleep = absent[:, BLOCKED] * (category == COMPUTE)
    absent[category != COMMUNICATION, BLOCKED] = 0

    own_time = np.maximum(time - absent.sum(axis=1), 0)
    workloads = find_workloads(timeline, waiting, own_time)
    piece = workloads.piece
    baseline, rest, exposed = np.zeros((3, 2 * len(events)))
    lost = np.zeros_like(absent)
    outliers = np.zeros((len(CATEGORIES), len(timeline.job.ranks)), bool)
    if len(piece):
        normal = find_baselines(timeline, waiting, workloads, own_time, asleep)
        outliers = normal.outliers
        baseline[piece] = normal.time * known[piece]
        over = time[piece] - baseline[piece]
        # A piece that was off its core and still ended on time lost nothing.
        for reason in (QUEUED, STOLEN, BLOCKED):
            lost[piece, reason] = taken = np.clip(over, 0, absent[piece, reason])
            over -= taken
        exposed[piece] = np.clip(over, 0, normal.exposed - normal.time)
        over -= exposed[piece]
        overslept = (asleep[piece] - normal.asleep) * ~normal.first
        lost[piece, BLOCKED] += overslept
        rest[piece] = (over - overslept) * ~normal.first
    return Excess(workloads, baseline, lost, rest, exposed, owner, outliers, category)
