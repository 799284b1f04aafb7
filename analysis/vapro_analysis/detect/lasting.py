"""The scan for lasting changes: stretches in which a series is above the rest of itself.

A series is a row of logarithms of time over expected time. Its values come first, and NaN pads it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, best_run, ratio, row_quantile, running_median
from ..model.noise import NORMAL_QUANTILE, NORMAL_WIDTH, far_lag, sigmas_for, whole_scatter

# Fewer slow bins in a row are a spike.
MIN_LASTING_BINS = 4
# Each length of stretch that is tried is this much longer than the last.
LENGTH_STEP = 1.25
MAX_STRETCHES = 8
# Noise that wanders more slowly than this cannot be told from a change.
MAX_CORRELATION = 0.95
# No real timing averages out to better than this in one bin.
LEAST_SIGMA = 0.003
# Among so few values, a change of so many sigmas is left out when the noise is fitted.
FEW_VALUES, LIKELY_SIGMAS = 400, 2.0
# No noise wanders this far: by a factor, and by so many times the scatter between neighbours.
PLAIN_RISE, PLAIN_SIGMAS = float(np.log(3)), 4.0


@dataclass
class Noise:
    """For each row, a first-order autoregressive model."""

    sigma: Array
    inflation: Array  # of the variance of a long mean, because neighbours are correlated

    @property
    def between_neighbours(self) -> Array:
        """The scatter from one bin to the next, without the slow wandering."""
        return np.asarray(self.sigma / np.sqrt((self.inflation + 1) / 2))

    def variance_of_mean(self, count: Array) -> Array:
        count = np.maximum(count, 1)
        return np.asarray(
            self.sigma[:, None] ** 2 * np.minimum(self.inflation[:, None], count) / count
        )

    def take(self, rows: Array) -> Noise:
        return Noise(self.sigma[rows], self.inflation[rows])


def fit_noise(series: Array) -> Noise:
    """From differences at a near and a far lag, which a change in level hardly touches."""
    count = np.sum(~np.isnan(series), axis=1)
    lag = int(far_lag(int(np.median(count))))
    near = np.maximum(whole_scatter(series), LEAST_SIGMA)
    far = np.maximum(whole_scatter(series, lag), LEAST_SIGMA)
    # Each row's estimate is loose, so none may claim less noise than the typical row has.
    growth = np.maximum((far / near) ** 2, np.median((far / near) ** 2))
    near = np.maximum(near, np.median(near))
    # To err on the safe side, take the estimates' upper limits.
    doubt = 1 / np.sqrt(count.sum())
    near, growth = near * (1 + 2 * doubt), growth * (1 + 6 * doubt)
    candidates = np.linspace(0, MAX_CORRELATION, 96)
    correlation = np.interp(growth, (1 - candidates**lag) / (1 - candidates), candidates) * (
        lag > 1
    )
    return Noise(near / np.sqrt(1 - correlation), (1 + correlation) / (1 - correlation))


def without_spikes(series: Array, sigma: Array) -> Array:
    """Values far from their neighbours' median are pulled in, so that heavy tails do not count."""
    filled = np.where(np.isnan(series), row_quantile(series, 0.5)[:, None], series)
    trend = running_median(filled, 2 * MIN_LASTING_BINS - 1)
    width = NORMAL_WIDTH * sigma[:, None]
    return np.asarray(trend + np.clip(series - trend, -width, width))


