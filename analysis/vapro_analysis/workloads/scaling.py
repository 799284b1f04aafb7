"""Fits time to work, for code whose work is different at nearly every repeat."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..model.columns import Array, each_group
from ..settings import MIN_SCATTER

MAX_SAMPLE = 4000
# With more amounts of declared work than this, too few repeats share one.
MAX_DISTINCT_WORK = 6
# Message sizes are fitted only if there are three times as many as the fit has terms.
MIN_FITTED_SIZES = 12
# Such a fit must come this near to a typical repeat, and leave under this share of the spread.
FIT_ERROR = 0.15
FIT_LEAVES = 0.25


@dataclass(frozen=True)
class Fit:
    unit: float  # of work
    costs: Array  # for each power of the work

    def scale(self, work: Array) -> Array:
        """The time that the work takes, relative to the mean of the repeats that were fitted."""
        return np.asarray(np.maximum(np.polyval(self.costs[::-1], work / self.unit), 1e-6))


def _fit(work: Array, time: Array, degree: int) -> Fit:
    """No cost is negative, so more work never takes less, and a fault cannot pass for a rise."""
    from scipy.optimize import nnls

    unit = float(np.median(work[work > 0]))
    sample = slice(None, None, -(-len(work) // MAX_SAMPLE))
    terms = (work[sample] / unit)[:, None] ** np.arange(degree + 1)
    time = time[sample] / time.mean()
    fitted, trust = np.ones(len(time)), np.ones(len(time))
    for _ in range(8):
        weight = np.sqrt(trust) / fitted
        costs = nnls(terms * weight[:, None], time * weight, maxiter=100)[0]
        fitted = np.maximum(terms @ costs, 1e-6)
        miss = np.abs(time / fitted - 1)
        trust = 1 / (1 + (miss / max(2 * float(np.median(miss)), MIN_SCATTER)) ** 2)
    return Fit(unit, costs / fitted.mean())


def fit_to_work(work: Array, time: Array) -> Fit | None:
    """None where enough repeats share each amount of work."""
    if len(np.unique(work)) <= MAX_DISTINCT_WORK or not time.any():
        return None
    return _fit(work, time, 2)


def _spread(rank: Array, values: Array) -> float:
    """How far a typical value lies from its rank's median."""
    apart = [np.abs(values[rows] - np.median(values[rows])) for _, rows in each_group(rank)]
    return float(np.median(np.concatenate(apart)))


def fit_to_size(rank: Array, size: Array, time: Array) -> tuple[Fit, float] | None:
    """The fit and its error, where a message's size tells the work.

    So it is in a factorisation, whose matrix shrinks with every panel.
    """
    if len(np.unique(size)) < MIN_FITTED_SIZES:
        return None
    fit = _fit(size, time, 3)
    error = _spread(rank, np.log(time / fit.scale(size)))
    is_close = error < min(FIT_ERROR, FIT_LEAVES * _spread(rank, np.log(time)))
    return (fit, error) if is_close else None


def trusted_scale(rank: Array, scale: Array, time: Array) -> Array:
    """Corrects a fit to sizes. It is 0 for the repeats that the fit cannot judge.

    No polynomial is the true cost, so a slight and lasting miss is the fit's own. It misses the
    smallest repeats most, and those that skipped the work.
    """
    scale = scale.copy()
    for _, rows in each_group(rank):
        miss = np.log(np.maximum(time[rows], 1e-12) / scale[rows])
        miss -= np.median(miss)
        neighbours = sliding_window_view(np.pad(miss, 2, "reflect"), 5)[:, [0, 1, 3, 4]]
        trend = np.median(neighbours, axis=1)
        scale[rows] *= np.exp(trend * (np.abs(trend) < FIT_ERROR))
        scale[rows] *= (miss > -1) & (scale[rows] > scale[rows].max() / 10)
    return scale
