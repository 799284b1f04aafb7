"""Chooses which stretches of a very long job to judge, from the pace of all its iterations.

Stretches are drawn in proportion to their time and to the spikes in them, so that a rare stall is
not missed. Each then counts for as many as were passed over for it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from . import thresholds
from .detect.periods import period_of
from .model.columns import Array, group_sum, label, ratio, run_starts, runs
from .model.job import Sample

GOLDEN = (5**0.5 - 1) / 2


@dataclass
class Plan:
    """Windows of iterations, in order."""

    first: Array
    stop: Array
    weight: Array
    sample: Sample


def row_budget(ranks: int, rows: int) -> int | None:
    """How many of a job's rows to judge, or None for all."""
    least, most = thresholds.SAMPLE_ROWS
    budget = min(max(thresholds.SAMPLE_ROWS_A_RANK * ranks, least), most)
    return budget if rows > 1.5 * budget else None


def iteration_marks(site: Array, length: Array) -> Array:
    """The events that end repeats of the fragment with the most time, given each one's length."""
    state = label(np.roll(site, 1), site)
    repeats = np.bincount(state) >= thresholds.MIN_REPEATS
    if not repeats.any():
        return np.zeros(0, np.int64)
    # One long stall must not make its fragment the main loop.
    total = group_sum(state, np.minimum(length, length.sum() / 20))
    return np.flatnonzero(state == np.argmax(total * repeats))


def _spikes(elapsed: Array, rows: Array) -> Array:
    """Each iteration's time beyond its neighbours', where that stands out and matters."""
    usual = median_filter(ratio(elapsed, rows), 15, mode="nearest") * rows
    over = elapsed - usual
    bar = np.maximum(thresholds.SPIKE_EFFECT[0] * usual, 9 * np.median(np.abs(over)))
    spikes = over * (over > bar)
    return np.asarray(spikes * (spikes.sum() >= thresholds.MIN_COST / 2 * elapsed.sum()))


def _chances(share: Array, count: int) -> Array:
    """Chances in proportion to the shares, none above 1, that add up to `count`."""
    chance = np.zeros(len(share))
    chance[[0, -1]] = 1  # start-up and the end are like nothing else
    for _ in range(count):
        free = chance < 1
        chance[free] = share[free] * max(count - np.sum(~free), 1) / max(share[free].sum(), 1e-300)
        if chance.max() <= 1:
            break
        chance = np.minimum(chance, 1)
    return chance


def _period(spikes: Array) -> float | None:
    # Noise adds small spikes between those that keep the period.
    for bar in (0, float(np.sort(spikes)[-min(3, len(spikes))]) / 2):
        if period := period_of(runs(spikes > bar)[0].astype(float), 0.5):
            return period
    return None


def plan_sample(elapsed: Array, rows: Array, budget: float) -> Plan:
    """`elapsed` and `rows` are each iteration's seconds and events."""
    wanted = budget / (thresholds.SAMPLE_ITERATIONS * max(float(np.median(rows)), 1))
    slot_rows = budget / np.clip(wanted, *thresholds.SAMPLE_WINDOWS)
    edges = np.flatnonzero(run_starts((np.cumsum(rows) - rows) // slot_rows))
    count = max(round(budget * len(edges) / rows.sum()), thresholds.SAMPLE_WINDOWS[0] // 2)
    spikes = _spikes(elapsed, rows)
    time, spiky = (np.add.reduceat(each, edges) for each in (elapsed, spikes))
    share = time / max(time.sum(), 1e-300) + spiky / max(2 * spiky.sum(), 1e-300)
    chance = _chances(share, count)
    # One draw in each stratum, at a place that keeps no period of the job's.
    total = np.cumsum(chance * (chance < 1))
    strata = np.arange(round(total[-1]))
    drawn = np.searchsorted(total, strata + (0.25 + strata * GOLDEN % 1 / 2))
    chosen = np.union1d(np.flatnonzero(chance >= 1), drawn[drawn < len(edges)])
    period, stops = _period(spikes), np.append(edges[1:], len(rows))
    seconds = period and period * float(elapsed.mean())
    sample = Sample(float(np.median(time[chosen])), seconds)
    return Plan(edges[chosen], stops[chosen], 1 / chance[chosen], sample)
