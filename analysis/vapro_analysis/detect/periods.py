"""Finds the period of spikes that keep one."""

from __future__ import annotations

import numpy as np
from scipy.special import bdtrc

from ..model.columns import Array

# Intervals within this share of the period count as periodic.
PERIOD_TOLERANCE = 0.15
# The share of spikes that must keep the period.
KEEP_PERIOD = 0.6
# Several trains of spikes come close to any period by chance, so they must keep one more exactly,
# and it takes more of them.
TRAIN_TOLERANCE = 0.03
KEEP_TRAIN = 0.55
MIN_TRAIN_SPIKES = 12
MAX_TRAINS = 4
TRAIN_CHANCE = 2e-4
# A longer period is the true one if this much more of the spikes keep it.
BETTER_KEPT = 0.15


def period_of_trains(times: Array, resolution: float) -> float | None:
    """The period that one or several interleaved trains of events keep exactly."""
    if len(times) < MIN_TRAIN_SPIKES:
        return None
    rate = len(times) / np.ptp(times)
    best, kept = None, 0.0
    for trains in range(1, min(2 * MAX_TRAINS, len(times) // 2) + 1):
        if trains > MAX_TRAINS and best is None:
            break
        gaps = np.sort(times[trains:] - times[:-trains])
        # The commonest gap, since stray spikes make shorter ones.
        near = np.searchsorted(gaps, gaps * (1 + 2 * TRAIN_TOLERANCE), "right")
        start = int(np.argmax(near - np.arange(len(gaps))))
        guess = float(np.median(gaps[start : near[start]]))
        tolerance = max(TRAIN_TOLERANCE * guess, resolution)
        due = times[times + guess < times[-1] + tolerance] + guess
        found = times[np.searchsorted(times, due - tolerance).clip(max=len(times) - 1)]
        close, chance = np.abs(found - due) <= tolerance, -np.expm1(-2 * tolerance * rate)
        is_better = close.mean() >= max(KEEP_TRAIN, kept + BETTER_KEPT)
        if is_better and bdtrc(close.sum() - 2, len(due), chance) < TRAIN_CHANCE:
            best, kept = guess + float((found - due)[close].mean()), float(close.mean())
    return best


def period_of(times: Array, resolution: float = 0.0) -> float | None:
    """The period of events that keep one, allowing for a few that are missing or extra."""
    times = np.unique(times)
    if exact := period_of_trains(times, resolution / 2):
        return exact
    gaps = np.diff(times)
    gaps = gaps[gaps > resolution / 2]
    if len(gaps) < 3:
        return None
    usual = float(np.median(gaps))
    tolerance = min(max(PERIOD_TOLERANCE * usual, resolution), usual / 4)
    close = np.abs(gaps - usual) <= tolerance
    # Random gaps fall that close to their median about this often.
    chance = max(1.5 * tolerance, resolution) / usual
    if close.mean() < KEEP_PERIOD:
        return None
    if not close.all() and bdtrc(close.sum() - 2, len(gaps), min(chance, 1)) > 0.01:
        return None
    return float(gaps[close].mean())
