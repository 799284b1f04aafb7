"""What the kernel, the counters and the collectors' logs saw during a set of regions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .absence import Absence
from .clocks import Alignment
from .excess import Channel, Excess
from .model.columns import Array, ratio
from .model.job import COMPUTE
from .probes import Probes
from .regions import Region
from .timeline import Timeline

Table = dict[str, Array]
# Enough lanes to show what is normal, or what a wide fault has in common.
MAX_LANES = 32


def _within(region: Region, time: Array) -> Array:
    # A sample is taken at the end of what it describes, give or take rounding.
    spike = np.searchsorted(region.starts, time - 1e-6) - 1
    return np.asarray((spike >= 0) & (time - 1e-6 <= region.ends[spike]))


def _joined(tables: list[Table]) -> Table:
    names = set.intersection(*(set(each) for each in tables)) if tables else set()
    joined = {name: np.concatenate([each[name] for each in tables]) for name in names}
    return joined if len(joined.get("time", ())) else {}


def _has_deep(tables: list[Table]) -> bool:
    return any("deep" in table and table["deep"].any() for table in tables)


def _cpu_total(samples: Table, window: Array) -> Array:
    """A running total, in which the time without samples is spent like that in the window."""
    time, elapsed = samples["time"], samples["elapsed_s"]
    inside = (time >= window[0]) & (time <= window[1])
    unseen = (np.diff(time, prepend=time[0]) - elapsed).clip(min=0)
    busy = ratio(samples["cpu_s"] @ inside, elapsed @ inside, 1.0)
    return np.cumsum(samples["cpu_s"] + busy * unseen)


@dataclass
class Witness:
    timeline: Timeline
    absence: Absence
    alignment: Alignment
    excess: Excess
    probes: Probes

    def column(self, regions: list[Region], name: str, *, inside: bool = True) -> Array:
        parts = [np.zeros(0)]
        for region in regions:
            samples = self.absence.samples[region.series.lane]
            if name in samples:
                parts.append(samples[name][_within(region, samples["time"]) == inside])
        return np.concatenate(parts)

    def extra(self, regions: list[Region], name: str) -> float:
        """How much more was counted than the same baseline time accounts for elsewhere."""
        slow = sum(float(r.series.expected[r.blocks].sum()) for r in regions)
        other = sum(float(r.series.expected.sum()) for r in regions) - slow
        usual = self.column(regions, name, inside=False).sum() / other if other > slow / 20 else 0
        return float(self.column(regions, name).sum() - usual * slow)

    def growth(self, regions: list[Region], name: str) -> float:
        """How much a host's running total grew around the regions."""
        total = 0.0
        for region in regions:
            rank = int(self.timeline.lane_rank[region.series.lane])
            gauges = self.timeline.job.ranks[rank].gauges
            if name in gauges and len(gauges[name]) > 1:
                time = self.alignment.convert(rank, gauges["time"])
                low = max(int(np.searchsorted(time, region.starts[0])) - 1, 0)
                high = int(np.searchsorted(time, region.ends[-1])) + 1
                total += float(np.diff(gauges[name][low:high]).clip(min=0).sum())
        return total

    def logged(self, regions: list[Region], log: str) -> tuple[Table, Table]:
        """The rows of one of the ranks' logs that fall in the regions, and those outside."""
        parts: tuple[list[Table], list[Table]] = [], []
        for region in regions:
            rank = int(self.timeline.lane_rank[region.series.lane])
            if table := self.timeline.job.ranks[rank].logs.get(log):
                inside = _within(region, self.alignment.convert(rank, table["time"]))
                for part, rows in zip(parts, (inside, ~inside), strict=True):
                    part.append({name: column[rows] for name, column in table.items()})
        return _joined(parts[0]), _joined(parts[1])

    def _computing(self, lane: int) -> Table:
        """A lane's samples of pure computation, with the `baseline` and `excess` of each.

        A rank that spins in a wait retires instructions too, which are not its work.
        """
        timeline, samples = self.timeline, self.absence.samples[lane]
        if not samples:
            return {}
        own = timeline.pieces_of(lane)
        knots = np.append(timeline.piece_start[own][0], timeline.piece_end[own])
        edges = samples["time"] - samples["elapsed_s"], samples["time"]

        def during(amount: Array) -> Array:
            low, high = (np.interp(e, knots, np.append(0, np.cumsum(amount))) for e in edges)
            return np.asarray(high - low)

        baseline = self.excess.expected(Channel.RUNNING, own)
        judged = (timeline.category[own] == COMPUTE) & (baseline > 0)
        pure = ratio(during(timeline.piece_length[own] * judged), samples["elapsed_s"]) > 0.9
        amounts = {"baseline": baseline, "excess": self.excess.of(Channel.RUNNING, own)}
        table = samples | {name: during(amount) for name, amount in amounts.items()}
        return {name: column[pure] for name, column in table.items()}

    def computing(self, regions: list[Region]) -> tuple[Table, Table]:
        """Samples of computation in the regions, and normal ones of the same lanes or of others."""
        slow, normal = [], []
        for region in regions[:MAX_LANES]:
            if table := self._computing(region.series.lane):
                inside = _within(region, table["time"])
                slow.append({name: column[inside] for name, column in table.items()})
                if np.mean(~inside if len(inside) else 0) > 0.1:
                    normal.append({name: column[~inside] for name, column in table.items()})
        # Deep counters ran only for the finding, so only a peer's show what is normal.
        if slow and (not normal or _has_deep(slow) > _has_deep(normal)):
            taken = {region.series.lane for region in regions}
            others = [lane for lane in np.flatnonzero(self.timeline.active) if lane not in taken]
            others.sort(key=lambda lane: not _has_deep([self.absence.samples[lane]]))
            normal += [t for lane in others[:MAX_LANES] if (t := self._computing(int(lane)))]
        return _joined(slow), _joined(normal)

    def cores(self, regions: list[Region]) -> list[int]:
        cores, counts = np.unique(self.column(regions, "cpu"), return_counts=True)
        return [int(core) for core in cores[counts >= 0.2 * counts.sum()]]

    def neighbours(self, regions: list[Region]) -> list[int]:
        """The ranks that may run on the same cores as the regions', themselves included."""
        ranks = self.timeline.job.ranks
        own = [self.timeline.rank_of(region.series.lane) for region in regions]
        cores = {(rank.host, rank.details.get("affinity")) for rank in own}
        return [n for n, r in enumerate(ranks) if (r.host, r.details.get("affinity")) in cores]

    def own_threads(self, regions: list[Region]) -> float:
        """The CPU time of the job's other threads and workers, on the same cores at the time."""
        timeline, total = self.timeline, 0.0
        window = np.array([min(r.starts[0] for r in regions), max(r.ends[-1] for r in regions)])
        for index in self.neighbours(regions):
            rank = timeline.job.ranks[index]
            if len(rank.gauges.get("process_cpu_s", ())) < 2:
                continue
            time = self.alignment.convert(index, rank.gauges["time"])
            others = rank.gauges["process_cpu_s"].copy()
            for lane in np.flatnonzero((timeline.lane_rank == index) & timeline.active):
                if samples := self.absence.samples[lane]:
                    others -= np.interp(time, samples["time"], _cpu_total(samples, window))
            if workers := rank.logs.get("workers"):
                done = self.alignment.convert(index, workers["time"])
                others += np.interp(time, done, np.cumsum(workers["cpu_s"]))
            total += max(float(np.diff(np.interp(window, time, others))[0]), 0)
        return total
