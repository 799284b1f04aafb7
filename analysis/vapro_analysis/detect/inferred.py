"""Finds the faults on a channel whose excess is inferred from a baseline.

A cell's level is taken apart in layers: what its rank always has, what is the program's, what all
ranks share, and what is its own. Each layer is judged with the earlier ones taken out.
"""

from __future__ import annotations

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, ratio, row_quantile, running_median
from ..model.fault import Fault
from ..model.noise import whole_scatter
from ..settings import MIN_BINS, Settings
from .layers import Layers
from .own import take_own
from .program import SURROUNDINGS
from .series import Series
from .shared import take_program, take_shared
from .steady import take_steady

# Scatter of this share of the least spike makes such a spike in every few bins.
UNEVEN_SHARE = 2 / 3


def _take_scatter(layers: Layers) -> None:
    """Ranks that differ widely, and anew in every bin. It may be uneven work, or just noise."""
    level = layers.level
    brief = level - running_median(np.nan_to_num(level), SURROUNDINGS)
    rise = brief - row_quantile(brief.T, 0.5)
    # Each rank's own scatter, without what the ranks share.
    apart = whole_scatter(brief - np.roll(brief, 1, axis=0)) / np.sqrt(2)
    if np.quantile(apart, 0.5, method="lower") >= UNEVEN_SHARE * (layers.limits.spike or 0):
        row, column = np.nonzero((rise > 0) & ~layers.is_claimed & ~layers.is_warm)
        cells = layers.series.cells(row, column, level[row, column], rise[row, column])
        layers.faults.append(Fault("jitter", layers.channel, cells, is_scatter=True))


def _take_rest(layers: Layers) -> None:
    """Slow spells that no test could tell from wandering are still lost time, and so noise.

    Wandering goes down as much as up. Only what a rank lost on balance is counted.
    """
    is_free = ~layers.is_claimed & ~layers.is_warm & ~np.isnan(layers.level)
    rise = np.where(is_free, layers.level - layers.floor[:, None], 0)
    spell = running_median(rise, SURROUNDINGS)
    spell *= is_free & (spell > layers.limits.lasting + layers.sigma[:, None])
    weight = np.nan_to_num(layers.series.expected)
    share = ratio((weight * rise).sum(axis=1), (weight * spell).sum(axis=1)).clip(0, 1)
    row, column = np.nonzero(spell * share[:, None])
    lost = spell[row, column] * share[row]
    layers.faults.append(layers.claim("degradation", row, column, lost, is_noise=True))


def find_inferred(
    series: Series, is_slower: Array, is_alone: bool, settings: Settings
) -> list[Fault]:
    """`is_slower` marks the job's ranks whose baselines are not their own.

    `is_alone` says that the job has only one rank or series.
    """
    layers = Layers(series, settings)
    if series.channel is Channel.SURPLUS:
        # It is measured against peers at the same moment, so nothing is shared, and 0 is normal.
        take_own(layers, np.zeros(layers.columns))
    else:
        take_steady(layers, is_slower[series.ranks])
        take_program(layers, is_alone)
        common = take_shared(layers)
        if layers.rows > 1:
            take_own(layers, common)
            if series.channel is Channel.RUNNING and layers.columns >= MIN_BINS:
                _take_scatter(layers)
        _take_rest(layers)
    return [fault for fault in layers.faults if fault.cells.total > 0]
