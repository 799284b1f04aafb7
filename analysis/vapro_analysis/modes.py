"""Finds the modes of a state that belong to the program: those that the ranks enter together, over
and over. A mode that holds a stretch of time, or some ranks only, stays a suspect."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import median_filter

from . import thresholds
from .model.columns import Array, far_lag, group_order, runs, scatter

# The repeats that count as a repeat's surroundings.
BRIEF = 9


def _cuts(ordered: Array, depth: int = 3) -> Iterator[tuple[float, float]]:
    """The values that best split a sorted sample in two, and those halves again. With each, how
    far apart the two parts lie."""
    if depth == 0 or len(ordered) < 4 or ordered[-1] - ordered[0] < thresholds.MIN_MODE_GAP:
        return
    below = np.arange(1, len(ordered))
    lead = np.cumsum(ordered - ordered.mean())[:-1]
    best = int(np.argmax(lead**2 / (below * (len(ordered) - below)))) + 1
    distance = float(np.median(ordered[best:]) - np.median(ordered[:best]))
    yield float(ordered[best - 1] + ordered[best]) / 2, distance
    yield from _cuts(ordered[:best], depth - 1)
    yield from _cuts(ordered[best:], depth - 1)


def _recurs(mode: Array, slow: Array) -> bool:
    starts, stops = runs(mode)
    if len(starts) < 3 or stops[-1] - starts[0] < thresholds.THROUGHOUT * len(mode):
        return False
    # One slow stretch far longer than the rest is a fault that a pattern happens to resemble.
    lengths = np.subtract(*runs(slow)[::-1])
    if lengths.max() > max(3 * np.median(lengths), len(mode) / 12):
        return False
    gaps = np.diff(starts)
    regular = np.std(gaps) <= thresholds.PERIOD_TOLERANCE * np.mean(gaps)
    everywhere = np.diff(starts, prepend=0, append=len(mode)).max() < len(mode) / 3
    return bool(regular or (everywhere and np.mean(stops - starts) <= 3))


def _modes(level: Array, alone: bool) -> Array:
    mode = np.zeros(len(level), np.int64)
    for cut, distance in _cuts(np.sort(level)):
        slow = level > cut
        rare_is_slow = slow.mean() < 0.5
        if not slow.any() or (alone and slow.mean() < 0.2):
            continue  # one rank cannot show that its spikes are shared
        usual = level[slow != rare_is_slow]
        noise = max(
            scatter(usual), scatter(usual, int(far_lag(len(usual)))), thresholds.MIN_SCATTER
        )
        if distance > thresholds.SPIKE_SIGMAS * noise and _recurs(slow == rare_is_slow, slow):
            mode += slow
    return mode


def shared_modes(rank: Array, log_time: Array) -> Array:
    """Number the modes of one workload's repeats, which are in order of time on each rank."""
    counts = np.bincount(rank)
    usual = int(np.bincount(counts[counts > 0]).argmax())
    order = group_order(rank)
    rows = order[counts[rank[order]] == usual].reshape(-1, usual)
    mode = np.zeros(len(rank), np.int64)
    if usual < 2 * thresholds.MIN_REPEATS:
        return mode
    # A low quantile over the ranks rises only when nearly all of them do.
    shared = np.quantile(log_time[rows], 0.1, axis=0, method="lower")
    mode[rows] = found = _modes(shared, len(rows) == 1)
    # Brief modes are sought against their surroundings, so that a lasting fault cannot blur them.
    if not found.any() or np.subtract(*runs(found > found.min())[::-1]).max() <= BRIEF // 2:
        brief = _modes(shared - median_filter(shared, BRIEF, mode="mirror"), len(rows) == 1)
        if brief.any() and np.mean(found > 0) < 0.4:
            mode[rows] = brief
    return mode
