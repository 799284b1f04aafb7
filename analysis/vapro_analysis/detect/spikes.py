"""The test for spikes: are the highest values a fault, or the tail that all timings have?

A tail thins out evenly, and falls on all ranks alike. So spikes are a fault if they favour a rank,
or stand apart from the values below them, or crowd at one height.
Heights are in standard deviations.
"""

from __future__ import annotations

import numpy as np
from scipy.special import bdtrc

from ..model.columns import Array, each_group, run_starts
from .periods import period_of
from .tails import gap_bar, outlier_bar

SPIKE_SIGMAS = 5.0
# The ways in which spikes can be a fault share the chance of a false alarm equally.
WAYS = 4
# One cause's spikes are equal to within this factor, or this many standard deviations.
EQUAL_FACTOR, EQUAL_SIGMAS = 1.25, 5.0
# A tail puts less than this share of two neighbouring bands of heights in the upper one.
UPPER_BAND_SHARE = 0.45
# Up to this many ranks cannot show that one has more than its share, unless it has very many.
FEW_RANKS = 4


def _peaks(height: Array, is_spike: Array) -> tuple[Array, Array, Array]:
    """The row, first bin and height of each run of spikes. A run is one piece of evidence."""
    row, column = np.nonzero(is_spike)
    firsts = np.flatnonzero(run_starts(row) | run_starts(column - np.arange(len(column))))
    return row[firsts], column[firsts], np.maximum.reduceat(height[row, column], firsts)


def _favoured_bar(own: Array, everyone: Array, share: float, alarm: float) -> float | None:
    """The height from which a rank has more than its share of spikes. Both arrays are sorted."""
    count = np.arange(len(own), 0, -1)
    total = len(everyone) - np.searchsorted(everyone, own)
    chance = bdtrc(count - 1, total, share)
    best = int(np.argmin(chance))
    return float(own[best]) if chance[best] * np.log2(2 * len(own)) < alarm else None


def _crowd_bar(peaks: Array, everything: Array, alarm: float) -> float | None:
    """The height from which spikes crowd far more closely than the values just below them."""
    lows = np.unique(np.quantile(peaks, np.linspace(0, 1, 64), method="lower"))
    lows = np.union1d(lows, np.sort(peaks)[-64:])
    width = np.maximum((EQUAL_FACTOR - 1) * lows, np.minimum(EQUAL_SIGMAS, lows / 2))
    ordered = np.sort(everything)
    below, at, above = (np.searchsorted(ordered, lows + side * width) for side in (-1, 0, 1))
    chance = bdtrc(above - at - 1, above - below, UPPER_BAND_SHARE)
    best = int(np.argmin(chance))
    return float(lows[best] - width[best] / 2) if chance[best] * 8 < alarm else None


def _is_periodic(bins: Array, rows: int) -> bool:
    """Noise keeps no period."""
    return rows <= FEW_RANKS and len(bins) > 5 and period_of(bins.astype(float), 1) is not None


def find_spikes(height: Array, least: Array, alarm: float) -> tuple[Array, Array]:
    """The spikes of ranks that stand out, and those that are a fault wherever they fall.

    `height` is by rank and bin, and NaN where nothing is tested. `least` is by rank.
    """
    is_spike = height >= np.maximum(least, SPIKE_SIGMAS)[:, None]
    own, anywhere = np.zeros((2, *height.shape), bool)
    if not is_spike.any():
        return own, anywhere
    row, column, peak = _peaks(height, is_spike)
    tested = np.sum(~np.isnan(height), axis=1)
    everyone, spiky_rows = np.sort(peak), int(np.count_nonzero(tested))
    for number, rows in each_group(row) if spiky_rows > 1 else ():
        share, bar = tested[number] / tested.sum(), None
        if len(rows) > 1:
            bar = _favoured_bar(np.sort(peak[rows]), everyone, share, alarm / WAYS / spiky_rows)
        if bar is None and _is_periodic(column[rows], spiky_rows):
            bar = float(np.median(peak[rows])) / 2
        if bar is not None:
            own[number] = is_spike[number] & (height[number] >= bar)

    rest = np.where(own.any(axis=1)[:, None], np.nan, height)
    is_spike &= ~np.isnan(rest)
    if is_spike.any():
        worst = np.fmax.reduce(rest, axis=0)
        worst, lowest = np.sort(worst[~np.isnan(worst)])[::-1], float(rest[is_spike].min())
        peak = _peaks(rest, is_spike)[2]
        others = rest[(rest > SPIKE_SIGMAS / 2) & ~is_spike]
        bars = (
            gap_bar(worst, lowest, alarm / WAYS),
            outlier_bar(worst, rest, lowest, alarm / WAYS),
            _crowd_bar(peak, np.append(peak, others), alarm / WAYS),
        )
        anywhere = is_spike & (rest >= min((bar for bar in bars if bar), default=np.inf))
    return own, anywhere
