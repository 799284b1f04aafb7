"""Makes one fault of what several ranks show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, each_group, group_sum, weighted_median
from ..model.fault import Fault, overlap
from .series import Series

# How far two windows overlap if they are one fault's. On the CPU no cause links them yet.
SAME_WINDOW = 0.5
SAME_WINDOW_ON_CPU = 0.7
# How much one fault's size may differ between ranks that compute. Calls differ far more, in how
# much of a slow link or disk they meet.
SAME_SIZE_ON_CPU = 4.0
# Spikes that never coincide are one moving fault only if their sizes are this close.
SAME_SPIKE = 1.2
# A rank with less than this share of the worst one's excess is no culprit.
MINOR_SHARE = 1 / 6


def _mean_cell(fault: Fault) -> float:
    return float(fault.cells.seconds.mean())


def _grouped(parts: list[Fault], is_same: Callable[[Fault, Fault], bool]) -> list[Fault]:
    groups: list[list[Fault]] = []
    for part in sorted(parts, key=lambda part: -part.cells.total):
        group = next((each for each in groups if is_same(each[0], part)), None)
        if group is None:
            groups.append([part])
        else:
            group.append(part)
    return [fault for group in groups for fault in main_culprits(Fault.of_parts(group))]


def _same_stretch(seed: Fault, part: Fault) -> bool:
    if seed.channel is not Channel.RUNNING:
        return overlap(seed.window, part.window) >= SAME_WINDOW
    # Where a drift began is hard to tell.
    least = SAME_WINDOW if seed.drifts or part.drifts else SAME_WINDOW_ON_CPU
    is_close = _mean_cell(seed) < SAME_SIZE_ON_CPU * _mean_cell(part)
    return overlap(seed.window, part.window) >= least and is_close


def group_lasting(parts: list[Fault]) -> list[Fault]:
    """Each part is one rank's."""
    return _grouped([part for part in parts if part.cells.total > 0], _same_stretch)


def _same_spikes(series: Series, seed: Fault, part: Fault) -> bool:
    if overlap(seed.window, part.window) < SAME_WINDOW:
        return False
    if seed.channel is not Channel.RUNNING or np.isin(part.cells.bin, seed.cells.bin).mean() > 0.8:
        return True
    # An interruption adds a fixed time, and a slow core a fixed share.
    seconds = [np.median(each.cells.seconds) for each in (seed, part)]
    shares = [np.median(series.sizes(each.cells)) for each in (seed, part)]
    return any(max(sizes) < SAME_SPIKE * min(sizes) for sizes in (seconds, shares))


def _without_strays(part: Fault) -> list[Fault]:
    """The background's spikes are smaller than the fault's. They become noise."""
    seconds = part.cells.seconds
    # One huge stall must not stand for a hundred ordinary ones.
    weights = np.clip(seconds, 0, np.sort(seconds)[-min(3, len(seconds))])
    return _split(part, seconds >= weighted_median(seconds, weights) / 3)


def group_spikes(of_few: Fault, of_any: Fault, series: Series) -> list[Fault]:
    """The spikes of ranks that each have more than chance allows, and those of the other ranks."""
    parts = main_culprits(of_any)
    for _, rows in each_group(of_few.cells.rank):
        parts += _without_strays(replace(of_few, cells=of_few.cells.take(rows)))
    strays = [part for part in parts if part.is_noise]
    faults = [part for part in parts if not part.is_noise]
    return _grouped(faults, partial(_same_spikes, series)) + strays


def _split(fault: Fault, is_kept: Array) -> list[Fault]:
    """The fault with those cells, and the others as noise."""
    kept = replace(fault, cells=fault.cells.take(is_kept))
    rest = replace(fault, cells=fault.cells.take(~is_kept), is_noise=True)
    return [each for each in (kept, rest) if len(each.cells)]


def main_culprits(fault: Fault) -> list[Fault]:
    """Ranks with next to nothing become noise, unless together they have much."""
    if not len(fault.cells):
        return []
    excess = group_sum(fault.cells.rank, fault.cells.seconds)
    is_minor = excess < MINOR_SHARE * excess.max()
    # Where every message is slow, each rank's part in them differs.
    is_minor &= excess[is_minor].sum() < excess.sum() / 4 and fault.channel is not Channel.TRANSFER
    return _split(fault, ~is_minor[fault.cells.rank])
