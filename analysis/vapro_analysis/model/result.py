"""What an analysis gives back. It is plain data, which can be saved and sent."""

from __future__ import annotations

from dataclasses import dataclass, field

import pandas as pd

from ..settings import Selection
from .columns import Array
from .finding import Finding
from .job import CATEGORIES

# With less of the run judged, finding nothing does not mean that it was normal.
MIN_COVERAGE = 2 / 3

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


@dataclass
class Awaited:
    rank: int
    waiters: list[int]
    seconds: float  # for the mean waiter


@dataclass
class Repeats:
    """One fragment's repeats, and who waited for whom meanwhile."""

    site: str
    table: pd.DataFrame  # time, rank, duration, baseline, culprit, affected
    awaited: list[Awaited] = field(default_factory=list)


@dataclass
class Views:
    """The data behind the tables and figures."""

    selection: Selection
    wall_s: float  # of the events, without a hang after them
    origin: float  # the job's first event, on the first rank's clock
    window_ends: list[float]
    tables: dict[str, pd.DataFrame]  # those of COLUMNS, `time` and `warm_up`
    maps: dict[str, Array]  # by category: speed, by rank and time
    spent: pd.DataFrame  # each rank's `count` of each `workload`, and its own `seconds` in them
    heaviest: Repeats | None
    repeats: list[tuple[Finding, Repeats]]

    def repeats_of(self, finding: Finding) -> Repeats | None:
        return next((repeats for own, repeats in self.repeats if own is finding), None)


@dataclass
class Result:
    start_unix: float | None = None
    wall_s: float | None = None
    coverage: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    noise: dict[str, float] = field(default_factory=dict)  # lost time that no finding owns
    views: Views | None = None
    warnings: list[str] = field(default_factory=list)
    step_times: Array | None = None  # of a recorded training job

    @property
    def verdict(self) -> str:
        if self.findings:
            return "variance"
        return "normal" if self.coverage >= MIN_COVERAGE else "insufficient_data"

    @property
    def lost_by_category(self) -> dict[str, float] | None:
        unpriced = bool(self.findings) and all(each.lost_s is None for each in self.findings)
        if self.verdict == "insufficient_data" or (unpriced and self.coverage < MIN_COVERAGE):
            return None
        return {
            name: self.noise.get(name, 0.0)
            + sum(f.share_s for f in self.findings if f.category == name)
            for name in CATEGORIES
        }

    @property
    def lost_s(self) -> float | None:
        parts = self.lost_by_category
        return None if parts is None else sum(parts.values())

    @property
    def noise_s(self) -> float | None:
        return None if self.lost_s is None else float(sum(self.noise.values()))

    @property
    def undisturbed_s(self) -> float | None:
        if self.wall_s is None or self.lost_s is None:
            return None
        return max(self.wall_s - self.lost_s, 0.0)
