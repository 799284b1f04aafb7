"""A fault's spikes: runs of its cells on one rank, with their steps and their period."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..detect.periods import period_of
from ..model.columns import Array, group_argmax, group_sum, run_starts
from ..model.fault import Cells
from ..model.job import Table


@dataclass
class SpikeRuns(Table):
    rank: Array
    bin: Array
    step: Array  # NaN if unknown
    start: Array
    end: Array
    seconds: Array

    @classmethod
    def of(cls, cells: Cells, start: Array, end: Array, step: Array) -> SpikeRuns:
        """The arrays have a value for each cell."""
        order = np.lexsort((cells.bin, cells.rank))
        cells, start, end, step = cells.take(order), start[order], end[order], step[order]
        is_first = run_starts(cells.rank) | run_starts(cells.bin - np.arange(len(cells)))
        run, first = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
        last = group_argmax(run, end, len(first))
        seconds = group_sum(run, cells.seconds, len(first))
        return cls(
            cells.rank[first], cells.bin[first], step[first], start[first], end[last], seconds
        )

    def moments(self) -> SpikeRuns:
        """In order of time, with those that several ranks have at once counted once."""
        ordered = self.take(np.lexsort((self.start, self.bin)))
        return ordered.take(run_starts(ordered.bin))

    def period(self, bin_s: float) -> tuple[float | None, float | None]:
        """In seconds and in steps. Spikes may keep time with the steps, or with the clock."""
        worst = self.take(self.rank == np.argmax(group_sum(self.rank, self.seconds)))
        for spikes in (self.moments(), worst):
            if len(spikes) < 2 or not np.ptp(spikes.start):
                continue
            has_steps = bool(np.isfinite(spikes.step).all() and np.ptp(spikes.step))
            by_count = spikes.step if has_steps else spikes.bin.astype(float)
            span_s = np.ptp(spikes.start)
            if period := period_of(by_count, 1):
                return float(period * span_s / np.ptp(by_count)), round(
                    period, 1
                ) if has_steps else None
            if period := period_of(spikes.start, bin_s):
                steps = (
                    round(float(period * np.ptp(spikes.step) / span_s), 1) if has_steps else None
                )
                return period, steps or None
        return None, None
