"""Tells the slowdowns that are the program's own: warm-up, regular phases and helper threads."""

from __future__ import annotations

from collections import Counter

import numpy as np

from . import thresholds
from .blocks import Series
from .excess import Channel
from .faults import Fault
from .model.job import COMPUTE, IO
from .witness import Witness


def _first_blocks(series: Series) -> int:
    # The very first steps differ enough to be workloads of their own, and so are not slow.
    return int(max(2, thresholds.WARM_UP_SHARE / 3 * len(series)))


def warm_blocks(series: list[Series]) -> int:
    """How many first blocks are warm-up, going by most of one channel's lanes."""
    count = min(_first_blocks(each) + 1 for each in series)
    starts = [each.level[:count] - 3 * each.noise for each in series if len(each) > count]
    if len(starts) <= thresholds.FEW_LANES:
        return 0
    return count * bool(np.median(np.max(starts, axis=1)) > thresholds.SPIKE_EFFECT[COMPUTE])


def _is_warm_up(fault: Fault, lanes: int, warm_until: float, is_cold: bool) -> bool:
    (begin, run), (start, end) = fault.run, fault.window
    early = end - begin <= thresholds.WARM_UP_SHARE * run
    if warm_until and early and start <= warm_until + 2 * fault.block_length:
        return True
    region = fault.regions[0]
    from_start = region.first[0] <= _first_blocks(region.series)
    return bool(early and from_start and (is_cold or len(fault.lanes) >= lanes / 2))


def _is_settling(fault: Fault, lanes: int) -> bool:
    """Cold processors run at a clock that they cannot keep."""
    (begin, run), (start, end) = fault.run, fault.window
    whole = len(fault.lanes) == lanes and end >= begin + run - 2 * fault.block_length
    early = start - begin <= thresholds.SETTLING_SHARE * run and not fault.regions[0].drifts
    slight = fault.channel == Channel.RUNNING and fault.size < thresholds.SETTLING_EFFECT
    return fault.kind == "degradation" and whole and early and slight


def _is_shared_habit(fault: Fault, lanes: int) -> bool:
    """What the ranks all do together, at regular moments or a few times in all."""
    if fault.kind != "jitter" or lanes < 2 or len(fault.lanes) < thresholds.HABIT_RANKS * lanes:
        return False
    count, (start, end) = len(fault.episodes), fault.window
    if sum(len(region.first) for region in fault.regions) < thresholds.HABIT_SPIKES * count * lanes:
        return False
    if count < 4:
        return fault.channel in (Channel.RUNNING, Channel.PAGING, Channel.BLOCKED, Channel.PAUSED)
    return fault.period is not None and end - start >= thresholds.THROUGHOUT * fault.run[1]


def _is_helpers_share(fault: Fault, witness: Witness) -> bool:
    """A rank makes way for the threads that move its data."""
    if (fault.kind, fault.channel) != ("degradation", Channel.QUEUED):
        return False
    small = fault.size < thresholds.HELPER_LOAD
    return small and witness.own_threads(fault.regions) >= fault.excess


def program_faults(
    faults: list[Fault], series: list[Series], lanes: int, witness: Witness
) -> list[Fault]:
    """The slowdowns that are the program's own."""
    found, warm_until = [], 0.0
    compared = bool(witness.excess.normal and witness.excess.normal.lowered[COMPUTE].any())
    # Only some ranks may do IO at all.
    io_lanes = Counter(each.channel for each in series)
    cold = {c: warm_blocks([each for each in series if each.channel == c]) for c in io_lanes}
    for fault in sorted(faults, key=lambda fault: fault.window):
        if fault.channel in (Channel.QUEUED, Channel.STOLEN):
            found += [fault] * _is_helpers_share(fault, witness)
            continue
        peers = io_lanes[fault.channel] if fault.channel.category == IO else lanes
        if _is_warm_up(fault, peers, warm_until, cold[fault.channel] > 0):
            warm_until = max(warm_until, fault.window[1])
            found.append(fault)
        elif _is_shared_habit(fault, peers) or (_is_settling(fault, lanes) and not compared):
            found.append(fault)
        elif fault.diagnosis.cause == "more_work" and len(fault.lanes) == lanes:
            found.append(fault)  # more for all is no imbalance
    return found
