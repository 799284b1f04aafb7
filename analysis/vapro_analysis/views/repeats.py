"""The measurements behind a finding in one window: its fragment's repeats, and who waited."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..ledger.pieces import Pieces
from ..model.channels import Channel
from ..model.columns import Array, group_argmax, group_sum
from ..model.result import Awaited, Repeats
from ..waiting.observation import Observation
from .spike_runs import SpikeRuns

MAX_AWAITED = 6
MAX_REPEATS = 20_000


@dataclass
class SingleRepeats(Repeats):
    """Repeats that were timed one by one. Summaries give only the means of many."""

    extra_s: float = 0.0  # the fault's seconds in them
    left_out_s: float = 0.0  # other faults' seconds, which the table does not hold
    spikes: SpikeRuns | None = None  # all of the window's, of which a finding lists the longest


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
    observation: Observation, threads: Array, lost: Array, during: Array
) -> list[Awaited]:
    """The culprits that were waited for longest.

    `threads` is from `awaited_threads`, and `during` marks the events that count.
    `lost` has the seconds that each rank lost to the fault.
    """
    timeline = observation.timeline
    numbers = np.array([rank.number for rank in timeline.job.ranks])
    waited = (observation.waiting.ready - timeline.events.start) * timeline.weight
    rows = np.flatnonzero(during & (waited > 0) & (threads >= 0))
    waiter = timeline.thread_rank[timeline.thread[rows]]
    awaited = timeline.thread_rank[threads[rows]]
    totals, found = group_sum(awaited, waited[rows], len(lost)) * (lost > 0), []
    for rank in np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals), MAX_AWAITED)]:
        each = group_sum(waiter[awaited == rank], waited[rows][awaited == rank])
        waiters = np.flatnonzero(each >= each.max() / 10)
        # Waiting beyond what the culprit lost is normal, or another fault's.
        seconds = float(each[waiters].clip(max=lost[rank]).mean())
        found.append(Awaited(int(numbers[rank]), numbers[waiters].tolist(), seconds))
    return sorted(found, key=lambda each: -each.seconds)


def repeats_of(
    pieces: Pieces,
    weight: Array,
    culprits: Array,
    affected: Array,
    *,
    by_state: bool = False,
    of_others: Array | None = None,
) -> SingleRepeats | None:
    """Of the workload with the most `weight`. `weight` and `affected` are columns over pieces.

    `by_state` puts workloads with different work side by side, to show an imbalance.
    `of_others` is the time that each piece lost to other faults, and is left out.
    """
    timeline, workloads = pieces.observation.timeline, pieces.workloads
    is_judged = pieces.is_judged[workloads.piece]
    piece = workloads.piece[is_judged]
    state = timeline.states.index[piece]
    if not weight[piece].any():
        return None
    group = state if by_state else workloads.groups.index[is_judged]
    # A finding's site is its heaviest state, so the figure shows a workload of that state.
    is_at_site = state == np.argmax(group_sum(state, weight[piece]))
    piece = piece[group == np.argmax(group_sum(group, weight[piece] * is_at_site))]
    extra_s = float(weight[piece].sum())
    if len(piece) > MAX_REPEATS:  # an even sample, and those with the most weight
        heaviest = np.argpartition(-weight[piece], MAX_REPEATS // 20)[: MAX_REPEATS // 20]
        piece = piece[np.union1d(np.linspace(0, len(piece) - 1, MAX_REPEATS).astype(int), heaviest)]
    rank = timeline.piece_rank[piece]
    baseline = pieces.baseline()[piece]
    beyond = pieces.beyond_baseline()[piece]
    left_out = np.clip(0 if of_others is None else of_others[piece], 0, beyond.clip(min=0))
    duration = np.maximum(baseline + beyond - left_out, 0)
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
    return SingleRepeats(
        timeline.name_of(int(piece[0])),
        pd.DataFrame(table).sort_values("time"),
        extra_s=extra_s,
        left_out_s=float(left_out.sum()),
    )
