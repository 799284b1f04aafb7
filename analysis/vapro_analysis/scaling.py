"""Fits time to work, for code whose work is different at nearly every repeat."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import nnls

from . import thresholds
from .model.columns import Array, bucket, each_group, group_sum, label, mix

MAX_SAMPLE = 4000


def _fit(work: Array, time: Array, degree: int = 2) -> Array:
    """A cost for each power of the work. None is negative, so more work never takes less, and a
    fault cannot pass for a steep rise."""
    terms = (work / np.median(work[work > 0]))[:, None] ** np.arange(degree + 1)
    sample = slice(None, None, -(-len(work) // MAX_SAMPLE))
    known, time = terms[sample], time[sample] / time.mean()
    fitted, trust = np.ones(len(time)), np.ones(len(time))
    for _ in range(8):
        weight = np.sqrt(trust) / fitted
        costs = nnls(known * weight[:, None], time * weight, maxiter=100)[0]
        fitted = np.maximum(known @ costs, 1e-6)
        miss = np.abs(time / fitted - 1)
        trust = 1 / (1 + (miss / max(2 * float(np.median(miss)), thresholds.MIN_SCATTER)) ** 2)
    scale = np.maximum(terms @ costs, 1e-6)
    return np.asarray(scale / scale.mean())


def find_scale(state: Array, work: Array, time: Array) -> Array:
    """Each piece's expected time relative to its state's mean; NaN where no fit is needed."""
    scale = np.full(len(state), np.nan)
    declared = np.flatnonzero(work > 0)
    for _, rows in each_group(state[declared]):
        rows = declared[rows]
        if len(np.unique(work[rows])) > thresholds.MAX_DISTINCT_WORK and time[rows].any():
            scale[rows] = _fit(work[rows], time[rows])
    return scale


def _spread(rank: Array, values: Array) -> float:
    """How far a typical value lies from its rank's median."""
    apart = [np.abs(values[rows] - np.median(values[rows])) for _, rows in each_group(rank)]
    return float(np.median(np.concatenate(apart)))


def _trusted(rank: Array, scale: Array, time: Array) -> Array:
    """No polynomial is the true cost, so a slight and lasting miss is the fit's own. The scale is 0
    for the smallest repeats, which it misses most, and for those that skipped the work."""
    scale = scale.copy()
    for _, rows in each_group(rank):
        miss = np.log(time[rows] / scale[rows])
        miss -= np.median(miss)
        neighbours = sliding_window_view(np.pad(miss, 2, "reflect"), 5)[:, [0, 1, 3, 4]]
        trend = np.median(neighbours, axis=1)
        scale[rows] *= np.exp(trend * (np.abs(trend) < thresholds.FIT_ERROR))
        scale[rows] *= (miss > -1) & (scale[rows] > scale[rows].max() / 10)
    return scale


def scale_by_size(
    group: Array, rank: Array, sizes: list[Array], time: Array
) -> tuple[Array, Array]:
    """The same where a message's size tells the work, and too few repeats share one.

    So it is in a factorisation, whose matrix shrinks with every panel. Also gives a digest of the
    sizes that may tell the work, whether or not they were fitted.
    """
    scale, best = np.full(len(group), np.nan), np.full(group.max() + 1, thresholds.FIT_ERROR)
    digest = np.zeros(len(group), np.uint64)
    for size in sizes:
        alike = label(group, rank, bucket(size, thresholds.SIZE_STEP))
        rare = np.bincount(alike)[alike] < thresholds.MIN_REPEATS
        wanted = group_sum(group, time * rare) > thresholds.UNJUDGED_SHARE * group_sum(group, time)
        wanted &= group_sum(group, time * (size == 0)) < group_sum(group, time) / 10
        candidates = np.flatnonzero(wanted[group] & (time > 0))
        for number, rows in each_group(group[candidates]):
            rows = candidates[rows]
            if len(np.unique(size[rows])) >= thresholds.MIN_FITTED_SIZES:
                digest[rows] = mix(digest[rows], bucket(size[rows], thresholds.SIZE_STEP))
                fitted, own, taken = _fit(size[rows], time[rows], 3), rank[rows], time[rows]
                left = _spread(own, np.log(taken / fitted))
                if left < min(best[number], thresholds.FIT_LEAVES * _spread(own, np.log(taken))):
                    best[number], scale[rows] = left, _trusted(own, fitted, taken)
    return scale, digest
