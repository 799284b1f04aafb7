"""Prices the work that a rank was given beyond its peers', where the source tells the work."""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, bucket, group_quantile, label, mix, occurrence, one_of_each
from ..model.job import COMPUTE
from ..model.timeline import Timeline, event_of
from .roles import Roles
from .splitting import WORK_STEP, Workloads


def find_surplus(timeline: Timeline, workloads: Workloads, roles: Roles, fair_time: Array) -> Array:
    """For each of the workloads' pieces, its time less that of its peers' at the same point.

    `fair_time` is what the piece's work takes on a typical rank, or 0 if that is unknown. The
    result has a sign, so that work which varies at random adds up to nothing.
    """
    surplus = np.zeros(len(fair_time))
    is_told = (workloads.work > 0) | (workloads.shape > 0) | roles.differ
    if not is_told.any():
        return surplus
    rows = np.flatnonzero(
        is_told & (fair_time > 0) & (timeline.category[workloads.piece] == COMPUTE)
    )
    if not len(rows):
        return surplus
    piece, time = workloads.piece[rows], fair_time[rows]
    rank = timeline.piece_rank[piece]
    amount = bucket(workloads.work[rows], WORK_STEP)
    assignment = mix(amount, workloads.shape[rows], roles.number[rank], roles.stage[rank])

    step = np.nan_to_num(timeline.events.step[event_of(piece)]).astype(np.int64)
    place = label(timeline.states.index[piece], step)
    moment = label(place, occurrence(label(place, timeline.piece_thread[piece])))
    differs = np.bincount(moment[one_of_each(label(moment, assignment))]) > 1
    if not differs.any():
        return surplus
    peers = np.bincount(moment)
    low = group_quantile(moment, time, 0.5, len(peers))
    high = -group_quantile(moment, -time, 0.5, len(peers))
    usual = np.where(peers[moment] == 2, (low + high)[moment] - time, (low + high)[moment] / 2)
    surplus[rows] = (time - usual) * differs[moment]
    return surplus
