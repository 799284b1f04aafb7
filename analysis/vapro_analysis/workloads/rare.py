"""Finds stalls in code that runs too seldom for a baseline, such as a job's three checkpoints.

So few repeats cannot show a mild slowdown, or tell slow computation from more work. They do show
one repeat that slept, or waited for a file, many times as long as the others took.
"""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, group_quantile, label, occurrence, ratio
from ..model.job import Kind
from ..model.timeline import event_of, is_event
from ..waiting.observation import Observation
from .baselines import MIN_OWN_REPEATS

STALL_FACTOR = 10


def find_rare_stalls(observation: Observation, piece: Array, pair: Array) -> tuple[Array, Array]:
    """All repeats of the workloads that had a stall, and what each of them usually takes.

    `piece` lists the pieces without a baseline, and `pair` numbers their workload on their rank.
    """
    if not len(piece):
        return piece, np.zeros(0)
    events, event = observation.timeline.events, event_of(piece)
    pair, time = label(pair), observation.own_time[piece]
    count = np.bincount(pair)

    def median(values: Array) -> Array:
        return np.asarray(group_quantile(pair, values, 0.5, len(count))[pair])

    is_file_call = (is_event(piece) > 0) & (events.kind[event] == Kind.FILE)
    size = np.nan_to_num(events.work[event]) * is_file_call
    usual = median(time) * ratio(size, median(size), 1.0).clip(min=1)
    idle = np.where(is_file_call, time, observation.asleep[piece])
    # The first time that code runs is warm-up.
    is_tested = (count[pair] >= MIN_OWN_REPEATS) & (usual > 0) & (occurrence(pair) > 0)
    is_stall = is_tested & (idle > STALL_FACTOR * usual)
    chosen = np.isin(pair, pair[is_stall]) & ((time <= STALL_FACTOR * usual) | is_stall)
    return piece[chosen], usual[chosen]
