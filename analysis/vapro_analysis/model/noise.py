"""Estimates of a series' scatter and normal level, which faults in it do not move.

A series is a row of logarithms of times. NaN stands for a missing value.
"""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from .columns import Array, ratio, row_quantile

# Low enough to find the normal cluster in a run that is mostly slow, high enough to pass outliers.
NORMAL_QUANTILE = 0.15
# The normal cluster's half-width in standard deviations, which holds 99% of a normal distribution.
NORMAL_WIDTH = 2.5
# A normal variable's standard deviation, over the quantiles of its differences' sizes.
_PER_MEDIAN, _PER_QUARTILE = 1.048, 2.219
# The same over their mean, where they are capped at this quantile.
_CAP_QUANTILE, _PER_CAPPED_MEAN = 0.85, 0.968


def sigmas_for(chance: float) -> float:
    """How far a normal variable lies above its mean with that chance."""
    return -NormalDist().inv_cdf(min(max(chance, 1e-300), 0.5))


def far_lag(count: Array | int) -> Array:
    """A distance at which little noise is still correlated, and few pairs lie across a change."""
    return np.asarray(np.clip(count // 16, 1, 8))


def sigma_of_steps(quartile: Array, median: Array, count: Array) -> Array:
    """The standard deviation within a cluster, from the sizes of `count` differences.

    Where slow and normal values alternate at random, half of the differences are jumps between
    the two, and only the lower quartile still shows the scatter. It is the less exact estimate.
    """
    doubt = 1 + 5 / np.sqrt(np.maximum(count, 1))
    return np.asarray(np.minimum(_PER_MEDIAN * median, doubt * _PER_QUARTILE * quartile))


def _step_sizes(series: Array, lag: int) -> Array:
    """Differences at that lag. A shift touches few of them, and a trend is taken out."""
    steps = series[:, lag:] - series[:, :-lag]
    trend = np.nan_to_num(row_quantile(steps, 0.5))[:, None] if lag > 1 else 0
    return np.asarray(np.abs(steps - trend))


def scatter(series: Array, lag: int = 1) -> Array:
    """Each row's standard deviation within a cluster, which spikes do not raise."""
    sizes = _step_sizes(series, lag)
    count = np.sum(~np.isnan(sizes), axis=1)
    return np.nan_to_num(sigma_of_steps(row_quantile(sizes, 0.25), row_quantile(sizes, 0.5), count))


def whole_scatter(series: Array, lag: int = 1) -> Array:
    """Each row's standard deviation, which only rare spikes do not raise. It is the more exact."""
    sizes = _step_sizes(series, lag)
    capped = np.minimum(sizes, row_quantile(sizes, _CAP_QUANTILE)[:, None])
    return _PER_CAPPED_MEAN * ratio(np.nansum(capped, axis=1), np.sum(~np.isnan(sizes), axis=1))


def normal_level(series: Array, sigma: Array) -> Array:
    """The centre of each row's lowest cluster."""
    count = np.sum(~np.isnan(series), axis=1)
    low, third = row_quantile(series, NORMAL_QUANTILE), row_quantile(series, 0.34)
    centre = np.where(count > 1 / NORMAL_QUANTILE + 1, low, third)
    values = np.nan_to_num(series)
    for _ in range(5):
        normal = np.abs(series - centre[:, None]) <= NORMAL_WIDTH * sigma[:, None]
        centre = ratio(np.sum(values * normal, axis=1), normal.sum(axis=1))
    return centre
