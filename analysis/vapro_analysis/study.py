"""What the engine worked out on the way to its findings, as tables for people."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from . import thresholds
from .excess import Excess
from .findings import site_name
from .maps import performance_maps
from .model.columns import Array, group_sum, label, one_of_each, ratio
from .model.job import CATEGORIES, Kind
from .selection import Selection
from .timeline import Timeline, interleave
from .waiting import Waiting
from .workloads import declared

COLUMNS = {
    "fragments": [
        *("site", "category", "rank", "count", "baseline_s", "mean_s", "excess_s", "cluster"),
    ],
    "clusters": [
        *("cluster", "site", "category", "ranks", "count", "work", "baseline_s", "mean_s"),
        *("slow_share", "excess_s"),
    ],
    "scores": ["rank", "host", *CATEGORIES, "excess_s", "waiting_s"],
    "graph": ["source", "target", "count", "total_s", "mean_s", "excess_s"],
}


def _table(name: str, *columns: object) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(COLUMNS[name], columns, strict=True)))


@dataclass
class Study:
    timeline: Timeline
    waiting: Waiting
    excess: Excess
    selection: Selection
    overloaded: set[int]  # the ranks whose surplus work is a finding
    # The tables are made later, when the limits of this analysis no longer hold.
    spike_effect: Array = field(default_factory=lambda: np.array(thresholds.SPIKE_EFFECT))

    @cached_property
    def maps(self) -> dict[str, Array]:
        return performance_maps(self.timeline, self.excess, self.overloaded)

    @cached_property
    def numbers(self) -> Array:
        return np.array([rank.number for rank in self.timeline.job.ranks])

    @cached_property
    def judged(self) -> tuple[Array, Array]:
        """The selected pieces that have a baseline, and their workloads."""
        piece, workload = self.excess.workloads.piece, self.excess.workloads.workload
        kept = self.selection.pieces(self.timeline)[piece] & (self.excess.baseline[piece] > 0)
        return piece[kept], workload[kept]

    def names(self, piece: Array) -> Array:
        state = label(self.timeline.state[piece])
        names = [site_name(self.timeline, each) for each in piece[one_of_each(state)].tolist()]
        return np.asarray(np.array(names, object)[state])

    def _sums(self, group: Array) -> tuple[Array, Array, Array, Array]:
        """For groups of the judged pieces: an example, the count, mean baseline and excess."""
        piece, count = self.judged[0], np.bincount(group)
        baseline = group_sum(group, self.excess.baseline[piece]) / count
        return (
            piece[one_of_each(group)],
            count,
            baseline,
            group_sum(group, self.excess.total(piece)),
        )

    def fragments(self) -> pd.DataFrame:
        piece, workload = self.judged
        pair = label(workload, self.timeline.rank_at(piece))
        example, count, baseline, over = self._sums(pair)
        return _table(
            "fragments",
            self.names(example),
            np.array(CATEGORIES)[self.timeline.category[example]],
            self.numbers[self.timeline.rank_at(example)],
            *(count, baseline, baseline + over / count, over),
            workload[one_of_each(pair)],
        ).sort_values("excess_s", ascending=False, ignore_index=True)

    def clusters(self) -> pd.DataFrame:
        (piece, workload), timeline = self.judged, self.timeline
        group = label(workload)
        example, count, baseline, over = self._sums(group)
        effect = self.spike_effect[timeline.category[piece]]
        slow = self.excess.total(piece) > effect * self.excess.baseline[piece]
        work = declared(timeline, timeline.events.work)[piece]
        work = np.where(work > 0, work, np.where(piece % 2, self.waiting.size[piece // 2], np.nan))
        return _table(
            "clusters",
            workload[one_of_each(group)],
            self.names(example),
            np.array(CATEGORIES)[timeline.category[example]],
            np.bincount(group[one_of_each(label(group, self.timeline.rank_at(piece)))]),
            *(count, group_sum(group, work) / count, baseline, baseline + over / count),
            *(group_sum(group, slow) / count, over),
        ).sort_values("excess_s", ascending=False, ignore_index=True)

    def scores(self) -> pd.DataFrame:
        piece, timeline, size = self.judged[0], self.timeline, len(self.numbers)
        rank, weight = self.timeline.rank_at(piece), timeline.weight[piece // 2]
        over, baseline = self.excess.total(piece) * weight, self.excess.baseline[piece] * weight
        cell = rank * len(CATEGORIES) + timeline.category[piece]
        expected, extra = (group_sum(cell, x, size * len(CATEGORIES)) for x in (baseline, over))
        waits = (self.waiting.ready - timeline.events.start) * timeline.weight
        waits *= self.selection.pieces(timeline)[1::2]
        table = _table(
            "scores",
            self.numbers,
            [each.host for each in timeline.job.ranks],
            *ratio(expected, expected + extra, np.nan).reshape(size, -1).T,
            group_sum(rank, over, size),
            group_sum(timeline.lane_rank[timeline.lane], waits, size),
        )
        return table[table["rank"].map(self.selection.has_rank)].reset_index(drop=True)

    def graph(self) -> pd.DataFrame:
        """An edge's time is the computation between two sites, with the second if it computes."""
        timeline, events = self.timeline, self.timeline.events
        seen = events.kind != Kind.HOLE
        follows = np.roll(seen, 1) & seen & self.selection.pieces(timeline)[0::2]
        follows[timeline.lane_bounds[:-1]] = False
        event = np.flatnonzero(follows)
        edge = label(events.site[event - 1], events.site[event])
        example, count = event[one_of_each(edge)], np.bincount(edge)
        computes = interleave(True, events.kind == Kind.WORK)
        total, over = (
            group_sum(edge, (amount * computes).reshape(-1, 2).sum(axis=1)[event])
            for amount in (timeline.piece_length, self.excess.total())
        )
        ends = (self.names(2 * each + 1) for each in (example - 1, example))
        table = _table("graph", *ends, count, total, total, over)
        table = table.groupby(["source", "target"], as_index=False).sum()
        table["mean_s"] = table.total_s / table["count"]
        return table.sort_values("total_s", ascending=False, ignore_index=True)
