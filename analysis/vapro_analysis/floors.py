"""Finds a series' true floor where a small fault or a drift has crept into its baseline."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from . import thresholds
from .blocks import Series
from .excess import Channel
from .model.columns import Array
from .regions import Region


def _without_spikes(series: Series) -> Array:
    trend = median_filter(series.level, 7, mode="mirror")
    return np.asarray(trend + np.clip(series.level - trend, -2 * series.noise, 2 * series.noise))


def settled(series: Series) -> Series:
    """The series measured from its lowest plateau, if that is clearly below its baseline."""
    width = int(thresholds.NORMAL_QUANTILE * len(series))
    if width < 2 * thresholds.MIN_LASTING_BLOCKS or series.channel.is_absence:
        return series
    # A quick transfer had begun before its call, and less work is only a peer's surplus.
    if series.channel in (Channel.TRANSFER, Channel.SURPLUS):
        return series
    level, error = _without_spikes(series), series.noise * series.wander / np.sqrt(width)
    smooth = uniform_filter1d(level, width, mode="reflect")
    low = smooth < smooth.min() + 3 * error
    if (floor := float(level[low].mean())) >= -3 * error:
        return series
    return replace(series.measured_from(np.expm1(floor)), normal_share=min(low.mean(), 0.5))


def _hinge(size: Array, weight: Array, time: Array, starts: Array) -> tuple[int, float, float]:
    """The best fit that is level and then rises: where it bends, its level, and its error."""
    rise = np.maximum(time - time[starts, None], 0)
    centred = rise - (rise @ weight / weight.sum())[:, None]
    slope = centred * weight @ size / np.maximum(centred**2 @ weight, 1e-30)
    floor = (size - slope[:, None] * rise) @ weight / weight.sum()
    error = (size - floor[:, None] - slope[:, None] * rise) ** 2 @ weight
    best = int(np.argmin(np.where(slope > 0, error, np.inf)))
    return int(starts[best]), float(floor[best]), float(error[best]) if slope[best] > 0 else np.inf


def _step_error(size: Array, weight: Array) -> float:
    """The error of the best fit with two levels."""
    centred = size - np.average(size, weights=weight)
    moment, before = np.cumsum(centred * weight)[:-1], np.cumsum(weight)[:-1]
    after = np.cumsum(weight[::-1])[-2::-1]
    return float(centred**2 @ weight - np.max(moment**2 * (1 / before + 1 / after)))


def from_its_start(region: Region, earliest: int) -> Region:
    """Follow a drift back to where it began, which is before it could be told from noise."""
    series, first, stop = region.series, int(region.first[0]), int(region.stop[0])
    if stop - first < 4 * thresholds.MIN_LASTING_BLOCKS or series.channel.is_absence:
        return region
    size = np.expm1(_without_spikes(series)[earliest:stop])
    weight, first = 1 / (1 + size) ** 2, first - earliest
    time = np.cumsum(series.expected[earliest:stop])
    starts = np.unique(np.linspace(0, (first + len(size)) // 2, 64).astype(int))
    bend, floor, error = _hinge(size, weight, time, starts)
    # Noise before a sudden fault can start its region early, so the step may lie anywhere.
    as_step = _step_error(size, weight)
    if error > thresholds.DRIFT_FIT * as_step or error > len(size) * (2 * series.noise) ** 2:
        return region
    lifted = series.measured_from(floor) if floor < 0 else series
    return Region(lifted, np.array([earliest + min(bend, first)]), region.stop, drifts=True)
