"""Performance by rank and time, for compute, communication and IO."""

from __future__ import annotations

import numpy as np

from .columns import Array, ratio
from .excess import Excess
from .job import CATEGORIES, COMMUNICATION, COMPUTE
from .timeline import Timeline

BINS = 240


def performance_maps(timeline: Timeline, excess: Excess) -> dict[str, Array]:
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

    absent = excess.absent.sum(axis=1) * (excess.owner == lane) + excess.paging
    maps = {}
    for category, name in enumerate(CATEGORIES):
        own = excess.category == category
        expected = binned(excess.baseline * own)
        extra = excess.rest * own + (absent if category == COMPUTE else 0)
        taken = expected + binned(extra)
        if category == COMMUNICATION:  # a cell of a few microseconds says nothing
            taken[taken < 1e-3 * timeline.wall / BINS] = 0
        maps[name] = ratio(expected, taken * (expected > 1e-12), np.nan)
    return maps
