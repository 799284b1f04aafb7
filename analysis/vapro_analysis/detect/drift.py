"""Tells a gradual slowdown from a sudden one, and follows it back to where it began."""

from __future__ import annotations

import numpy as np

from ..model.columns import Array
from ..settings import MIN_BINS
from .lasting import without_spikes

# A slope is a drift if it leaves under this share of the error that a step leaves.
DRIFT_FIT = 0.7


def _hinge(size: Array, weight: Array, starts: Array) -> tuple[int, float, float]:
    """The best fit that is level and then rises: where it bends, its level, and its error."""
    rise = np.maximum(np.arange(len(size)) - starts[:, None], 0)
    centred = rise - (rise @ weight / weight.sum())[:, None]
    slope = centred * weight @ size / np.maximum(centred**2 @ weight, 1e-30)
    floor = (size - slope[:, None] * rise) @ weight / weight.sum()
    error = np.where(
        slope > 0, (size - floor[:, None] - slope[:, None] * rise) ** 2 @ weight, np.inf
    )
    best = int(np.argmin(error))
    return int(starts[best]), float(floor[best]), float(error[best])


def _step_error(size: Array, weight: Array) -> float:
    """The error of the best fit with two levels."""
    centred = size - np.average(size, weights=weight)
    moment, before = np.cumsum(centred * weight)[:-1], np.cumsum(weight)[:-1]
    after = np.cumsum(weight[::-1])[-2::-1]
    return float(centred**2 @ weight - np.max(moment**2 * (1 / before + 1 / after)))


def find_drift(level: Array, first: int, sigma: float) -> tuple[int, float] | None:
    """Where a drift began and its level there, if the series drifts.

    `level` ends with the slow stretch, and the scan saw that from `first` on.
    """
    if len(level) - first < MIN_BINS:
        return None
    size = np.expm1(without_spikes(level[None], np.array([sigma]))[0])
    weight = 1 / (1 + size) ** 2
    starts = np.unique(np.linspace(0, (first + len(size)) // 2, 64).astype(int))
    bend, floor, error = _hinge(size, weight, starts)
    # A line that misses by far more than the noise is several steps.
    tolerance = max(2 * sigma, np.ptp(np.log1p(size)) / 25)
    if error > DRIFT_FIT * _step_error(size, weight) or error > len(size) * tolerance**2:
        return None
    return min(bend, first), float(np.log1p(max(floor, -0.9)))
