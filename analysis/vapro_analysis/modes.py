"""Finds the modes of a state that belong to the program: those that the ranks enter together, over
and over. A mode that holds a stretch of time, or some ranks only, stays a suspect."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from . import thresholds
from .columns import Array, group_order, runs, scatter


def _cuts(ordered: Array, depth: int = 3) -> Iterator[float]:
    """The values that best split a sorted sample in two, and those halves again."""
    if depth == 0 or len(ordered) < 4 or ordered[-1] - ordered[0] < thresholds.LASTING_EFFECT[0]:
        return
    below = np.arange(1, len(ordered))
    lead = np.cumsum(ordered - ordered.mean())[:-1]
    best = int(np.argmax(lead**2 / (below * (len(ordered) - below)))) + 1
    yield float(ordered[best - 1] + ordered[best]) / 2
    yield from _cuts(ordered[:best], depth - 1)
    yield from _cuts(ordered[best:], depth - 1)


def _recurs(mode: Array) -> bool:
    starts, stops = runs(mode)
    if len(starts) < 3 or stops[-1] - starts[0] < thresholds.THROUGHOUT * len(mode):
        return False
    gaps = np.diff(starts)
    regular = np.std(gaps) <= thresholds.PERIOD_TOLERANCE * np.mean(gaps)
    return bool(regular or np.mean(stops - starts) <= 3)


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
    for cut in _cuts(np.sort(shared)):
        slow = shared > cut
        rare_is_slow = slow.mean() < 0.5
        if not slow.any() or (len(rows) == 1 and slow.mean() < 0.2):
            continue  # one rank cannot show that its spikes are shared
        noise = max(scatter(shared[slow != rare_is_slow]), thresholds.MIN_SCATTER)
        distance = np.median(shared[slow]) - np.median(shared[~slow])
        if distance > thresholds.SPIKE_SIGMAS * noise and _recurs(slow == rare_is_slow):
            mode[rows] += slow
    return mode
