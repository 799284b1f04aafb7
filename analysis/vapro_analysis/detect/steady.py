"""Finds the ranks that are slower than their peers from start to end.

A rank's baseline only suggests that, since it comes from its quickest stretch. The ledger decides.
"""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, best_run, row_quantile, running_median
from ..model.fault import Fault
from ..model.noise import NORMAL_QUANTILE, sigmas_for
from .grouping import group_lasting
from .lasting import MIN_LASTING_BINS, fit_noise
from .layers import Layers
from .program import SURROUNDINGS
from .series import Packing


def _height(level: Array, sigma: float) -> float:
    """What a row has all through the run. A larger fault in most of it is left to the scan."""
    known = level[~np.isnan(level)]
    usual = float(np.median(known))
    quietest = float(np.quantile(running_median(known, SURROUNDINGS), NORMAL_QUANTILE))
    return usual if quietest + sigma > usual / 2 else quietest


def _confirmed(layers: Layers, is_slower: Array) -> Array:
    """The rows that lie above their peers in the same bins by more than chance allows."""
    if is_slower.all():  # than another run
        return np.arange(layers.rows)
    peers = row_quantile(layers.level[~is_slower].T, 0.5)
    against = layers.level[is_slower] - np.nan_to_num(peers)
    is_known = ~np.isnan(against)
    noise = fit_noise(Packing(is_known).pack(against))
    error = np.sqrt(noise.variance_of_mean(is_known.sum(axis=1, keepdims=True)))[:, 0]
    bar = sigmas_for(layers.limits.alarm / layers.rows) * error
    return np.asarray(np.flatnonzero(is_slower)[row_quantile(against, 0.5) > bar])


def take_steady(layers: Layers, is_slower: Array) -> None:
    """The rows of `is_slower` have their peers' baselines, so a level of 0 is normal."""
    parts = []
    for row in _confirmed(layers, is_slower) if is_slower.any() else ():
        height = _height(layers.level[row], float(layers.sigma[row]))
        if height < layers.limits.lasting:
            continue
        votes = np.nan_to_num(np.clip(layers.level[row] - height / 2, -height, height))
        column = np.arange(*best_run(votes))
        if len(column) < MIN_LASTING_BINS:
            continue
        rise = np.full(len(column), height)
        cells = layers.series.cells(np.full(len(column), row), column, rise, rise)
        parts.append(Fault("degradation", layers.channel, cells, is_steady=True))
        layers.level[row, column] -= height
    layers.faults += group_lasting(parts)
