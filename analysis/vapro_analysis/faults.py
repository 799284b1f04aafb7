"""Gathers regions into faults: one for each window, channel and cause, on however many ranks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from . import thresholds
from .blocks import Series
from .columns import Array
from .diagnosis import Diagnosis, diagnose
from .excess import Channel
from .jitter import episodes, find_jitter, period_in, period_of, periodic_spikes
from .job import COMPUTE, IO
from .regions import Region
from .shared import degradations, split_shared
from .timeline import Timeline
from .witness import Witness

# The channels in which a fault can be another's side effect.
FOLLOWERS = (Channel.RUNNING, Channel.TRANSFER)


@dataclass(eq=False)
class Fault:
    kind: str
    regions: list[Region]
    diagnosis: Diagnosis
    # Other slowdowns that this fault accounts for.
    side_effects: list[Region] = field(default_factory=list)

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
        return together or period_in(worst)


def _shared(a: tuple[float, float], b: tuple[float, float]) -> float:
    return max(min(a[1], b[1]) - max(a[0], b[0]), 0.0)


def _overlap(a: tuple[float, float], b: tuple[float, float]) -> float:
    return _shared(a, b) / max(max(a[1], b[1]) - min(a[0], b[0]), 1e-12)


def _same_spikes(one: Fault, other: Fault) -> bool:
    """Whether they come together, or are so alike that one culprit may have moved about."""
    if one.channel != Channel.RUNNING or abs(np.log(one.size / other.size)) < 0.15:
        return True
    counts = len(one.episodes), len(other.episodes)
    return len(episodes(one.regions + other.regions)) < sum(counts) - 0.8 * min(counts)


def _merged(faults: list[Fault]) -> list[Fault]:
    groups: list[tuple[Fault, tuple[float, float], float, float | None]] = []
    for fault in sorted(faults, key=lambda fault: -fault.excess):
        window, size, period = fault.window, fault.size, fault.period
        for seed, seed_window, seed_size, seed_period in groups:
            alike = (seed.kind, seed.channel) == (fault.kind, fault.channel)
            alike &= not (seed.regions[0].is_shared and fault.lanes & seed.lanes)
            if not alike or seed.diagnosis.cause != fault.diagnosis.cause:
                continue
            if period and seed_period and abs(period / seed_period - 1) > 0.25:
                continue
            if fault.kind == "jitter" and not _same_spikes(seed, fault):
                continue
            # Transfers differ widely in how much of a slow link they meet.
            spread = 4 if fault.channel.category == COMPUTE else 50
            # With no cause in common, only their windows say that two slowdowns are one.
            vague = (fault.kind, fault.diagnosis.cause) == ("degradation", "unknown")
            if (
                _overlap(window, seed_window) >= (0.7 if vague else 0.5)
                and 1 / spread < size / seed_size < spread
            ):
                seed.regions += fault.regions
                break
        else:
            groups.append((fault, window, size, period))
    return [seed for seed, *_ in groups]


def _without_clumps(faults: list[Fault]) -> list[Fault]:
    """A brief degradation amid jitter of the same cause is a few of its spikes in a row."""
    kept = []
    for fault in faults:
        start, end = fault.window
        brief = fault.kind == "degradation" and end - start < _run_of(fault)[1] / 10
        for other in faults if brief else []:
            same = (other.channel, other.diagnosis.cause) == (fault.channel, fault.diagnosis.cause)
            amid = fault.lanes <= other.lanes and _shared(fault.window, other.window) > 0
            if other.kind == "jitter" and same and amid and fault.excess < other.excess:
                other.side_effects += fault.regions
                break
        else:
            kept.append(fault)
    return kept


def _with_far_ends(faults: list[Fault]) -> list[Fault]:
    """A link that is slow for good is jitter to a partner that also talks to others."""
    lasting = [f for f in faults if (f.kind, f.channel) == ("degradation", Channel.TRANSFER)]
    kept = []
    for fault in faults:
        echoes = (fault.kind, fault.channel) == ("jitter", Channel.TRANSFER)
        near = [f for f in lasting if echoes and _overlap(f.window, fault.window) >= 0.7]
        if near:
            near[0].side_effects += fault.regions
        else:
            kept.append(fault)
    return kept


def _follows_from(effect: Fault, cause: Fault) -> bool:
    """A rank that loses its core also loses its caches. A slow core copies messages slowly, and a
    late rank exposes transfers that used to overlap."""
    if cause.channel == Channel.TRANSFER or effect.channel not in FOLLOWERS:
        return False
    if effect.excess / len(effect.lanes) >= cause.excess / len(cause.lanes) / 2:
        return False
    window = effect.window
    if _shared(window, cause.window) < 0.7 * (window[1] - window[0]):
        return False
    coincides = _overlap(window, cause.window) >= 0.5
    if effect.channel == Channel.TRANSFER:
        nearby = coincides and len(effect.lanes) <= 3 * len(cause.lanes) + 1
        most = np.inf if cause.channel == Channel.PAGING else 3  # buffers fault too
        return effect.size < (most if nearby else 1) and cause.kind in (effect.kind, "degradation")
    coincides &= cause.channel != effect.channel or cause.kind == effect.kind
    return coincides and effect.lanes <= cause.lanes and cause.channel.category != IO


def _without_side_effects(faults: list[Fault]) -> list[Fault]:
    kept: list[Fault] = []
    for fault in sorted(faults, key=lambda fault: -fault.excess / len(fault.lanes)):
        cause = next((other for other in kept if _follows_from(fault, other)), None)
        if cause:
            cause.side_effects += fault.regions + fault.side_effects
        else:
            kept.append(fault)
    return kept


def _run_of(fault: Fault) -> tuple[float, float]:
    series = fault.regions[0].series
    return series.start[0], series.end[-1] - series.start[0]


def _is_warm_up(fault: Fault, lanes: int, warm_until: float) -> bool:
    (begin, run), (start, end) = _run_of(fault), fault.window
    early = end - begin <= thresholds.WARM_UP_SHARE * run
    if warm_until and early and start <= warm_until + 2 * fault.block_length:
        return True
    # The very first steps differ enough to be workloads of their own, and so are not slow.
    region = fault.regions[0]
    from_start = region.first[0] <= max(2, thresholds.WARM_UP_SHARE / 3 * len(region.series))
    return bool(early and from_start and len(fault.lanes) >= lanes / 2)


def _is_settling(fault: Fault, lanes: int) -> bool:
    """Cold processors run at a clock that they cannot keep."""
    (begin, run), (start, end) = _run_of(fault), fault.window
    whole = len(fault.lanes) == lanes and end >= begin + run - 2 * fault.block_length
    early = start - begin <= thresholds.SETTLING_SHARE * run and not fault.regions[0].drifts
    slight = fault.channel == Channel.RUNNING and fault.size < thresholds.SETTLING_EFFECT
    return fault.kind == "degradation" and whole and early and slight


def _is_shared_habit(fault: Fault, lanes: int) -> bool:
    """What the ranks all do together, at regular moments or a few times in all."""
    if fault.kind != "jitter" or lanes < 2 or len(fault.lanes) < 0.9 * lanes:
        return False
    count, (start, end) = len(fault.episodes), fault.window
    if sum(len(region.first) for region in fault.regions) < 0.7 * count * lanes:
        return False
    if count < 4:
        return fault.channel in (Channel.RUNNING, Channel.PAGING, Channel.BLOCKED, Channel.PAUSED)
    return fault.period is not None and end - start >= thresholds.THROUGHOUT * _run_of(fault)[1]


def _is_helpers_share(fault: Fault, witness: Witness) -> bool:
    """A rank makes way for the threads that move its data."""
    if (fault.kind, fault.channel) != ("degradation", Channel.QUEUED):
        return False
    small = fault.size < thresholds.HELPER_LOAD
    return small and witness.own_threads(fault.regions) >= fault.excess


def _program_faults(faults: list[Fault], series: list[Series], lanes: int) -> list[Fault]:
    """The slowdowns that are the program's own."""
    found, warm_until = [], 0.0
    # Only some ranks may do IO at all.
    io_lanes = Counter(each.channel for each in series)
    for fault in sorted(faults, key=lambda fault: fault.window):
        if fault.channel in (Channel.QUEUED, Channel.STOLEN):
            continue
        peers = io_lanes[fault.channel] if fault.channel.category == IO else lanes
        if _is_warm_up(fault, peers, warm_until):
            warm_until = max(warm_until, fault.window[1])
            found.append(fault)
        elif _is_shared_habit(fault, peers) or _is_settling(fault, lanes):
            found.append(fault)
        elif fault.diagnosis.cause == "more_work" and len(fault.lanes) == lanes:
            found.append(fault)  # more for all is no imbalance
    return found


