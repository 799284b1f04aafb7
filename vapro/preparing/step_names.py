"""Names each interval by what the program did in it. Only those of one name are compared."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array
from vapro_analysis.workloads.schedule import long_multiples, plateaus

from ..readers.logs.launches import Log
from ..words import duration

MAX_PERIODS = 6
NEARLY_EQUAL = 1.05


@dataclass
class Naming:
    names: Array
    is_long: Array  # whether the program does more in the interval than its steps
    first_notes: list[str]  # what the user must know before anything else
    notes: list[str]


def _by_marks(intervals: pd.DataFrame, log: Log) -> Array:
    application = log.application
    # Runs of different lengths are different stages of a simulation.
    lengths = intervals.groupby("stage").steps.transform("sum")
    intervals = intervals.assign(stage=lengths.where(intervals.stage > 0, 0))
    kinds = intervals.groupby(["stage", "marks"], sort=False).ngroup().to_numpy()
    names = []
    for stage, marks in intervals[["stage", "marks"]].drop_duplicates().itertuples(index=False):
        name = (
            f"run of {stage:.0f} steps" if stage else "step" if application.has_steps else "block"
        )
        held = [each for bit, each in enumerate(application.interludes) if marks >> bit & 1]
        names.append(f"{name} with {' and '.join(held)}" if held else name)
    return np.asarray(np.array(names, object)[kinds])


def _name_plateaus(names: Array, intervals: pd.DataFrame, times: Array) -> list[str]:
    plain = np.flatnonzero(intervals.marks.to_numpy() == 0)
    starts = plain[plateaus(times[plain])] if len(plain) else plain
    if not len(starts) or intervals.work.nunique() > 1 or intervals.stage.nunique() > 1:
        return []
    levels = []
    for first, stop in zip(starts, [*starts[1:], len(names)], strict=True):
        step = intervals.step.iloc[first]
        names[first:stop] += f", from step {step:.0f}"
        levels.append(f"{duration(float(np.median(times[first:stop])))} from step {step:,.0f}")
    return [
        "The step time rises in stages and is steady within each. This usually means changed "
        "work, such as a planned increase of the batch size. So each stage was judged separately: "
        f"{'; '.join(levels)}."
    ]


def _name_multiples(names: Array, intervals: pd.DataFrame, times: Array, log: Log) -> list[str]:
    last = intervals.step.to_numpy().astype(np.int64)
    first = last - intervals.steps.to_numpy().astype(np.int64) + 1
    periods: list[int] = []
    named = names.copy()
    # Longer steps may recur among the long ones, as output does among radiation steps.
    groups = list(pd.Series(names).groupby(names).indices.values())
    while groups and len(periods) < MAX_PERIODS:
        rows = np.asarray(groups.pop())
        if found := long_multiples(first[rows], last[rows], times[rows], not log.has_numbers):
            period, is_due = found
            named[rows[is_due]] += f", every {period}"
            periods.append(period)
            groups += [rows[is_due], rows[~is_due]]
    periods = sorted(set(periods))
    # Nobody plans two periods that are nearly equal. They are those of two ranks' own stalls.
    if not periods or any(high < NEARLY_EQUAL * low for low, high in pairwise(periods)):
        return []
    names[:] = named
    listed = " and every ".join(f"{period:,}" for period in periods)
    return [
        f"A long step comes exactly every {listed} steps. The program seems to do this on purpose, "
        "so it does not count as lost time."
    ]


def name_intervals(intervals: pd.DataFrame, log: Log) -> Naming:
    names, times = _by_marks(intervals, log), (intervals.seconds / intervals.steps).to_numpy()
    first_notes = _name_plateaus(names, intervals, times)
    without_periods = names.copy()
    notes = _name_multiples(names, intervals, times, log)
    is_long = (intervals.marks.to_numpy() > 0) | (names != without_periods)
    return Naming(names, is_long, first_notes, notes)
