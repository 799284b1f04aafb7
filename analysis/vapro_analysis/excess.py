"""Each piece's time beyond its baseline, divided by where it went.

The channels are searched apart. So a competitor for the core is one finding even while the
machine's own noise slows the same fragments.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .absence import Absence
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
    QUEUED = 3  # waiting for a core
    AWAY = 4  # off the core for another reason

    @property
    def category(self) -> int:
        return {Channel.TRANSFER: COMMUNICATION, Channel.STORAGE: IO}.get(self, COMPUTE)


@dataclass
class Excess:
    """Columns over all pieces, zero where a piece is not judged."""

    workloads: Workloads
    baseline: Array
    queued: Array
    away: Array
    rest: Array  # belongs to the channel of the piece's category
    owner: Array  # the lane whose absence `queued` and `away` are
    outliers: Array
    category: Array

    def of(self, channel: Channel, pieces: Array | slice = slice(None)) -> Array:
        if channel >= Channel.QUEUED:
            return (self.queued if channel == Channel.QUEUED else self.away)[pieces]
        return np.asarray(self.rest[pieces] * (self.category[pieces] == channel.category))

    def expected(self, channel: Channel, pieces: Array | slice = slice(None)) -> Array:
        """The baseline time that a channel's excess is measured against."""
        if channel >= Channel.QUEUED:
            return self.baseline[pieces]
        return np.asarray(self.baseline[pieces] * (self.category[pieces] == channel.category))

    def total(self, pieces: Array | slice = slice(None)) -> Array:
        return np.asarray(self.queued[pieces] + self.away[pieces] + self.rest[pieces])


def find_excess(timeline: Timeline, waiting: Waiting, absence: Absence) -> Excess:
    events, category = timeline.events, timeline.category
    begin = interleave(timeline.piece_start[0::2], waiting.ready)
    known = interleave(True, waiting.explained)
    time = (timeline.piece_end - begin) * known
    window = timeline.piece_lane, begin, timeline.piece_end
    queued = absence.between(absence.queued, *window) * (category != COMMUNICATION)
    away = absence.between(absence.away, *window) * (category == COMPUTE)
    owner = timeline.piece_lane.copy()
    stalled = 2 * waiting.stalls.waiter + 1
    queued[stalled], away[stalled] = waiting.stalls.queued, waiting.stalls.away
    away[category == IO] = 0
    owner[stalled] = waiting.stalls.lane

    own_time = np.maximum(time - queued - away * (category == COMMUNICATION), 0)
    workloads = find_workloads(timeline, waiting, own_time)
    piece = workloads.piece
    baseline, in_queue, in_away, rest = np.zeros((4, 2 * len(events)))
    outliers = np.zeros((len(CATEGORIES), len(timeline.job.ranks)), bool)
    if len(piece):
        computes = category[piece] == COMPUTE
        normal = find_baselines(
            timeline, waiting, workloads, own_time, away * (category == COMPUTE)
        )
        outliers = normal.outliers
        baseline[piece] = normal.time * known[piece]
        over = time[piece] - baseline[piece]
        # A piece that waited for a core and still ended on time lost nothing.
        in_queue[piece] = np.clip(over, 0, queued[piece])
        over -= in_queue[piece]
        in_away[piece] = np.where(
            computes, away[piece] - normal.away, np.clip(over, 0, away[piece])
        )
        rest[piece] = over - in_away[piece]
        in_away[piece[normal.first]] = rest[piece[normal.first]] = 0
    return Excess(workloads, baseline, in_queue, in_away, rest, owner, outliers, category)
