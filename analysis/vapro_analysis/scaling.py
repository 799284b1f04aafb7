"""Fits time to work, for code whose work is different at nearly every repeat."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

from . import thresholds
from .columns import Array, each_group

MAX_SAMPLE = 4000


def _fit(work: Array, time: Array) -> Array:
    """A fixed, a linear and a quadratic cost. None is negative, so more work never takes less, and
    a fault cannot pass for a steep rise."""
    terms = (work / np.median(work))[:, None] ** np.arange(3)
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
