"""Prices the work that a rank was given beyond its peers', where the source tells the work."""

from __future__ import annotations

import numpy as np

from .model.columns import Array, group_quantile, group_sum, label, occurrence
from .timeline import Timeline
from .workloads import Workloads


def find_surplus(timeline: Timeline, workloads: Workloads, fair_time: Array) -> Array:
    """For each judged piece, its time less that of its peers' at the same point of the program.

    `fair_time` is what the piece's work takes on a typical rank. The result has a sign, so that
    work which varies at random adds up to nothing.
    """
    surplus = np.zeros(len(fair_time))
    rows = np.flatnonzero(workloads.assignment)
    if not len(rows):
        return surplus
    piece, time = workloads.piece[rows], fair_time[rows]
    step = np.nan_to_num(timeline.events.step[piece // 2]).astype(np.int64)
    place = label(timeline.state[piece], step)
    moment = label(place, occurrence(label(place, timeline.piece_lane[piece])))
    peers, size = np.bincount(moment), int(moment.max()) + 1
    low, high = group_quantile(moment, time, 0.5, size), -group_quantile(moment, -time, 0.5, size)
    usual = np.where(peers[moment] == 2, (low + high)[moment] - time, (low + high)[moment] / 2)
    kind = label(moment, workloads.assignment[rows])
    differs = group_sum(moment, 1 / np.bincount(kind)[kind]) > 1.5
    surplus[rows] = (time - usual) * differs[moment]
    return surplus
