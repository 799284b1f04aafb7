"""Sorts out the steps' lines: one copy of each, however many ranks print it, and where runs begin.

A run is what one start of the program printed, or one of its epochs or stages.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array

from .lines import NO_RANK

# Ranks that write line by line stay within this many lines of each other.
SMALL_LAG = 4
# A clock that goes on by this many usual intervals while the steps go back shows a new run.
LATER = 3
# More lines out of sequence than this are not damage, but two ranks that take turns.
MAX_STRAY_SHARE = 0.02
# Two ranks round a few of their times differently.
EQUAL_SHARE = 0.8


def usual_gap(values: Array) -> float:
    """The median rise from one value to the next, or 1 if there is none."""
    gaps = np.diff(values)
    gaps = gaps[gaps > 0]
    return float(np.quantile(gaps, 0.5, method="higher")) if len(gaps) else 1.0


def repeating_ranks(points: pd.DataFrame, whole_copies: bool) -> list[int]:
    """The labelled ranks that print beside one that has more lines.

    With `whole_copies`, also those that print the same steps before or after it.
    """
    labelled = points[points["rank"] != NO_RANK]
    if labelled.empty or labelled["rank"].min() == labelled["rank"].max():
        return []
    if "step" not in points:
        labelled = labelled.assign(step=labelled.groupby("rank").cumcount())
    ranks = labelled.groupby("rank").agg(
        lines=("line", "size"),
        first=("line", "min"),
        last=("line", "max"),
        low=("step", "min"),
        high=("step", "max"),
    )
    ranks = ranks[ranks.lines > 1].sort_values("lines", ascending=False, kind="stable")
    first, last, low, high = (ranks[name].to_numpy() for name in ("first", "last", "low", "high"))
    is_copy = np.zeros(len(ranks), bool)
    for row in range(len(ranks)):
        if not is_copy[row]:
            rest = slice(row + 1, None)
            is_copy[rest] |= (first[rest] < last[row]) & (last[rest] > first[row])
            is_copy[rest] |= whole_copies & (low[rest] == low[row]) & (high[rest] <= high[row])
    return list(ranks.index[is_copy])


def strays(step: Array) -> Array:
    """Single lines whose step is far from its neighbours', as where two writers' text collided."""
    is_stray = np.zeros(len(step), bool)
    before, own, after = step[:-2], step[1:-1], step[2:]
    usual = usual_gap(step)
    neighbours_agree = (after > before) & (after - before <= 2 * usual)
    is_stray[1:-1] = neighbours_agree & (np.abs(own - before) > 2 * SMALL_LAG * usual)
    are_rare = bool(is_stray.sum() <= max(MAX_STRAY_SHARE * len(step), 1))
    return is_stray & are_rare


def _is_late_rank(place: Array, row: int, lines_so_far: int, reached: int) -> bool:
    """Whether the steps are back at the front sooner than a new run could take them there."""
    later = place[row : row + 2 * lines_so_far]
    beyond = np.flatnonzero(later > reached)
    if not len(beyond):
        return False
    between = later[: beyond[0]]
    return bool(len(between) < lines_so_far / 2 or len(np.unique(between)) < reached - place[row])


def run_openings(step: Array, clock: Array | None, restarted: Array, is_sure: Array) -> Array:
    """Which lines begin a run. Steps also go back where unlabelled ranks flush in turn.

    What shows ranks is that a later flush goes on from where the steps had been before.
    `restarted` marks lines after a restart's mark, and `is_sure` those known to begin a run.
    """
    opens = is_sure.copy()
    opens[0] = True
    gaps = np.diff(step, prepend=step[0])
    if clock is not None:
        opens |= (gaps < 0) & (np.diff(clock, prepend=clock[0]) > LATER * usual_gap(clock))
    opens |= restarted & (gaps > 0)
    doubtful = (gaps < 0) | restarted
    if not (doubtful & ~opens).any():
        return opens
    distinct, place = np.unique(step, return_inverse=True)
    jumps = np.flatnonzero((gaps < 0) | (gaps > 1.5 * usual_gap(step)))
    last_jump_to = np.full(len(distinct) + 1, -1)
    last_jump_to[place[jumps]] = jumps

    first, reached, has_ranks, has_second_flush = 0, place[0], False, False
    for row in np.flatnonzero(doubtful | opens)[1:].tolist():
        reached = max(reached, place[row - 1])
        to_start = place[row] <= place[first] + 1
        goes_on = last_jump_to[reached + 1] > row
        is_near = reached - place[row] <= SMALL_LAG and not restarted[row]
        is_rank = goes_on or (is_near and (reached + 1 < len(distinct) or not to_start))
        if has_ranks and not (to_start or restarted[row]):
            is_rank = has_second_flush = True
        elif has_second_flush and not is_near:
            is_rank = goes_on and _is_late_rank(place, row, row - first, reached)
        if opens[row] or not is_rank:
            opens[row] = True
            first, reached, has_ranks, has_second_flush = row, place[row], False, False
        else:
            has_ranks = True
    return opens


def copied_runs(running: Array, opens: Array) -> Array:
    """The lines of runs that repeat the times of the run before.

    A launcher passes on whole lines, and so each rank's progress bar comes in one piece.
    """
    runs = np.split(running, np.flatnonzero(opens)[1:])
    is_copy = [False] + [
        len(run) == len(before) and np.mean(run == before) >= EQUAL_SHARE
        for before, run in pairwise(runs)
    ]
    return np.repeat(is_copy, [len(run) for run in runs])


def first_copies(step: Array, opens: Array) -> Array:
    """Which lines reach a step that their run has not reached before."""
    furthest = pd.Series(step).groupby(np.cumsum(opens)).cummax().to_numpy()
    return np.asarray(opens | (np.diff(furthest, prepend=furthest[0]) > 0))
