"""Names the cause of slow regions, from coarse to fine.

Their channel already says whether the time went off the CPU, into a call or into computing.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from . import thresholds
from .counters import Counts
from .excess import Channel
from .gpus import gpu_signs
from .model.columns import ratio
from .probes import explains
from .regions import Region
from .roles import Steady
from .witness import Witness

CANNOT_TELL = "nothing here tells more work from a slower machine"


@dataclass
class Diagnosis:
    cause: str
    confidence: str
    evidence: list[str] = field(default_factory=list)
    remedy: str = ""  # a key to advice that is more exact than the cause's


def _cores_in(affinity: object) -> int:
    spans = [part.split("-") for part in str(affinity).split(",")]
    return sum(int(s[-1]) - int(s[0]) + 1 for s in spans if s[0].isdigit() and s[-1].isdigit())


@dataclass
class Inquiry:
    witness: Witness
    regions: list[Region]

    def __post_init__(self) -> None:
        self.lane = self.regions[0].series.lane
        self.excess = max(sum(region.excess for region in self.regions), 1e-12)
        expected = sum(float(r.series.expected[r.blocks].sum()) for r in self.regions)
        self.size = self.excess / expected

    def queued(self) -> Diagnosis:
        witness, regions = self.witness, self.regions
        throttled = witness.growth(regions, "throttled_s")
        if throttled >= 2 * thresholds.CAUSE_SHARE * self.excess:
            evidence = [f"its cgroup was throttled for {throttled:.2f} s"]
            return Diagnosis("cpu_throttling", "high", evidence)
        switches = int(witness.column(regions, "involuntary_switches").sum())
        evidence = [f"it was taken off its core {switches:,} times"] if switches else []
        ranks = len(witness.neighbours(regions[:1]))
        cores = _cores_in(witness.timeline.rank_of(self.lane).details.get("affinity"))
        if 0 < cores < ranks:
            evidence.append(f"{ranks} ranks may run on only {cores} core{'s' * (cores > 1)}")
            return Diagnosis("cpu_contention", "high", evidence, "binding")
        if (own := witness.own_threads(regions)) >= self.excess:
            evidence.append(f"the job's other threads used {own:.1f} s of the same cores")
            return Diagnosis("cpu_contention", "high", evidence, "threads")
        return Diagnosis("cpu_contention", "high", evidence)

    def stolen(self) -> Diagnosis:
        stolen = self.witness.growth(self.regions, "steal_s")
        evidence = ["it lost its core without the kernel switching it out"]
        if stolen >= thresholds.CAUSE_SHARE * self.excess:
            evidence.append(f"the hypervisor reported {stolen:.2f} s stolen")
        return Diagnosis("hypervisor_steal", "high" if evidence[1:] else "low", evidence)

    def blocked(self) -> Diagnosis:
        faults = self.witness.extra(self.regions, "major_faults")
        sleeps = self.witness.extra(self.regions, "voluntary_switches")
        if faults >= max(thresholds.CAUSE_SHARE * sleeps, self.excess / thresholds.SLOWEST_PAGE_S):
            evidence = f"{faults:,.0f} more pages were read from disk"
            return Diagnosis("page_faults", "high", [evidence])
        if not {"runqueue_s", "involuntary_switches"} & set(
            self.witness.absence.samples[self.lane]
        ):
            evidence = "it slept or waited for a core, and `runqueue_s` would tell which"
            return Diagnosis("blocked", "low", [evidence])
        return Diagnosis("blocked", "high", ["it was asleep or stopped, outside any recorded IO"])

    def paused(self) -> Diagnosis:
        evidence = []
        if pauses := self.witness.logged(self.regions, "pauses")[0]:
            full, longest = int(np.sum(pauses["generation"] == 2)), pauses["duration_s"].max()
            counted = f"{full:,} full collections, " if full else ""
            evidence = [f"{counted}the longest pause took {longest * 1e3:,.0f} ms"]
        return Diagnosis("gc", "high", evidence)

    def paging(self) -> Diagnosis:
        faults = self.witness.extra(self.regions, "minor_faults")
        if faults < 1:  # it has always had them
            faults = float(self.witness.column(self.regions, "minor_faults").sum())
        price = f"{self.excess / max(faults, 1) * 1e6:.1f} µs"
        return Diagnosis(
            "page_faults", "high", [f"{faults:,.0f} more page faults, at {price} each"]
        )

    def transfer(self) -> Diagnosis:
        evidence = f"transfers took {1 + self.size:.1f} times as long, after all had arrived"
        return Diagnosis("network", "medium", [evidence])

    def buffers(self) -> Diagnosis | None:
        """Page faults inside the calls, as when a message lands in fresh memory."""
        witness, regions = self.witness, self.regions
        faults = witness.extra(regions, "minor_faults")
        # A program that always faults has some to spare by chance.
        if faults < max(witness.column(regions, "minor_faults").sum() / 2, 1):
            return None
        pieces = np.concatenate([region.pieces for region in regions])
        # Samples span computation too, whose excess may all have been in the kernel.
        beside = (witness.excess.of(Channel.RUNNING, pieces) + witness.excess.paging[pieces]).sum()
        kernel = witness.extra(regions, "system_s") - max(beside, 0)
        least = 2 * thresholds.CAUSE_SHARE * self.excess
        if not least <= kernel <= faults * thresholds.SLOWEST_MINOR_FAULT_S:
            return None
        share = f"{min(kernel / self.excess, 1):.0%} of the excess in the kernel"
        evidence = [*self.transfer().evidence, f"{faults:,.0f} more page faults, and {share}"]
        # Where the computation had most of them, they are not the buffers' doing.
        return Diagnosis("page_faults", "medium", evidence, "buffers" if kernel >= beside else "")

    def storage(self) -> Diagnosis:
        evidence = f"file calls took {1 + self.size:.1f} times as long for the same bytes"
        return Diagnosis("storage", "high", [evidence])

    def loading(self) -> Diagnosis:
        evidence = [f"it waited {self.excess:.2f} s longer for its batches"]
        slow, usual = self.witness.logged(self.regions, "workers")
        if slow:
            busy = ratio(slow["cpu_s"].sum(), slow["fetch_s"].sum())
            now, before = (
                1e3 * ratio(each["fetch_s"].sum(), each["batches"].sum()) if each else None
                for each in (slow, usual)
            )
            against = f" against {before:,.1f} ms" if before else ""
            evidence.append(f"a worker took {now:,.1f} ms a batch{against}, {busy:.0%} on the CPU")
        return Diagnosis("data_loading", "high", evidence)

    def surplus(self) -> Diagnosis:
        excess, rank = self.witness.excess, self.witness.timeline.lane_rank[self.lane]
        longer = f"{1 + self.size:.2f} times as long as"
        if excess.steady[rank] == Steady.NORMAL_CORE:
            evidence = f"it took {longer} its peers throughout, on a core as fast as theirs"
            doubt = "slower memory would look the same, and hardware counters would tell"
            confidence = "medium" if self.size > thresholds.LAYOUT_EFFECT else "low"
            return Diagnosis("more_work", confidence, [evidence, doubt], "work_or_memory")
        if excess.steady[rank] == Steady.STAGE:
            evidence = f"its pipeline stage took {longer} the others throughout"
            return Diagnosis("more_work", "low", [evidence, CANNOT_TELL])
        role = excess.roles.names[excess.roles.number[rank]]
        what = f"the work of its role ({role})" if role else "the work that it was given"
        return Diagnosis("more_work", "high", [f"{what} takes {longer} its peers'"])

    def _device(self) -> Diagnosis:
        """Slow kernels, unless the GPU was idle and waiting for its host."""
        pieces = np.concatenate([region.pieces for region in self.regions])
        over = self.witness.excess.of(Channel.RUNNING, pieces).clip(min=0)
        queued = self.witness.timeline.events.lag[pieces // 2] > thresholds.CAUSE_SHARE * over
        share = float(ratio(over @ queued, over.sum()))
        signs = gpu_signs(*self.witness.logged(self.regions, "gpu"))
        if share < 0.5 and not signs:
            evidence = "the GPU had no work queued, so it waited for its host"
            return Diagnosis("unknown", "medium", [evidence])
        behind = [f"in {share:.0%} of the excess the GPU had work queued"] * (share >= 0.5)
        return Diagnosis("gpu", "high" if behind and signs else "medium", behind + signs)

    def _has_paging(self) -> bool:
        """Whether the time of the lane's page faults is already out of this excess."""
        return bool(self.witness.excess.paging[self.regions[0].pieces].any())

    def _kernel(self) -> Diagnosis | None:
        kernel = self.witness.extra(self.regions, "system_s")
        faults = self.witness.extra(self.regions, "minor_faults")
        if kernel < thresholds.CAUSE_SHARE * self.excess or self._has_paging():
            return None
        share = f"{min(kernel / self.excess, 1):.0%} of the excess in the kernel"
        if faults * thresholds.SLOWEST_MINOR_FAULT_S >= kernel:
            return Diagnosis(
                "page_faults", "high", [f"{faults:,.0f} more page faults, and {share}"]
            )
        return Diagnosis("unknown", "medium", [f"{share}, and `perf record` would show where"])

    def _counted(self, counts: Counts, probe: Diagnosis | None) -> Diagnosis | None:
        work, clock, parts = counts.share("instructions"), counts.clock(), counts.top_down()
        if work is not None and work >= 2 * thresholds.CAUSE_SHARE:
            evidence = f"it retired {work * self.size:.0%} more instructions"
            return Diagnosis("more_work", "high", [evidence])
        if clock and clock[0] / clock[1] - 1 >= 2 * thresholds.CAUSE_SHARE * self.size:
            evidence = f"its clock fell from {clock[0] / 1e9:.2f} to {clock[1] / 1e9:.2f} GHz"
            return Diagnosis("slow_core", "high", [evidence])
        major = {part: share for part, share in parts.items() if share >= thresholds.CAUSE_SHARE}
        found = [f"{min(s, 1):.0%} of the extra cycles were {part}" for part, s in major.items()]
        priced = [p for p in counts.priced() if p.name != "minor_faults" or not self._has_paging()]
        found += map(str, priced)
        if priced and priced[0].name.endswith("faults"):
            return Diagnosis("page_faults", "high", found)
        worst = max(major, key=lambda part: major[part], default="back end")
        if worst != "back end" or (priced and priced[0].name == "branch_misses"):
            return probe or Diagnosis("unknown", "medium", found)
        if priced:
            return Diagnosis("memory", "high", found)
        if probe or work is None:
            return probe
        found.append(f"the same instructions took {1 + self.size:.2f} times as long")
        if counts.has("cache_misses") or not clock:
            return Diagnosis("slow_core" if clock else "unknown", "low", found)
        return Diagnosis("memory", "medium", [*found, "the core kept its clock"])

    def running(self) -> Diagnosis:
        witness, regions = self.witness, self.regions
        if witness.timeline.on_device[self.lane]:
            return self._device()
        probe, slow_core = (
            witness.probes.slowdown(self.lane, witness.column(regions, "probe_s")),
            None,
        )
        if probe and explains(probe, self.size):
            evidence = f"a fixed test loop on the same core took {probe:.2f} times as long"
            slow_core = Diagnosis("slow_core", "medium", [evidence])
        kernel = self._kernel()
        if kernel and kernel.cause != "unknown":
            return kernel
        counts = Counts(*witness.computing(regions)).deepest()
        if found := self._counted(counts, slow_core) or kernel:
            return found
        workloads = witness.excess.workloads
        rows = np.searchsorted(workloads.piece, regions[0].pieces).clip(
            max=len(workloads.piece) - 1
        )
        if witness.timeline.job.is_whole_job:
            return Diagnosis("unknown", "low", ["step times alone cannot show why"], "record")
        if workloads.declared[rows].any():
            doubt = "its declared work is no reason, and hardware counters would show what is"
        elif probe:
            doubt = "either memory was slower or there was more work; counters would tell"
        else:
            doubt = f"{CANNOT_TELL}; `work` or `instructions` would"
        kept = ["the core kept its speed"] if probe else []
        return Diagnosis("unknown", "low" if probe else "medium", [*kept, doubt])


def diagnose(witness: Witness, regions: list[Region]) -> Diagnosis:
    """The regions are of one channel, whose name is that of the inquiry into it."""
    found: Diagnosis = getattr(Inquiry(witness, regions), regions[0].series.channel.name.lower())()
    return found
