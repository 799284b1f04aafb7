"""Confirms in the ledger that a rank is slower than its peers from start to end.

Its baseline only suggests that. It comes from the rank's quickest stretch, which may be chance.
"""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, row_quantile, running_median
from ..model.noise import NORMAL_QUANTILE, sigmas_for
from .judged import Limits
from .lasting import fit_noise
from .program import SURROUNDINGS
from .series import Packing


def _height(level: Array, sigma: float) -> float:
    """What a row has all through the run. A larger fault in most of it is left to the scan."""
    known = level[~np.isnan(level)]
    usual = float(np.median(known))
    quietest = float(np.quantile(running_median(known, SURROUNDINGS), NORMAL_QUANTILE))
    return usual if quietest + sigma > usual / 2 else quietest


def steady_heights(level: Array, is_slower: Array, limits: Limits) -> dict[int, float]:
    """For each row of `is_slower` that the whole run confirms, how far it lies above normal."""
    if not is_slower.any():
        return {}
    is_known = ~np.isnan(level)
    noise = fit_noise(Packing(is_known).pack(level))
    error = np.sqrt(noise.variance_of_mean(is_known.sum(axis=1, keepdims=True)))[:, 0]
    bar = sigmas_for(limits.alarm / len(level)) * error
    # Noise lifts every row a little above its normal cluster.
    lift = 0.0 if is_slower.all() else max(np.median(row_quantile(level[~is_slower], 0.5)), 0)
    heights = {}
    for row in np.flatnonzero(is_slower).tolist():
        height = _height(level[row], float(noise.sigma[row]))
        if height >= limits.lasting and height > bar[row] + min(lift, noise.sigma[row]):
            heights[row] = height
    return heights
