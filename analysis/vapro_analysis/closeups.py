"""The measurements behind one finding: its fragments, where their time went, and who waited."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .excess import Channel
from .findings import Finding, site_name
from .model.columns import Array, group_argmax, group_sum
from .model.job import CATEGORIES
from .study import Study

PARTS = {
    Channel.RUNNING: "computing",
    Channel.TRANSFER: "transfers",
    Channel.STORAGE: "file calls",
    Channel.LOADING: "waiting for data",
    Channel.SURPLUS: "more work",
    Channel.PAGING: "page faults",
    Channel.QUEUED: "waiting for a CPU",
    Channel.STOLEN: "CPU stolen",
    Channel.BLOCKED: "asleep",
    Channel.PAUSED: "garbage collection",
}
MAX_AWAITED = 6


@dataclass
class Awaited:
    rank: int
    waiters: list[int]
    seconds: float  # for the mean waiter


@dataclass
class CloseUp:
    site: str
    # Every repeat of the costliest fragment: time, rank, duration, baseline, culprit, affected.
    repeats: pd.DataFrame
    breakdown: dict[str, float]  # seconds of excess on a mean culprit
    awaited: list[Awaited]


def awaited_lanes(study: Study) -> Array:
    """For each event, the lane that it waited for last, or -1."""
    timeline, waiting = study.timeline, study.waiting
    start, arrivals, needs = timeline.events.start, waiting.arrivals, waiting.dependencies
    last = group_argmax(arrivals.instance, start[arrivals.waiter], len(waiting.last_arrival))
    waiter = np.append(needs.waiter, waiting.meetings.waiter)
    partner = np.append(needs.partner, arrivals.waiter[last[waiting.meetings.instance]])
    newest = group_argmax(waiter, start[partner], len(start))
    return np.asarray(np.append(timeline.lane[partner], -1)[newest])


def _awaited(study: Study, finding: Finding, lanes: Array) -> list[Awaited]:
    timeline, events = study.timeline, study.timeline.events
    waited = (study.waiting.ready - events.start) * timeline.weight
    inside = (events.end > finding.start_s) & (events.start < finding.end_s)
    rows = np.flatnonzero(inside & (waited > 0) & (lanes >= 0))
    waiter, awaited = timeline.lane_rank[timeline.lane[rows]], timeline.lane_rank[lanes[rows]]
    totals, found = group_sum(awaited, waited[rows]), []
    # Another fault at the same time must not crowd this one's culprits out.
    is_culprit = np.isin(study.numbers[: len(totals)], finding.ranks) & (totals > 0)
    for rank in np.lexsort((-totals, ~is_culprit))[: min(is_culprit.sum() + 2, MAX_AWAITED)]:
        if is_culprit[rank] or totals[rank] > totals.max() / 50:
            each = group_sum(waiter[awaited == rank], waited[rows][awaited == rank])
            waiters = np.flatnonzero(each >= each.max() / 10)
            names = study.numbers[waiters].tolist()
            found.append(Awaited(int(study.numbers[rank]), names, float(each[waiters].mean())))
    return found


def close_ups(study: Study, findings: list[Finding]) -> list[CloseUp | None]:
    """None for a finding that rests on no fragment."""
    timeline, excess, lanes = study.timeline, study.excess, awaited_lanes(study)
    piece = excess.workloads.piece
    rank, time = study.numbers[study.timeline.rank_at(piece)], timeline.piece_start[piece]
    over, state = excess.total(piece), timeline.state[piece]

    def close_up(finding: Finding) -> CloseUp | None:
        culprit = np.isin(rank, finding.ranks)
        during = culprit & (timeline.piece_end[piece] > finding.start_s) & (time < finding.end_s)
        rows = np.flatnonzero(
            during & (excess.category[piece] == CATEGORIES.index(finding.category))
        )
        if finding.kind == "hang" or not len(rows):
            return None
        surplus = excess.surplus[piece] * (finding.kind == "imbalance")
        workload = excess.workloads.workload
        if finding.kind == "imbalance":  # its work makes it a workload of its own
            workload = np.unique(state, return_inverse=True)[1]
        worst = np.argmax(
            group_sum(workload[rows], (over + surplus)[rows]) + 1e-15 * np.bincount(workload[rows])
        )
        own = np.flatnonzero(workload == worst)
        baseline = excess.baseline[piece[own]]
        repeats = {"time": time[own], "rank": rank[own], "duration": baseline + over[own]}
        repeats |= {"baseline": baseline - surplus[own], "culprit": culprit[own]}
        pieces = piece[during]
        weight = timeline.weight[pieces // 2] / len(finding.ranks)
        parts = {name: float(excess.of(part, pieces) @ weight) for part, name in PARTS.items()}
        largest = sorted(parts.items(), key=lambda item: -item[1])
        return CloseUp(
            site_name(timeline, int(piece[own[0]])),
            pd.DataFrame(repeats | {"affected": during[own]}).sort_values("time"),
            {name: seconds for name, seconds in largest if seconds > max(largest[0][1] / 200, 0)},
            _awaited(study, finding, lanes),
        )

    return [close_up(finding) for finding in findings]
