"""The measurements behind a finding in one window: its fragment's repeats, and who waited."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..ledger.pieces import Pieces
from ..model.channels import Channel
from ..model.columns import Array, group_argmax, group_sum
from ..model.result import Awaited, Repeats
from ..waiting.observation import Observation

MAX_AWAITED = 6
MAX_REPEATS = 20_000


def awaited_threads(observation: Observation) -> Array:
    """For each event, the thread that it waited for last, or -1."""
    timeline, waiting = observation.timeline, observation.waiting
    start, arrivals, needs = timeline.events.start, waiting.arrivals, waiting.dependencies
    last = group_argmax(arrivals.instance, start[arrivals.waiter], len(waiting.last_arrival))
    waiter = np.append(needs.waiter, waiting.meetings.waiter)
    partner = np.append(needs.partner, arrivals.waiter[last[waiting.meetings.instance]])
    newest = group_argmax(waiter, start[partner], len(start))
    return np.asarray(np.append(timeline.thread[partner], -1)[newest])


def who_waited(
    observation: Observation, threads: Array, culprits: Array, during: Array
) -> list[Awaited]:
    """`threads` is from `awaited_threads`, and `during` marks the events that count."""
    timeline = observation.timeline
    numbers = np.array([rank.number for rank in timeline.job.ranks])
    waited = (observation.waiting.ready - timeline.events.start) * timeline.weight
    rows = np.flatnonzero(during & (waited > 0) & (threads >= 0))
    waiter, awaited = (
        timeline.thread_rank[timeline.thread[rows]],
        timeline.thread_rank[threads[rows]],
    )
    totals, found = group_sum(awaited, waited[rows]), []
    # Another fault at the same time must not crowd this one's culprits out.
    is_culprit = np.isin(np.arange(len(totals)), culprits) & (totals > 0)
    for rank in np.lexsort((-totals, ~is_culprit))[: min(is_culprit.sum() + 2, MAX_AWAITED)]:
        if is_culprit[rank] or totals[rank] > totals.max() / 50:
            each = group_sum(waiter[awaited == rank], waited[rows][awaited == rank])
            waiters = np.flatnonzero(each >= each.max() / 10)
            found.append(
                Awaited(int(numbers[rank]), numbers[waiters].tolist(), float(each[waiters].mean()))
            )
    return found


def repeats_of(
    pieces: Pieces, weight: Array, culprits: Array, affected: Array, by_state: bool
) -> Repeats | None:
    """Of the workload with the most `weight`. `weight` and `affected` are columns over pieces.

    `by_state` puts workloads with different work side by side, to show an imbalance.
    """
    timeline, workloads = pieces.observation.timeline, pieces.workloads
    is_judged = pieces.is_judged[workloads.piece]
    piece = workloads.piece[is_judged]
    group = timeline.states.index[piece] if by_state else workloads.groups.index[is_judged]
    if not weight[piece].any():
        return None
    piece = piece[group == np.argmax(group_sum(group, weight[piece]))]
    if len(piece) > MAX_REPEATS:  # an even sample, and those with the most weight
        heaviest = np.argpartition(-weight[piece], MAX_REPEATS // 20)[: MAX_REPEATS // 20]
        piece = piece[np.union1d(np.linspace(0, len(piece) - 1, MAX_REPEATS).astype(int), heaviest)]
    rank = timeline.piece_rank[piece]
    baseline = pieces.baseline()[piece]
    duration = baseline + pieces.beyond_baseline()[piece]
    if by_state:
        baseline = pieces.expected[piece]
    if Channel.INPUT in pieces.excess and not baseline.any():  # its ideal is zero
        baseline = np.full(len(piece), np.quantile(duration, 0.15))
    table = {
        "time": timeline.piece_start[piece],
        "rank": np.array([each.number for each in timeline.job.ranks])[rank],
        "duration": duration,
        "baseline": baseline,
        "culprit": np.isin(rank, culprits),
        "affected": affected[piece],
    }
    return Repeats(timeline.name_of(int(piece[0])), pd.DataFrame(table).sort_values("time"))
