"""Puts the two tests together for a set of series, and sorts their bins into faults and noise."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ..model.columns import Array, ratio, row_quantile
from ..model.noise import NORMAL_WIDTH, far_lag, normal_level, scatter, whole_scatter
from ..settings import MIN_BINS, MIN_SCATTER
from .drift import find_drift
from .episodes import lasting_episodes
from .lasting import Noise, fit_noise_around_changes, scan
from .series import Packing
from .spikes import SPIKE_SIGMAS, find_spikes

# Healthy ranks scatter alike, to within this factor.
NOISIER_THAN_PEERS = 2.0
# A handful of bins cannot show their own noise, so they are held to what a quiet job does.
QUIET_SIGMA = 0.06
BELOW_SHARE = 0.05
# With this share of a series above its normal cluster, it has a second mode.
SLOW_SHARE = 0.25


@dataclass
class Limits:
    lasting: float  # the least rise of a stretch's level
    spike: float | None  # and of a spike's; None where spikes are no fault
    alarm: float  # for each test
    alike: bool = False  # whether the rows should be equally noisy
    from_zero: bool = False  # whether the normal level is known to be 0


@dataclass
class Stretch:
    row: int
    columns: Array
    floor: float  # the level that it rose from
    drifts: bool = False


@dataclass
class Judged:
    """The masks are by row and column."""

    floor: Array  # each row's normal level
    sigma: Array
    own_spikes: Array  # of rows that stand out
    other_spikes: Array  # a fault wherever they fall
    noise: Array  # spikes that may be chance
    stretches: list[Stretch] = field(default_factory=list)


def _of_fast_mode(packed: Array, sigma: Array) -> Array:
    """Where nearly half of a lone series is slow, its differences overstate the scatter.

    The values below the normal level still show it.
    """
    level = normal_level(packed, sigma)[0]
    below = level - packed[packed < level]
    if len(below) < 2 * MIN_BINS or np.mean(packed > level + NORMAL_WIDTH * sigma) < SLOW_SHARE:
        return sigma
    return np.asarray(np.clip(np.sqrt(np.mean(below**2)), MIN_SCATTER, sigma))


def spike_sigma(packed: Array, alike: bool) -> Array:
    count = np.sum(~np.isnan(packed), axis=1)
    sigma = np.maximum(scatter(packed), scatter(packed, int(far_lag(int(np.median(count))))))
    sigma = np.maximum(sigma, MIN_SCATTER)
    # A fault only adds time. With many values far below the cluster, it is the work that varies.
    far_below = packed < (normal_level(packed, sigma) - SPIKE_SIGMAS * sigma)[:, None]
    sigma = np.where(
        far_below.sum(axis=1) > BELOW_SHARE * count, np.maximum(sigma, whole_scatter(packed)), sigma
    )
    if len(packed) == 1 and count[0] < MIN_BINS:
        sigma = np.minimum(sigma, QUIET_SIGMA)
    elif len(packed) == 1:
        sigma = _of_fast_mode(packed, sigma)
    typical = np.quantile(sigma, 0.5, method="lower")
    # Spikes that are so many as to pass for noise show against the other ranks.
    sigma = np.where(alike & (sigma > NOISIER_THAN_PEERS * typical), typical, sigma)
    return np.asarray(np.maximum(sigma, typical))


def _confirmed(is_slow: Array, control: Array, packed: Array, floor: Array) -> Array:
    """Drops the rows that only seem slower because their peers became faster."""
    rows = np.flatnonzero(is_slow.any(axis=1))
    if not len(rows):
        return is_slow
    inside, past = is_slow[rows], control[rows]
    rise = row_quantile(np.where(inside, packed[rows], np.nan), 0.5) - floor[rows]
    own_rise = row_quantile(np.where(inside, past, np.nan), 0.5)
    own_rise -= row_quantile(np.where(inside, np.nan, past), 0.5)
    count, total = inside.sum(axis=1), np.sum(~np.isnan(past), axis=1)
    error = scatter(past) * np.sqrt(1 / count + ratio(np.ones(len(rows)), total - count))
    is_slow = is_slow.copy()
    is_slow[rows[own_rise + error < rise / 2]] = False
    return is_slow


def _only_slow_bins(is_slow: Array, packed: Array, floor: Array, sigma: Array) -> Array:
    """Where a stretch is high enough to tell its bins one by one, its normal ones are left out."""
    rows = np.flatnonzero(is_slow.any(axis=1))
    height = (packed[rows] - floor[rows, None]) / sigma[rows, None]
    is_clear = row_quantile(np.where(is_slow[rows], height, np.nan), 0.75) > 2 * SPIKE_SIGMAS
    is_slow = is_slow.copy()
    is_slow[rows[is_clear]] &= height[is_clear] > SPIKE_SIGMAS / 2
    return is_slow


def _stretches(
    row: int, values: Array, is_slow: Array, floor: float, noise: Noise
) -> list[Stretch]:
    known = np.flatnonzero(~np.isnan(values))
    found, earliest = [], 0
    for first, stop in lasting_episodes(is_slow[known]):
        stretch = Stretch(row, known[first:stop], floor)
        sigma = float(noise.between_neighbours[row])
        if drift := find_drift(values[known[earliest:stop]], first - earliest, sigma):
            stretch = Stretch(row, known[earliest + drift[0] : stop], min(drift[1], floor), True)
        found.append(stretch)
        earliest = stop
    return found


def judge(series: Array, limits: Limits, control: Array, is_spike_tested: Array) -> Judged:
    """`control` is the series against its own past alone, where `series` is against its peers.

    `is_spike_tested` leaves out columns in which spikes are normal.
    """
    packing = Packing(~np.isnan(series))
    packed = packing.pack(series)
    noise, sigma = (
        fit_noise_around_changes(packed, limits.lasting),
        spike_sigma(packed, limits.alike),
    )
    is_slow, floor = scan(packed, noise, limits.lasting, limits.alarm, from_zero=limits.from_zero)
    if not limits.from_zero:
        is_slow = _confirmed(is_slow, packing.pack(control), packed, floor)
        normal = normal_level(np.where(is_slow, np.nan, packed), sigma)
        # Frequent spikes raise the mean, and the normal cluster stays where it is.
        floor = np.where(is_slow.any(axis=1) & (floor < normal + sigma), floor, normal)
    is_slow = packing.unpack(_only_slow_bins(is_slow, packed, floor, sigma))

    own, other, chance = np.zeros((3, *series.shape), bool)
    if limits.spike is not None:
        rise = np.where(is_slow | ~is_spike_tested, np.nan, series - floor[:, None])
        own, other = find_spikes(rise / sigma[:, None], limits.spike / sigma, limits.alarm)
        # Scatter that goes as far down as up is no loss.
        dips = row_quantile(control, 0.5)[:, None] - control
        deepest = np.fmax.reduce(np.where(is_slow, np.nan, dips), axis=None)
        bar = np.maximum(SPIKE_SIGMAS * sigma, limits.spike)
        bar = np.fmax(bar, deepest) if len(series) > 1 else bar
        chance = (rise >= bar[:, None]) & ~own & ~other

    judged = Judged(floor, sigma, own | is_slow, other, chance)
    for row in np.flatnonzero((is_slow | own | other).any(axis=1)).tolist():
        flagged = judged.own_spikes[row] | other[row]
        for stretch in _stretches(row, series[row], flagged, float(floor[row]), noise):
            judged.stretches.append(stretch)
            # The bins at a stretch's ends may hold a part of it.
            near = slice(max(stretch.columns[0] - 1, 0), stretch.columns[-1] + 2)
            for mask in (judged.own_spikes, other, chance):
                mask[row, near] = False
    return judged
