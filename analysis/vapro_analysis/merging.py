"""Makes one fault of what several lanes show, and of a fault and its side effects."""

from __future__ import annotations

import numpy as np

from . import thresholds
from .excess import Channel
from .faults import Fault
from .jitter import episodes
from .model.job import IO

# The channels in which a fault can be another's side effect.
FOLLOWERS = (Channel.RUNNING, Channel.TRANSFER)


def _shared(a: tuple[float, float], b: tuple[float, float]) -> float:
    return max(min(a[1], b[1]) - max(a[0], b[0]), 0.0)


def _overlap(a: tuple[float, float], b: tuple[float, float]) -> float:
    return _shared(a, b) / max(max(a[1], b[1]) - min(a[0], b[0]), 1e-12)


def _same_spikes(one: Fault, other: Fault) -> bool:
    """Whether they come together, or are so alike that one culprit may have moved about."""
    if one.channel != Channel.RUNNING or abs(np.log(one.size / other.size)) < thresholds.SAME_SPIKE:
        return True
    counts = len(one.episodes), len(other.episodes)
    return len(episodes(one.regions + other.regions)) < sum(counts) - 0.8 * min(counts)


def merged(faults: list[Fault]) -> list[Fault]:
    groups: list[tuple[Fault, tuple[float, float], float, float | None]] = []
    for fault in sorted(faults, key=lambda fault: -fault.excess):
        window, size, period = fault.window, fault.size, fault.period
        for seed, seed_window, seed_size, seed_period in groups:
            alike = (seed.kind, seed.channel) == (fault.kind, fault.channel)
            alike &= not (seed.regions[0].is_shared and fault.lanes & seed.lanes)
            if not alike or seed.diagnosis.cause != fault.diagnosis.cause:
                continue
            if period and seed_period and abs(period / seed_period - 1) > thresholds.SAME_PERIOD:
                continue
            if fault.kind == "jitter" and not _same_spikes(seed, fault):
                continue
            spread = thresholds.MERGED_SPREAD[fault.channel.category]
            vague = (fault.kind, fault.diagnosis.cause) == ("degradation", "unknown")
            if (
                _overlap(window, seed_window) >= thresholds.SAME_WINDOW[vague]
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
        brief = fault.kind == "degradation" and end - start < fault.run[1] / 10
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
        near = [
            f
            for f in lasting
            if echoes and _overlap(f.window, fault.window) >= thresholds.SAME_WINDOW[1]
        ]
        if near:
            near[0].side_effects += fault.regions
        else:
            kept.append(fault)
    return kept


def _with_paging_calls(faults: list[Fault]) -> list[Fault]:
    """A rank that pages wherever it is does so in its calls too, however much that costs."""
    paging = [f for f in faults if f.channel == Channel.PAGING]
    kept = []
    for fault in faults:
        found = fault.channel, fault.diagnosis.cause, fault.diagnosis.remedy
        near = [
            f
            for f in paging
            if found == (Channel.TRANSFER, "page_faults", "")
            and fault.lanes <= f.lanes
            and _shared(fault.window, f.window) > 0
        ]
        if near:
            near[0].side_effects += fault.regions + fault.side_effects
        else:
            kept.append(fault)
    return kept


def _follows_from(effect: Fault, cause: Fault) -> bool:
    """A rank that loses its core also loses its caches. A slow core copies messages slowly, and a
    late rank exposes transfers that used to overlap."""
    if cause.diagnosis.remedy == "buffers" and effect.channel == Channel.PAGING:
        # A sample spans a call and the computation beside it, so both get some of its faults.
        together = _overlap(effect.window, cause.window) >= thresholds.SAME_WINDOW[0]
        return together and effect.lanes <= cause.lanes
    if cause.channel == Channel.TRANSFER or effect.channel not in FOLLOWERS:
        return False
    if effect.excess / len(effect.lanes) >= cause.excess / len(cause.lanes) / 2:
        return False
    window = effect.window
    if _shared(window, cause.window) < thresholds.DURING_ITS_CAUSE * (window[1] - window[0]):
        return False
    coincides = _overlap(window, cause.window) >= thresholds.SAME_WINDOW[0]
    if effect.channel == Channel.TRANSFER:
        # Whether page faults strike a call or the computation beside it can change with time.
        coincides |= cause.channel == Channel.PAGING and bool(effect.lanes & cause.lanes)
        nearby = coincides and len(effect.lanes) <= 3 * len(cause.lanes) + 1
        # Buffers fault too, and the threads that move them wait for the same core.
        most = np.inf if cause.channel in (Channel.PAGING, Channel.QUEUED) else 3
        return effect.size < (most if nearby else 1) and cause.kind in (effect.kind, "degradation")
    # A core that is slow already and then slows further is one fault.
    coincides |= effect.diagnosis.cause == cause.diagnosis.cause == "slow_core"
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


def with_side_effects(faults: list[Fault]) -> list[Fault]:
    """The faults that no other accounts for."""
    return _without_side_effects(_without_clumps(_with_paging_calls(_with_far_ends(faults))))