def _best_windows(
    values: Array, is_free: Array, noise: Noise, least: float, least_rest: Array | None
) -> tuple[Array, Array, Array]:
    """For each row, the window that most clearly tops the other free bins, and its sigmas.

    `least_rest` is how many those must be. With None, windows are compared with 0 instead.
    """
    rows, width = values.shape
    total, count = np.zeros((2, rows, width + 1))
    np.cumsum(np.where(is_free, values, 0), axis=1, out=total[:, 1:])
    np.cumsum(is_free, axis=1, out=count[:, 1:])
    best, (first, stop) = np.zeros(rows), np.zeros((2, rows), np.int64)
    length = MIN_LASTING_BINS
    while length <= width:
        starts = np.union1d(np.arange(0, width - length, max(length // 8, 1)), width - length)
        inside = count[:, starts + length] - count[:, starts]
        outside = count[:, -1:] - inside
        summed = total[:, starts + length] - total[:, starts]
        rise, variance = ratio(summed, inside), noise.variance_of_mean(inside)
        is_allowed = inside >= MIN_LASTING_BINS
        if least_rest is not None:
            rise -= ratio(total[:, -1:] - summed, outside)
            variance += noise.variance_of_mean(outside)
            is_allowed &= outside >= least_rest[:, None]
        sigmas = rise / np.sqrt(variance) * (is_allowed & (rise >= least))
        column = sigmas.argmax(axis=1)
        highest = sigmas[np.arange(rows), column]
        better = highest > best
        best[better], first[better] = highest[better], starts[column[better]]
        stop[better] = first[better] + length
        length = max(int(length * LENGTH_STEP), length + 1)
    return first, stop, best


def _without_clearest_rise(series: Array, noise: Noise, least: float) -> Array:
    is_known, column = ~np.isnan(series), np.arange(series.shape[1])
    least_rest = np.full(len(series), MIN_LASTING_BINS)
    first, stop, sigmas = _best_windows(series, is_known, noise, least, least_rest)
    level = series.copy()
    for row in np.flatnonzero(sigmas > LIKELY_SIGMAS):
        bins = _exact_edges(series[row], is_known[row], first[row], stop[row], noise.sigma[row])
        is_outside = is_known[row] & ~np.isin(column, bins)
        if len(bins) >= MIN_LASTING_BINS and is_outside.any():
            level[row, bins] -= np.median(series[row, bins]) - np.median(series[row, is_outside])
    return level


def fit_noise_around_changes(series: Array, least: float) -> Noise:
    """In a few short series, the edges of a large change would pass for noise that wanders."""
    noise = fit_noise(series)
    if series.size > FEW_VALUES:
        return noise
    level = _without_clearest_rise(series, noise, least)
    return fit_noise(-_without_clearest_rise(-level, noise, least))


def _exact_edges(
    values: Array, is_free: Array, first: int, stop: int, sigma: float, from_zero: bool = False
) -> Array:
    """The bins of the stretch that a window roughly covers."""
    free = np.flatnonzero(is_free)
    inside = (free >= first) & (free < stop)
    floor = 0.0 if from_zero else values[free[~inside]].mean()
    half = (values[free[inside]].mean() - floor) / 2
    cap = max(half, 2 * sigma)
    low, high = best_run(np.clip(values[free] - floor - half, -cap, cap))
    return free[low:high]


def _is_plain(values: Array, is_free: Array, first: Array, stop: Array, noise: Noise) -> Array:
    """Whether each row's window is too high to be noise, whatever the fitted noise says.

    A long, steep drift inflates the fitted noise so much that it is no longer significant.
    """
    column = np.arange(values.shape[1])
    is_inside = (column >= first[:, None]) & (column < stop[:, None])
    inside, outside = (
        ratio(np.where(own, values, 0).sum(axis=1), own.sum(axis=1), np.nan)
        for own in (is_free & is_inside, is_free & ~is_inside)
    )
    least = np.maximum(PLAIN_RISE, PLAIN_SIGMAS * noise.between_neighbours)
    return np.asarray(inside - outside > least)


def scan(
    series: Array, noise: Noise, least: float, alarm: float, *, from_zero: bool = False
) -> tuple[Array, Array]:
    """The bins that are in a slow stretch, and each row's level outside those stretches.

    `least` is the smallest rise that counts. `alarm` is the chance of any false stretch.
    With `from_zero`, the level outside is known to be 0.
    """
    values, is_free = without_spikes(series, noise.sigma), ~np.isnan(series)
    count = is_free.sum(axis=1)
    # Some of the run must be left to compare with, or a brief dip would make all the rest slow.
    least_rest = np.maximum(0.8 * NORMAL_QUANTILE * count, MIN_LASTING_BINS)
    # Windows overlap, so there are about as many independent ones as bins.
    bar = sigmas_for(alarm / max(count.sum(), 1))
    lowest = 0.0 if from_zero else np.fmin.reduce(values, axis=1)
    rows = np.flatnonzero(np.fmax.reduce(values, axis=1) - lowest >= least)
    for _ in range(MAX_STRETCHES):
        if not len(rows):
            break
        own = noise.take(rows)
        first, stop, sigmas = _best_windows(
            values[rows], is_free[rows], own, least, None if from_zero else least_rest[rows]
        )
        is_plain = _is_plain(values[rows], is_free[rows], first, stop, own) & (not from_zero)
        found = []
        for index in np.flatnonzero((sigmas > bar) | is_plain):
            row = rows[index]
            bins = _exact_edges(
                values[row], is_free[row], first[index], stop[index], own.sigma[index], from_zero
            )
            if len(bins) and (from_zero or len(bins) <= is_free[row].sum() - MIN_LASTING_BINS):
                is_free[row, bins] = False
                found.append(row)
        rows = np.array(found, np.int64)
    floor = ratio(np.sum(np.where(is_free, values, 0), axis=1), is_free.sum(axis=1))
    return ~is_free & ~np.isnan(series), floor * (not from_zero)