def _shared_faults(
    timeline: Timeline, series: list[Series], tests: int
) -> tuple[list[list[Region]], list[Series]]:
    """What all of one channel's lanes share, then what those of each host do, and what is left."""
    channel = series[0].channel
    if channel.is_absence or channel == Channel.SURPLUS:
        return [], series
    found, series = split_shared(series, len(Channel))
    hosts: dict[str | None, list[Series]] = {}
    for each in series:
        hosts.setdefault(timeline.rank_of(each.lane).host, []).append(each)
    # A slow message shows at both its ends, whichever host is at fault.
    if len(hosts) > 1 and channel != Channel.TRANSFER:
        series = hosts.pop(None, [])
        for group in hosts.values():
            shared, left = split_shared(group, tests)
            found, series = found + shared, series + left
    return found, series


def _has_baseline(regions: list[Region], witness: Witness) -> bool:
    """A lane cannot be slower than itself from start to end: its times have two modes instead."""
    channel = regions[0].series.channel
    if channel.is_absence or channel == Channel.SURPLUS or regions[0].drifts:
        return True
    ranks = witness.timeline.lane_rank[[region.series.lane for region in regions]]
    share = np.median([len(region.blocks) / len(region.series) for region in regions])
    return bool(
        share < thresholds.NO_BASELINE or witness.excess.outliers[channel.category, ranks].any()
    )


