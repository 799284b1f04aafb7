"""Names the cause of slow regions, from what the kernel counted during them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from . import thresholds
from .absence import Absence
from .clocks import Alignment
from .columns import Array, ratio
from .excess import Channel, Excess
from .gpus import gpu_signs
from .regions import Region
from .timeline import Timeline


@dataclass
class Diagnosis:
    cause: str
    confidence: str
    evidence: list[str] = field(default_factory=list)


def _within(region: Region, time: Array) -> Array:
    # A sample is taken at the end of what it describes, give or take rounding.
    spike = np.searchsorted(region.starts, time - 1e-6) - 1
    return np.asarray((spike >= 0) & (time - 1e-6 <= region.ends[spike]))


@dataclass
class Witness:
    """The samples of all lanes, and what they say about a set of regions in one channel."""

    timeline: Timeline
    absence: Absence
    alignment: Alignment
    excess: Excess

    def _column(self, regions: list[Region], name: str, *, inside: bool = True) -> Array:
        parts = [np.zeros(0)]
        for region in regions:
            samples = self.absence.samples[region.series.lane]
            if name in samples:
                parts.append(samples[name][_within(region, samples["time"]) == inside])
        return np.concatenate(parts)

    def _extra(self, regions: list[Region], name: str) -> float:
        """How much more was counted than the same baseline time accounts for elsewhere."""
        slow = sum(float(r.series.expected[r.blocks].sum()) for r in regions)
        other = sum(float(r.series.expected.sum()) for r in regions) - slow
        usual = self._column(regions, name, inside=False).sum() / other if other > slow / 20 else 0
        return float(self._column(regions, name).sum() - usual * slow)

    def _growth(self, regions: list[Region], name: str) -> float:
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

    @cached_property
    def _normal_probes(self) -> dict[str, float]:
        """The probe's usual time on each model of processor."""
        probes: dict[str, list[float]] = {}
        for lane, samples in enumerate(self.absence.samples):
            own = samples.get("probe_s", np.zeros(0))
            if np.any(own > 0):
                model = str(self.timeline.rank_of(lane).details.get("cpu"))
                probes.setdefault(model, []).append(float(np.quantile(own[own > 0], 0.25)))
        return {m: float(np.quantile(each, 0.5, method="lower")) for m, each in probes.items()}

    def core_is_normal(self, lane: int) -> bool:
        """Whether a lane's core is known to be as fast as the others', when nothing disturbs it."""
        probes = self.absence.samples[lane].get("probe_s", np.zeros(0))
        if np.sum(probes > 0) < 3:
            return False
        normal = self._normal_probes[str(self.timeline.rank_of(lane).details.get("cpu"))]
        return bool(np.quantile(probes[probes > 0], 0.25) < (1 + thresholds.PROBE_EFFECT) * normal)

    def _probe_slowdown(self, regions: list[Region]) -> float | None:
        probes = self._column(regions, "probe_s")
        probes = probes[probes > 0]
        if len(probes) < 3:
            return None
        model = str(self.timeline.rank_of(regions[0].series.lane).details.get("cpu"))
        # The mean sees a core that is slow part of the time; the cap hides a preempted probe.
        return float(np.minimum(probes / self._normal_probes[model], 2.5).mean())

    def cores(self, regions: list[Region]) -> list[int]:
        cores, counts = np.unique(self._column(regions, "cpu"), return_counts=True)
        return [int(core) for core in cores[counts >= 0.2 * counts.sum()]]

    def own_threads(self, regions: list[Region]) -> float:
        """The CPU time of the job's other threads and workers, on the same cores at the time."""
        timeline, total = self.timeline, 0.0
        window = np.array([min(r.starts[0] for r in regions), max(r.ends[-1] for r in regions)])
        ranks = [timeline.rank_of(region.series.lane) for region in regions]
        cores = {(rank.host, rank.details.get("affinity")) for rank in ranks}
        for index, rank in enumerate(timeline.job.ranks):
            if (rank.host, rank.details.get("affinity")) not in cores:
                continue
            if len(rank.gauges.get("process_cpu_s", ())) < 2:
                continue
            time = self.alignment.convert(index, rank.gauges["time"])
            others = rank.gauges["process_cpu_s"].copy()
            for lane in np.flatnonzero((timeline.lane_rank == index) & timeline.active):
                if samples := self.absence.samples[lane]:
                    others -= np.interp(time, samples["time"], np.cumsum(samples["cpu_s"]))
            if workers := rank.logs.get("workers"):
                done = self.alignment.convert(index, workers["time"])
                others += np.interp(time, done, np.cumsum(workers["cpu_s"]))
            total += max(float(np.diff(np.interp(window, time, others))[0]), 0)
        return total

    def _queued(self, regions: list[Region], excess: float) -> Diagnosis:
        throttled = self._growth(regions, "throttled_s")
        if throttled >= 2 * thresholds.CAUSE_SHARE * excess:
            return Diagnosis(
                "cpu_throttling", "high", [f"its cgroup was throttled for {throttled:.2f} s"]
            )
        switches = int(self._column(regions, "involuntary_switches").sum())
        evidence = [f"it was taken off its core {switches:,} times"] if switches else []
        return Diagnosis("cpu_contention", "high", evidence)

    def _stolen(self, regions: list[Region], excess: float) -> Diagnosis:
        stolen = self._growth(regions, "steal_s")
        evidence = ["it lost its core without the kernel switching it out"]
        if stolen >= thresholds.CAUSE_SHARE * excess:
            evidence.append(f"the hypervisor reported {stolen:.2f} s stolen")
        return Diagnosis("hypervisor_steal", "high" if evidence[1:] else "low", evidence)

    def _blocked(self, regions: list[Region], excess: float) -> Diagnosis:
        faults = self._extra(regions, "major_faults")
        if faults > 0 and faults >= thresholds.CAUSE_SHARE * self._extra(
            regions, "voluntary_switches"
        ):
            return Diagnosis(
                "page_faults", "high", [f"{faults:,.0f} more pages were read from disk"]
            )
        return Diagnosis("blocked", "high", ["it was asleep or stopped, outside any recorded IO"])

    def _logged(self, regions: list[Region], log: str, *, inside: bool = True) -> dict[str, Array]:
        """The rows of one of the ranks' logs that fall in the regions, or outside them."""
        parts: dict[str, list[Array]] = {}
        for region in regions:
            rank = int(self.timeline.lane_rank[region.series.lane])
            if table := self.timeline.job.ranks[rank].logs.get(log):
                rows = _within(region, self.alignment.convert(rank, table["time"])) == inside
                for name, column in table.items():
                    parts.setdefault(name, []).append(column[rows])
        joined = {name: np.concatenate(each) for name, each in parts.items()}
        return joined if len(joined.get("time", ())) else {}

    def _paused(self, regions: list[Region], excess: float) -> Diagnosis:
        evidence = []
        if pauses := self._logged(regions, "pauses"):
            full, longest = int(np.sum(pauses["generation"] == 2)), pauses["duration_s"].max()
            evidence = [f"{full:,} full collections, the longest pause {longest * 1e3:,.0f} ms"]
        return Diagnosis("gc", "high", evidence)

    def _loading(self, regions: list[Region], excess: float) -> Diagnosis:
        evidence = ["the rank waited for its next batch"]
        slow, usual = (self._logged(regions, "workers", inside=each) for each in (True, False))
        if slow:
            busy = ratio(slow["cpu_s"].sum(), slow["fetch_s"].sum())
            now, before = (
                1e3 * ratio(each["fetch_s"].sum(), each["batches"].sum()) if each else None
                for each in (slow, usual)
            )
            against = f" against {before:,.1f} ms" if before else ""
            evidence.append(f"a worker took {now:,.1f} ms a batch{against}, {busy:.0%} on the CPU")
        return Diagnosis("data_loading", "high", evidence)

    def _device(self, regions: list[Region], excess: float) -> Diagnosis | None:
        """Slow kernels, unless the GPU was idle and waiting for its host."""
        pieces = np.concatenate([region.pieces for region in regions])
        over = self.excess.of(Channel.RUNNING, pieces).clip(min=0)
        queued = self.timeline.events.lag[pieces // 2] > thresholds.CAUSE_SHARE * over
        share = float(ratio(over @ queued, over.sum()))
        signs = gpu_signs(*(self._logged(regions, "gpu", inside=each) for each in (True, False)))
        if share < 0.5 and not signs:
            return None
        behind = [f"in {share:.0%} of the excess the GPU had work queued"] * (share >= 0.5)
        return Diagnosis("gpu", "high" if behind and signs else "medium", behind + signs)

    def _running(self, regions: list[Region], excess: float) -> Diagnosis:
        if self.timeline.on_device[regions[0].series.lane]:
            return self._device(regions, excess) or Diagnosis(
                "unknown", "medium", ["the GPU had no work queued, so it waited for its host"]
            )
        kernel, faults = self._extra(regions, "system_s"), self._extra(regions, "minor_faults")
        # A minor fault takes between a quarter of a microsecond and, for a huge page, hundreds.
        if kernel >= thresholds.CAUSE_SHARE * excess and faults * 2e-5 >= kernel:
            share = min(kernel / excess, 1)
            evidence = (
                f"{faults:,.0f} more page faults, and {share:.0%} of the excess in the kernel"
            )
            return Diagnosis("page_faults", "high", [evidence])
        probe = self._probe_slowdown(regions)
        if probe is None:
            return Diagnosis("unknown", "medium")
        size = excess / sum(float(r.series.expected[r.blocks].sum()) for r in regions)
        # The probe moves less than the program, but a tenth as much explains nothing.
        if probe - 1 >= max(thresholds.PROBE_EFFECT, size / 5):
            evidence = f"a fixed test loop on the same core took {probe:.2f} times as long"
            return Diagnosis("slow_core", "medium", [evidence])
        evidence = "the core kept its speed: either memory was slower or there was more work"
        return Diagnosis("unknown", "low", [evidence])

    def _surplus(self, regions: list[Region], excess: float) -> Diagnosis:
        size = 1 + excess / sum(float(r.series.expected[r.blocks].sum()) for r in regions)
        role = self.timeline.rank_of(regions[0].series.lane).role
        what = f"its role, {role}," if role else "the work that it was given"
        return Diagnosis(
            "more_work", "high", [f"{what} takes {size:.2f} times as long as its peers'"]
        )

    def more_work(self) -> Diagnosis:
        evidence = "it took longer than its peers from start to end, on a core as fast as theirs"
        return Diagnosis("more_work", "medium", [evidence])

    def diagnose(self, regions: list[Region]) -> Diagnosis:
        channel = regions[0].series.channel
        excess = max(sum(region.excess for region in regions), 1e-12)
        if channel == Channel.TRANSFER:
            return Diagnosis("network", "medium", ["transfers were slow after all had arrived"])
        if channel == Channel.STORAGE:
            return Diagnosis("storage", "high", ["file calls took longer for the same bytes"])
        explain = {
            Channel.QUEUED: self._queued,
            Channel.STOLEN: self._stolen,
            Channel.BLOCKED: self._blocked,
            Channel.PAUSED: self._paused,
            Channel.LOADING: self._loading,
            Channel.SURPLUS: self._surplus,
        }
        return explain.get(channel, self._running)(regions, excess)
