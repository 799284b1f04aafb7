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


def scatter(series: Array, lag: int = 1, *, bimodal: bool = True) -> Array:
    """Each row's standard deviation, from differences at that lag. Shifts and trends do not count.

    If it may be `bimodal`, this is the deviation within a mode.
    """
    steps = series[:, lag:] - series[:, :-lag]
    count = np.sum(~np.isnan(steps), axis=1)
    trend = np.nan_to_num(row_quantile(steps, 0.5))[:, None] * (lag > 1)
    sizes = np.abs(steps - trend)
    median = row_quantile(sizes, 0.5)
    if not bimodal:
        return np.nan_to_num(_PER_MEDIAN * median)
    return np.nan_to_num(sigma_of_steps(row_quantile(sizes, 0.25), median, count))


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
