"""Makes rounded times fit to be judged. A clock of whole seconds makes even steps look uneven."""

from __future__ import annotations

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array

# An interval is judged if it lasts this many ticks. From the second number on, a tick is less than
# any change that is reported.
ENOUGH_TICKS, FINE_TICKS = 10, 40
# The share of neighbouring intervals that must differ by one tick, to show that rounding matters.
FLICKER = 0.02
PARTS = 21


def _step_seconds(intervals: pd.DataFrame) -> float:
    """A step's usual time, which a median of rounded times would miss."""
    part = np.arange(len(intervals)) * min(PARTS, len(intervals) // 8 + 1) // len(intervals)
    seconds, steps = (np.bincount(part, intervals[name]) for name in ("seconds", "steps"))
    return float(np.median(seconds / steps) or seconds.sum() / steps.sum())


def _is_coarse(intervals: pd.DataFrame, tick: float) -> bool:
    ticks = intervals.seconds.to_numpy() / tick
    if len(ticks) < 2 or np.median(ticks) >= FINE_TICKS:
        return False
    return bool(np.median(ticks) < 1 or np.isclose(np.abs(np.diff(ticks)), 1).mean() > FLICKER)


def _regridded(intervals: pd.DataFrame, width: float) -> pd.DataFrame:
    """Intervals of exactly `width` steps. A progress bar's own are shorter where it is slow."""
    done = np.append(0, np.cumsum(intervals.steps))
    edges = np.append(np.arange(0, max(done[-1] - width / 2, 1), width), done[-1])

    def shared_out(values: Array) -> Array:
        so_far: Array = np.interp(edges, done, np.append(0, np.cumsum(values)))
        return np.diff(so_far)

    last = np.searchsorted(done[1:], edges[1:]).clip(max=len(intervals) - 1)
    cells = intervals.iloc[last].reset_index(drop=True)
    marks = intervals.marks.to_numpy()
    bits = [1 << bit for bit in range(int(marks.max()).bit_length())]
    return cells.assign(
        step=cells.step - (done[1:][last] - edges[1:]),
        steps=np.diff(edges),
        seconds=shared_out(intervals.seconds.to_numpy()),
        paused=shared_out(intervals.paused.to_numpy()),
        marks=sum((bit * (shared_out(marks & bit) > 0) for bit in bits), 0 * last),
    )


def without_rounding(intervals: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    """The intervals to judge, and how many steps each now holds if they had to be joined."""
    tick = float(intervals.tick.median())
    if not tick or not intervals.seconds.any() or not _is_coarse(intervals, tick):
        return intervals, 0.0
    usual = float(intervals.steps.median())
    lines = ENOUGH_TICKS * tick / (_step_seconds(intervals) * usual)
    width = usual * np.ceil(lines) if lines > 1 else 0.0
    if width:
        intervals = _regridded(intervals, width)
    # Dither: each edge moves within its tick, so two neighbouring values are not taken for a fast
    # and a slow mode. The total stays the same.
    moves = np.random.default_rng(0).uniform(-tick / 2, tick / 2, len(intervals) - 1)
    seconds = intervals.seconds + np.diff(moves, prepend=0, append=0)
    return intervals.assign(seconds=seconds.clip(lower=0)), width
