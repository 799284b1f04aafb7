"""The ranks and the time that an analysis is narrowed to. The whole run gives the baselines."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .faults import Fault
from .findings import Finding
from .model.columns import Array
from .regions import Region
from .timeline import Timeline


@dataclass(frozen=True)
class Selection:
    ranks: frozenset[int] | None = None
    start: float = 0.0
    end: float = np.inf

    def seconds(self, wall: float) -> float:
        return max(min(self.end, wall) - self.start, 0.0)

    def has_rank(self, number: int) -> bool:
        return self.ranks is None or number in self.ranks

    def has_finding(self, finding: Finding) -> bool:
        meets = finding.end_s >= self.start and finding.start_s <= self.end
        return meets and (not finding.ranks or any(map(self.has_rank, finding.ranks)))

    def pieces(self, timeline: Timeline) -> Array:
        lanes = np.array([self.has_rank(timeline.rank_of(n).number) for n in range(timeline.lanes)])
        inside = (timeline.piece_end >= self.start) & (timeline.piece_start <= self.end)
        return np.asarray(lanes[timeline.piece_lane] & inside)

    def regions(self, regions: list[Region], timeline: Timeline) -> list[Region]:
        if self == Selection():
            return regions
        found = []
        for region in regions:
            series = region.series
            low, high = np.searchsorted((series.start + series.end) / 2, (self.start, self.end))
            first, stop = np.maximum(region.first, low), np.minimum(region.stop, high)
            if np.any(kept := stop > first) and self.has_rank(timeline.rank_of(series.lane).number):
                found.append(replace(region, first=first[kept], stop=stop[kept]))
        return found

    def faults(self, faults: list[Fault], timeline: Timeline) -> list[Fault]:
        narrowed = (
            replace(
                fault,
                regions=self.regions(fault.regions, timeline),
                side_effects=self.regions(fault.side_effects, timeline),
            )
            for fault in faults
        )
        return [fault for fault in narrowed if fault.regions and fault.excess > 0]
