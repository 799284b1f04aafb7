"""Turns the steps' lines into intervals: the time from each line to the next, and what it held.

A table of intervals has these columns: the `line` and the `step` that end one, its `steps` and
`seconds`, the `work` of one step, its `marks` as bits, the seconds that it was `paused`, the
resolution `tick` of its seconds, the thermo table that is its `stage`, and its `launch`.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, run_starts

from .application import EVALUATION, PAUSE, RESUME, START, WORK, Application
from .order import usual_gap

# A running time that goes back to less than this many usual intervals was set to zero.
NEAR_ZERO = 3


def _counts(marks: pd.DataFrame, names: tuple[str, ...], lines: Array) -> Array:
    own = marks.line.to_numpy()[marks["name"].isin(names).to_numpy()]
    return np.diff(np.searchsorted(own, lines, "right"), prepend=0)


def marked(marks: pd.DataFrame, names: tuple[str, ...], lines: Array) -> Array:
    """For each of the lines, whether such a mark stands after the one before, up to itself."""
    return np.asarray(_counts(marks, names, lines) > 0)


def _paused(marks: pd.DataFrame, lines: Array) -> Array:
    """The seconds of pauses that ended after the line before. Ranks may repeat their marks."""
    edges = marks[marks["name"].isin((PAUSE, RESUME)) & marks.timestamp.notna()]
    edges = edges[edges["name"] != edges["name"].shift(fill_value=RESUME)]
    length = edges.timestamp.diff().clip(lower=0)[edges["name"] == RESUME].to_numpy()
    ends = np.searchsorted(lines, edges.line[edges["name"] == RESUME])
    return np.bincount(ends, length, len(lines) + 1)[:-1].astype(float)


def _running_seconds(
    points: pd.DataFrame, opens: Array, marks: pd.DataFrame, application: Application
) -> Array:
    """NaN where the line's interval has no known beginning."""
    now, lines = points.running.to_numpy(), points.line.to_numpy()
    seconds = np.where(opens, np.nan, np.diff(now, prepend=np.nan))
    was_zeroed = (seconds < 0) & (now < NEAR_ZERO * usual_gap(now)) & ("timestamp" not in points)
    if application.starts_at_zero:
        was_zeroed |= opens & (points.step.to_numpy() == 1)
    seconds = np.where(was_zeroed, now, seconds)
    starts = marks[marks["name"] == START]
    if len(starts):
        latest = starts.timestamp.to_numpy()[np.searchsorted(starts.line, lines) - 1]
        seconds = np.where(opens & marked(marks, (START,), lines), now - latest, seconds)
    return seconds


def _steps(step: Array, opens: Array) -> Array:
    usual = usual_gap(step)
    first = np.where((step > 0) & (step < usual), step, usual)
    return np.where(opens, first, np.diff(step, prepend=step[0]))


def _count_first_step_once(seconds: Array, steps: Array, mean: Array, opens: Array) -> None:
    """Where a run's first step has a line of its own, and the next line's mean includes it."""
    first = np.flatnonzero(opens[:-1] & ~opens[1:] & (steps[1:] == np.median(steps) - 1))
    steps[first], seconds[first] = 1, mean[first]
    rest = mean[first + 1] * (steps[first + 1] + 1) - mean[first]
    # Some versions begin the mean anew. Then this would leave too little for the other steps.
    is_included = rest >= 0.9 * np.median(mean) * steps[first + 1]
    seconds[first[is_included] + 1] = rest[is_included]


def _units_of_work(marks: pd.DataFrame, lines: Array) -> Array:
    """A program may list them only for some steps. The others are taken for usual ones."""
    counts = _counts(marks, (WORK,), lines)
    listed = counts[counts > 0]
    usual = np.quantile(listed, 0.5, method="higher") if len(listed) else 1
    return np.where(counts > 0, counts, usual)


def intervals_of(
    points: pd.DataFrame, opens: Array, marks: pd.DataFrame, application: Application
) -> pd.DataFrame:
    """One row for each line. Its `seconds` are NaN if the line only begins a run."""
    lines, tick, count = points.line.to_numpy(), points.tick.to_numpy(), len(points)
    has_numbers = "step" in points
    steps = _steps(points.step.to_numpy(), opens) if has_numbers else np.ones(count)
    paused, seconds = np.zeros(count), np.full(count, np.nan)
    if "running" in points:
        paused = _paused(marks, lines) if PAUSE in application.marks else paused
        seconds = _running_seconds(points, opens, marks, application) - paused

    if "interval" in points:
        seconds = points.interval.to_numpy()
    elif "duration" in points:
        mean = points.duration.to_numpy()
        if application.is_sampled:
            steps, seconds = np.ones(count), mean
        elif "running" not in points:
            seconds, tick = mean * steps, tick * steps
            if application.repeats_first_step:
                _count_first_step_once(seconds, steps, mean, opens)
        elif "order" in points:  # only the clock tells how many steps the mean is of
            steps = np.maximum(np.round(seconds / np.maximum(mean, 1e-9)), 1)
            seconds = mean * steps
        else:
            seconds = np.where((steps == 1) | opens, mean * steps, seconds)

    bits = np.zeros(count, np.int64)
    for bit, name in enumerate(application.interludes if len(marks) else ()):
        bits |= (marked(marks, (name,), lines) & ~opens) << bit
    bits |= (paused > 0) << application.interludes.index(EVALUATION)
    stage = np.zeros(count)
    if "table" in points:  # its first row only gives the state before the run
        stage, seconds = points.table.to_numpy(), np.where(opens, np.nan, seconds)
    work = points.work.fillna(1).clip(0, 1e15).to_numpy() if "work" in points else np.ones(count)
    if WORK in application.marks:
        work = _units_of_work(marks, lines) / steps
    return pd.DataFrame(
        {"line": lines, "steps": steps, "seconds": seconds, "work": work, "marks": bits}
        | {"paused": paused, "tick": tick, "stage": stage}
    )


def merged(intervals: pd.DataFrame, width: float) -> pd.DataFrame:
    """One interval for every `width` steps."""
    cell = np.ceil(intervals.step.to_numpy() / width)
    first = np.flatnonzero(run_starts(cell) | run_starts(intervals.launch.to_numpy()))
    last = np.append(first[1:], len(cell)) - 1
    columns = {name: intervals[name].to_numpy()[last] for name in intervals}
    for name in ("steps", "seconds", "paused"):
        columns[name] = np.add.reduceat(intervals[name].to_numpy(), first)
    columns["marks"] = np.bitwise_or.reduceat(intervals.marks.to_numpy(), first)
    return pd.DataFrame(columns)
