"""Which stretches of a running job are remembered: the last seconds closely, the rest thinly."""

from __future__ import annotations

import math

import numpy as np

from ..readers.windows import Windows

# Few enough rows that a small job's analysis takes a fraction of a second.
JOB_ROWS, LEAST_RANK_ROWS = 20_000, 2_000
# A slow job needs no more rows than it makes in this time.
ENOUGH_S = 15.0
RECENT_SHARE, RECENT_S = 0.6, 4.0
GRID_S = 0.25
OLD_WINDOWS = 32


def remembered(now: float, rate: float, ranks: int) -> Windows:
    """`rate` is a rank's rows a second. Later windows lie within earlier ones, but for the end."""
    seconds = max(min(JOB_ROWS / ranks, ENOUGH_S * rate), LEAST_RANK_ROWS) / max(rate, 1e-9)
    if now <= seconds:
        return Windows(np.array([-np.inf]), np.array([np.inf]), np.ones(1))
    span = max(RECENT_SHARE * seconds, RECENT_S)
    recent = GRID_S * np.arange(max((now - span) // GRID_S, 0), now // GRID_S + 1)
    period = GRID_S * 2 ** max(math.ceil(math.log2(max(now, GRID_S) / GRID_S / OLD_WINDOWS)), 0)
    old = np.arange(0, now, period)
    start = np.append(old, recent)
    end = np.append(
        old + (1 - RECENT_SHARE) * seconds / OLD_WINDOWS,
        recent + GRID_S * RECENT_SHARE * seconds / span,
    )
    order = np.argsort(start)
    start, end = start[order], np.maximum.accumulate(end[order])
    opens = np.append(True, start[1:] > end[:-1] + 1e-9)
    start, end = start[opens], end[np.roll(opens, -1)]
    weight = np.append(np.diff(start) / (end - start)[:-1], 1)
    start[0], end[-1] = -np.inf, np.inf
    return Windows(start, end, weight)
