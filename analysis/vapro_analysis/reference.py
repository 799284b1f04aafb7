"""Judges a run by another run's baselines, which shows a job that is slow from its first step."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from . import thresholds
from .baselines import Baselines
from .model.columns import Array, group_sum, label, mix, ratio
from .model.job import CATEGORIES, COMMUNICATION, COMPUTE
from .timeline import Timeline, interleave
from .workloads import Workloads

PARTS = ("time", "asleep", "paging", "taken")


def _keys(timeline: Timeline, workloads: Workloads, exact: bool) -> Array:
    """Names for the judged pieces that hold in any run. A rebuilt program's lines have moved, so
    without `exact` only its functions count."""
    names = (f"{s.operation} {s.name} {s.location * exact}" for s in timeline.job.sites)
    digests = np.array([zlib.crc32(name.encode(errors="replace")) for name in names])
    site = digests[timeline.events.site]
    state = interleave(mix(np.roll(site, 1), site), mix(site))
    return mix(state[workloads.piece], workloads.amount)


def _with_rank(key: Array, timeline: Timeline, workloads: Workloads) -> Array:
    numbers = np.array([rank.number for rank in timeline.job.ranks])
    return mix(key, numbers[timeline.rank_at(workloads.piece)])


@dataclass
class Reference:
    """Mean baselines by key: exact or not, and for one rank or for all."""

    table: pd.DataFrame
    probe_s: float  # the test loop's usual time; NaN if unknown

    @classmethod
    def of(
        cls, timeline: Timeline, workloads: Workloads, normal: Baselines, probe_s: float
    ) -> Reference:
        times = pd.DataFrame({name: getattr(normal, name) for name in PARTS})
        keys = [_keys(timeline, workloads, exact) for exact in (True, False)]
        keys += [_with_rank(key, timeline, workloads) for key in keys]
        table = pd.concat([times.groupby(key).mean() for key in keys])
        return cls(table[~table.index.duplicated()], probe_s)

    def _look_up(
        self, timeline: Timeline, workloads: Workloads, exact: bool
    ) -> tuple[Array, Array]:
        key = _keys(timeline, workloads, exact)
        own, anyone = (
            self.table.index.get_indexer(pd.Index(each))
            for each in (_with_rank(key, timeline, workloads), key)
        )
        return key, np.where(own >= 0, own, anyone)

    def applied(self, timeline: Timeline, workloads: Workloads, normal: Baselines) -> Baselines:
        """The run's own baselines, lowered wherever they are clearly above these."""
        tries = [self._look_up(timeline, workloads, exact) for exact in (True, False)]
        key, row = max(
            tries,
            key=lambda each: round(
                20 * (normal.time @ (each[1] >= 0)) / max(normal.time.sum(), 1e-30)
            ),
        )
        known = (row >= 0) & (self.table.time.to_numpy()[row] > 0)
        before = self.table.to_numpy()[row] * known[:, None]
        rank, category = timeline.rank_at(workloads.piece), timeline.category[workloads.piece]

        def factor(group: Array) -> Array:
            now, then = group_sum(group, normal.time * known), group_sum(group, before[:, 0])
            return np.asarray(ratio(now, then, 1.0)[group])

        state = label(key)
        effect = np.array(thresholds.BETWEEN_RUNS_EFFECT)[category]
        # The fewer the repeats, the less exact both baselines are.
        doubt = np.maximum(1, np.sqrt(thresholds.BETWEEN_RUNS_REPEATS / np.bincount(state)))[state]
        slower = (factor(state) > 1 + effect * doubt) | (factor(label(category)) > 1 + effect)
        slower |= factor(label(category, rank)) > 1 + np.array(thresholds.STEADY_EFFECT)[category]
        # An error between two clocks moves time from one direction of a link to the other.
        talks = known & (category == COMMUNICATION)
        least = 1 + thresholds.BETWEEN_RUNS_EFFECT[COMMUNICATION] / 2
        slower &= ~talks | (normal.taken @ talks > least * (before[:, 3] @ talks))
        scale = np.where(slower & known, 1 / np.maximum(factor(label(state, rank)), 1e-9), 1.0)
        lowered = np.zeros((len(CATEGORIES), len(timeline.job.ranks)), bool)
        lowered[category[scale < 1], rank[scale < 1]] = True
        changed = scale != 1
        return replace(
            normal,
            time=normal.time * scale,
            asleep=np.where(changed, np.minimum(normal.asleep, before[:, 1]), normal.asleep),
            paging=np.where(changed, np.minimum(normal.paging, before[:, 2]), normal.paging),
            exposed=normal.exposed * scale,
            # What a rank did not have to do in the other run is no work of its role.
            extra=normal.extra * ~(changed & (category == COMPUTE) & (scale < 1 / (1 + effect))),
            first=normal.first & (scale >= 1),
            outliers=normal.outliers | lowered,
            lowered=lowered,
            matched=float(normal.time @ known / max(normal.time.sum(), 1e-30)),
        )
