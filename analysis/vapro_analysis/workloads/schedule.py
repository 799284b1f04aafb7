"""Finds what a program plans in a series of step times: long steps at multiples, and stages.

A machine's faults follow the clock. Only the program counts steps.
"""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

import numpy as np
from scipy.special import bdtrc

from ..model.columns import Array, running_median
from ..model.noise import NORMAL_WIDTH, scatter
from ..settings import MIN_REPEATS

SURROUNDINGS = 11
# A long step takes this much more than those around it, as a logarithm.
LONG = 0.1
# So many of the multiples must be long. Noise can hide a few.
KEPT_SHARE = 0.9
MIN_MULTIPLES = 3
BY_CHANCE = 1e-4
CANDIDATES = 4

# A series is cut into this many parts to find its plateaus, of which each must fill a few.
PARTS, MIN_PARTS = 60, 5
# The least rise from one plateau to the next, as a logarithm. A plateau varies by less.
RISE = 0.12
# One rise is what a fault looks like too.
MIN_PLATEAUS = 3


def _long_steps(times: Array) -> Array:
    level = np.log(np.maximum(times, 1e-12))
    lower = np.minimum(level, np.roll(level, 1))  # so that every second step may be long
    sigma = float(scatter(level[None], 2)[0])
    around = np.minimum(running_median(level, SURROUNDINGS), running_median(lower, 5) + sigma)
    return np.asarray(level - around > max(LONG, NORMAL_WIDTH * sigma))


def _commonest(values: Array, most: int) -> list[int]:
    return [value for value, _ in Counter(values.tolist()).most_common(most)]


def long_multiples(
    first: Array, last: Array, times: Array, any_phase: bool
) -> tuple[int, Array] | None:
    """A period at all of whose multiples the steps are long, and which intervals those are.

    An interval runs from step `first` to step `last`. The long one may come just before or after
    the multiple, or anywhere with `any_phase`, which is for steps that were only counted.
    """
    if len(times) < SURROUNDINGS:
        return None
    is_long = _long_steps(times)
    ends = last[is_long]
    if len(ends) < MIN_MULTIPLES:
        return None
    best: tuple[int, Array] | None = None
    most = 0
    gaps = np.concatenate([ends[lag:] - ends[:-lag] for lag in (1, 2, 3)])
    for gap in {*_commonest(gaps[gaps > 1], CANDIDATES), *_commonest(gaps[: len(ends) - 1], 1)}:
        anchors = [last, first - 1, last + 1]
        if any_phase and gap > 1:
            anchors.append(last - _commonest(ends % gap, 1)[0])
        for anchor in anchors if gap > 1 else ():
            period = _commonest(np.gcd(anchor[is_long], gap), 1)[0]
            is_due = anchor % period == 0
            due, hits = int(is_due.sum()), int((is_due & is_long).sum())
            if hits < max(MIN_MULTIPLES, KEPT_SHARE * due, most + 1) or due > 0.6 * len(times):
                continue
            others = (len(ends) - hits + 1) / (len(times) - due + 1)
            if bdtrc(hits - 1, due, others) < BY_CHANCE:
                best, most = (period, is_due), hits
    return best


def plateaus(times: Array) -> list[int]:
    """Where each begins, if the whole series climbs in flat stages. Otherwise it is empty."""
    if len(times) < MIN_PLATEAUS * MIN_PARTS * MIN_REPEATS:
        return []
    level = np.log(np.maximum(times, 1e-12))
    edges = np.linspace(0, len(level), min(PARTS, len(level) // 3) + 1).astype(int)
    parts = np.array([np.median(level[low:high]) for low, high in pairwise(edges)])
    # The first part may be warm-up, and a part that holds a rise belongs to neither side.
    cuts = [1, *(2 + np.flatnonzero(np.abs(np.diff(parts[1:])) > RISE / 2)), len(parts)]
    flats = [(low, high) for low, high in pairwise(cuts) if high - low > 1]
    heights = [float(np.median(parts[low:high])) for low, high in flats]
    are_flat = all(
        high - low >= MIN_PARTS and np.ptp(parts[low:high]) < RISE for low, high in flats
    )
    if len(flats) < MIN_PLATEAUS or not are_flat or np.diff(heights).min() < RISE:
        return []
    starts = [0]
    for (before, after), pair in zip(pairwise(flats), pairwise(heights), strict=True):
        low, high = edges[before[1] - 1], edges[after[0] + 1]
        starts.append(int(low + np.sum(level[low:high] < np.mean(pair))))
    return starts
