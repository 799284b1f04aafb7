"""Judges each rank against its peers and its own past, once what they share is taken out."""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, row_quantile, running_median
from ..model.fault import Fault
from ..model.noise import sigmas_for
from .grouping import group_lasting, group_spikes
from .judged import Judged, Stretch, judge, spike_sigma
from .layers import Layers
from .program import SURROUNDINGS
from .spikes import FEW_RANKS

# The chance that a healthy rank is added to a fault that other ranks have shown.
WRONGLY_JOINED = 0.01


def _against_peers(layers: Layers, common: Array) -> Array:
    if layers.rows > FEW_RANKS or not common.any():
        return np.asarray(layers.level - common)
    # Few ranks have no majority, so that a lasting level of theirs says nothing.
    brief = common - running_median(common, SURROUNDINGS)
    against = layers.level - brief
    if spike_sigma(against, alike=False).min() < layers.sigma.min() / np.sqrt(2):
        return np.asarray(against)
    return np.asarray(layers.level - np.maximum(brief - 2 * layers.sigma.min(), 0))


def _joiners(own: Array, found: Judged, stretches: list[Stretch]) -> list[Stretch]:
    """Rows on which a known stretch shows too. Knowing where to look needs less evidence."""
    first, last = (int(np.median([each.columns[end] for each in stretches])) for end in (0, -1))
    columns = np.arange(first, last + 1)
    outside = row_quantile(np.delete(own, columns, axis=1), 0.5)
    rise = row_quantile(own[:, columns], 0.5) - outside
    rest = max(own.shape[1] - len(columns), 1)
    error_of_medians = 1.25 * found.sigma * np.sqrt(1 / len(columns) + 1 / rest)
    least = np.median(rise[[each.row for each in stretches]]) / 2
    joins = rise > np.maximum(least, sigmas_for(WRONGLY_JOINED / len(own)) * error_of_medians)
    joins[[stretch.row for stretch in found.stretches]] = False
    return [Stretch(row, columns, float(outside[row])) for row in np.flatnonzero(joins).tolist()]


def _take_lasting(layers: Layers, own: Array, found: Judged) -> None:
    series = layers.series

    def claim(stretch: Stretch) -> Fault:
        row = np.full(len(stretch.columns), stretch.row)
        rise = own[stretch.row, stretch.columns] - stretch.floor
        return layers.claim("degradation", row, stretch.columns, rise, drifts=stretch.drifts)

    def is_part_of(fault: Fault, stretch: Stretch) -> bool:
        middle = series.bins[stretch.columns[len(stretch.columns) // 2]]
        first, stop = fault.window
        return bool(series.ranks[stretch.row] in fault.ranks and first <= middle < stop)

    for fault in group_lasting([claim(stretch) for stretch in found.stretches]):
        parts = [stretch for stretch in found.stretches if is_part_of(fault, stretch)]
        may_spread = parts and not (fault.drifts or fault.is_noise)
        joiners = _joiners(own, found, parts) if may_spread else []
        found.stretches += joiners
        for stretch in joiners:
            found.own_spikes[stretch.row, stretch.columns] = False
            found.noise[stretch.row, stretch.columns] = False
        layers.faults.append(Fault.of_parts([fault, *map(claim, joiners)]) if joiners else fault)


def _take_spikes(layers: Layers, own: Array, found: Judged) -> None:
    def claim(mask: Array, is_noise: bool = False) -> Fault:
        row, column = np.nonzero(mask)
        rise = own[row, column] - found.floor[row]
        return layers.claim("jitter", row, column, rise, is_noise=is_noise)

    # A rank that stands out keeps all of its spikes.
    stands_out = found.own_spikes.any(axis=1, keepdims=True)
    of_few = claim(found.own_spikes | found.other_spikes & stands_out)
    of_any = claim(found.other_spikes & ~stands_out)
    layers.faults += group_spikes(of_few, of_any, layers.series)
    layers.faults.append(claim(found.noise, is_noise=True))


def take_own(layers: Layers, common: Array) -> None:
    """`common` is the noise that the ranks share, by column."""
    own = _against_peers(layers, common)
    found = judge(own, layers.limits, layers.level, ~layers.is_warm)
    warm = int(layers.is_warm.sum())
    found.stretches = [stretch for stretch in found.stretches if stretch.columns[-1] > warm]
    _take_lasting(layers, own, found)
    _take_spikes(layers, own, found)
