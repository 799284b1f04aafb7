"""A fault: slow regions with one window, channel and cause, on however many ranks."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from .diagnosis import Diagnosis
from .excess import Channel
from .jitter import episodes, period_in, period_of
from .model.columns import Array
from .model.job import Sample
from .regions import Region


@dataclass(eq=False)
class Fault:
    kind: str
    regions: list[Region]
    diagnosis: Diagnosis
    # Other slowdowns that this fault accounts for.
    side_effects: list[Region] = field(default_factory=list)
    sample: Sample | None = None

    @property
    def channel(self) -> Channel:
        return self.regions[0].series.channel

    @property
    def lanes(self) -> set[int]:
        return {region.series.lane for region in self.regions}

    @property
    def excess(self) -> float:
        return sum(region.excess for region in self.regions)

    @property
    def size(self) -> float:
        return float(np.median([region.size for region in self.regions]))

    @property
    def window(self) -> tuple[float, float]:
        starts = [region.starts[0] for region in self.regions]
        ends = [region.ends[-1] for region in self.regions]
        if self.kind == "jitter":
            return float(min(starts)), float(max(ends))
        return float(np.median(starts)), float(np.median(ends))

    @property
    def run(self) -> tuple[float, float]:
        """When the judged part of the run began, and its length."""
        series = self.regions[0].series
        return series.start[0], series.end[-1] - series.start[0]

    @property
    def block_length(self) -> float:
        return self.regions[0].series.block_length

    @property
    def episodes(self) -> Array:
        return episodes(self.regions)

    @property
    def period(self) -> float | None:
        if self.kind != "jitter":
            return None
        worst = max(self.regions, key=lambda region: region.excess)
        together = period_of(self.episodes, self.block_length) if len(self.regions) > 1 else None
        period = together or period_in(worst)
        # Across the holes of a sample, only the whole job's pace shows a period.
        if self.sample and not (period and period < self.sample.window_s / 2):
            return self.sample.period_s
        return period