def _lasting_fault(regions: list[Region], witness: Witness) -> Fault:
    diagnosis = diagnose(witness, regions)
    return Fault(
        "imbalance" if diagnosis.cause == "more_work" else "degradation", regions, diagnosis
    )


def find_faults(
    timeline: Timeline, series: list[Series], witness: Witness
) -> tuple[list[Fault], list[Region]]:
    """The faults, and the spikes that are only the machine's background noise."""
    lanes = int(timeline.active.sum())
    faults, spikes = [], []
    for channel in sorted({each.channel for each in series}):
        own = [each for each in series if each.channel == channel]
        lasting, own = _shared_faults(timeline, own, len(series))
        brief = []
        for each in own:
            regions, spiky = degradations(each, len(series))
            lasting += [[region] for region in regions]
            # Whatever happens in a lane's first block is its start-up.
            brief.append(spiky.only(spiky.stop > 1))
        faults += [
            _lasting_fault(each, witness) for each in lasting if _has_baseline(each, witness)
        ]
        if channel != Channel.SURPLUS:  # work that varies from step to step is no fault
            spikes += brief
            if lanes == len(brief) == 1 and (train := periodic_spikes(brief[0])):
                faults.append(Fault("jitter", [train], diagnose(witness, [train])))
                brief = [brief[0].only(~np.isin(brief[0].first, train.blocks))]
            for regions in find_jitter(
                [each.series for each in brief], brief, lanes, timeline.wall
            ):
                faults.append(Fault("jitter", regions, diagnose(witness, regions)))

    faults = _merged(faults)
    program = _program_faults(faults, series, lanes)
    program += [fault for fault in faults if _is_helpers_share(fault, witness)]
    faults = [fault for fault in faults if fault not in program]
    for fault in faults:
        if len(fault.regions) > 1 and fault.kind != "imbalance":
            fault.diagnosis = diagnose(witness, fault.regions)
    habits = {id(r.series): r.first for f in program if f.kind == "jitter" for r in f.regions}
    noise = [each.only(~np.isin(each.first, habits.get(id(each.series), []))) for each in spikes]
    faults = _without_side_effects(_without_clumps(_with_far_ends(faults)))
    return faults, [each for each in noise if len(each.first)]
