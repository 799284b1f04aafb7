"""Performance by rank and time, for compute, communication and IO."""

from __future__ import annotations

import numpy as np

from . import thresholds
from .excess import Excess
from .model.columns import Array, ratio
from .model.job import CATEGORIES, COMMUNICATION, COMPUTE
from .timeline import Timeline

BINS = 240


def _bridged(cells: Array) -> Array:
    """Where cells are shorter than iterations, each repeat also stands for the gap after it."""
    seen = np.isfinite(cells)
    column = np.arange(BINS)
    before = np.maximum.accumulate(np.where(seen, column, -BINS), axis=1)
    after = np.minimum.accumulate(np.where(seen, column, 2 * BINS)[:, ::-1], axis=1)[:, ::-1]
    stretches = np.sum(seen[:, 1:] & ~seen[:, :-1], axis=1, keepdims=True)
    usual = np.where(stretches >= thresholds.MIN_REPEATS, BINS / np.maximum(stretches, 1), 0)
    filled = np.take_along_axis(cells, before.clip(min=0), axis=1)
    return np.where(after - before <= np.minimum(3 * usual, BINS / 8), filled, cells)


def performance_maps(timeline: Timeline, excess: Excess, overloaded: set[int]) -> dict[str, Array]:
    """Baseline over time, for each rank and slice of the run. NaN where nothing was judged."""
    lane, ranks = timeline.piece_lane, len(timeline.job.ranks)
    knots = timeline.on_axis(lane, timeline.piece_end)
    edges = timeline.on_axis(
        np.arange(timeline.lanes)[:, None], np.linspace(0, timeline.wall, BINS + 1)[None, :]
    )

    def binned(amount: Array) -> Array:
        cells = np.zeros((ranks, BINS))
        np.add.at(cells, timeline.lane_rank, np.diff(np.interp(edges, knots, np.cumsum(amount))))
        return cells

    is_own = (excess.owner == lane) & (excess.baseline > 0)
    absent = excess.absent.sum(axis=1) * is_own + excess.paging
    maps = {}
    is_overloaded = np.array([rank.number in overloaded for rank in timeline.job.ranks])
    surplus = binned(excess.surplus).clip(min=0) * is_overloaded[:, None] if overloaded else 0
    for category, name in enumerate(CATEGORIES):
        own = excess.category == category
        expected = binned(excess.baseline * own)
        extra = excess.rest * own + (absent if category == COMPUTE else 0)
        taken = expected + binned(extra)
        if category == COMPUTE:
            expected = np.maximum(expected - surplus, expected / 10)
            # A few calls amid set-up do not stand for their cell.
            taken[taken < np.median(taken, axis=1, keepdims=True) / 20] = 0
        if category == COMMUNICATION:  # a cell of a few microseconds says nothing
            taken[taken < 1e-3 * timeline.wall / BINS] = 0
        maps[name] = _bridged(ratio(expected, taken * (expected > 1e-12), np.nan))
    return maps
