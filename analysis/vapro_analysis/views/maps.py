"""Speed by rank and time, for compute, communication and IO, and where warm-up ends."""

from __future__ import annotations

import numpy as np

from ..detect.judged import spike_sigma
from ..detect.layers import SHARED_QUANTILE
from ..detect.program import warm_up_bins
from ..model.channels import LOST_CORE, Channel
from ..model.columns import Array, ratio, row_quantile
from ..model.job import CATEGORIES, COMMUNICATION, COMPUTE
from ..model.ledger import Ledger
from ..settings import MIN_REPEATS

COLUMNS = 240
# A cell with less of its computation judged is drawn as not judged.
LEAST_JUDGED = 0.1
_ZERO_IDEAL = (Channel.INPUT, Channel.COMPILATION)


def _bridged(cells: Array) -> Array:
    """Where cells are shorter than iterations, each repeat also stands for the gap after it."""
    seen = np.isfinite(cells)
    if seen.all() or not seen.any():
        return cells
    column = np.arange(COLUMNS, dtype=np.int16)
    before = np.maximum.accumulate(np.where(seen, column, -COLUMNS), axis=1)
    after = np.minimum.accumulate(np.where(seen, column, 2 * COLUMNS)[:, ::-1], axis=1)[:, ::-1]
    stretches = np.sum(seen[:, 1:] & ~seen[:, :-1], axis=1, keepdims=True)
    usual = np.where(stretches >= MIN_REPEATS, COLUMNS / np.maximum(stretches, 1), 0)
    filled = np.take_along_axis(cells, before.clip(min=0), axis=1)
    return np.where(after - before <= np.minimum(3 * usual, COLUMNS / 8), filled, cells)


def speed_maps(ledger: Ledger, wall: float, is_overloaded: Array) -> dict[str, Array]:
    """Expected over actual time. NaN where nothing was judged.

    `is_overloaded` marks the ranks whose surplus work is a finding, and so counts as slowness.
    """
    # The ranks are laid end to end, so that one interpolation serves them all.
    offset = np.arange(ledger.ranks)[:, None] * (1.01 * wall + 1e-9)
    bounds = np.stack([ledger.start, ledger.end], axis=-1).reshape(ledger.ranks, -1)
    knots = np.maximum.accumulate((bounds.clip(0, wall) + offset).ravel())
    edges = np.linspace(0, wall, COLUMNS + 1) + offset

    def spread(cells: Array) -> Array:
        total = np.stack([0 * cells, cells], axis=-1).cumsum(dtype=float)
        return np.asarray(np.diff(np.interp(edges, knots, total)), np.float32)

    maps = {}
    for category, name in enumerate(CATEGORIES):
        parts = {each: cells for each, cells in ledger.excess.items() if each.category == category}
        cells = ledger.expected_in(category)
        if (surplus := parts.pop(Channel.SURPLUS, None)) is not None:
            parts[Channel.SURPLUS] = surplus.clip(min=0) * is_overloaded[:, None]
            cells = cells + surplus - parts[Channel.SURPLUS]
        if category == COMPUTE:
            # A lost core is measured in all code, so only its part in the judged code is drawn.
            judged = ratio(cells, cells + ledger.not_judged)
            is_drawn = judged >= LEAST_JUDGED
            cells = cells * is_drawn
            parts = {
                each: seconds * is_drawn * (judged if each in LOST_CORE else 1)
                for each, seconds in parts.items()
            }
        actual = sum(parts.values(), cells)
        if Channel.INPUT in parts:  # its ideal is zero, so it is measured against the whole step
            cells, actual = cells + ledger.busy, actual + ledger.busy
        if not cells.any():
            maps[name] = np.full((ledger.ranks, COLUMNS), np.nan, np.float32)
            continue
        expected, taken = spread(cells), spread(actual)
        if category == COMPUTE:  # a few calls amid set-up do not stand for their cell
            taken[taken < np.median(taken, axis=1, keepdims=True) / 20] = 0
        if category == COMMUNICATION:  # a cell of a few microseconds says nothing
            taken[taken < 1e-3 * wall / COLUMNS] = 0
        maps[name] = _bridged(
            ratio(expected, taken * (expected > 1e-12), np.nan).astype(np.float32)
        )
    return maps


def warm_up_end(ledger: Ledger, category: int) -> float:
    """The time at which the slow start that the ranks share is over. It is 0 without one."""
    expected = ledger.expected_in(category)
    # Input and compilation have an ideal of zero, so they are measured against the whole step.
    if any(each in ledger.excess for each in _ZERO_IDEAL if each.category == category):
        expected = ledger.busy
    excess = sum(
        seconds
        for channel, seconds in ledger.excess.items()
        if channel.category == category and channel is not Channel.SURPLUS
    )
    used = np.flatnonzero((expected > 0).any(axis=0))
    if len(used) < MIN_REPEATS:
        return 0.0
    slowness = ratio(excess + 0 * expected, expected.clip(min=0), np.nan)[:, used]
    shared = np.nan_to_num(row_quantile(np.log1p(slowness.clip(min=-0.9)).T, SHARED_QUANTILE))
    warm = warm_up_bins(shared, float(spike_sigma(shared[None], alike=False)[0]))
    return float(np.nanmax(ledger.end[:, used[warm - 1]])) if warm else 0.0
