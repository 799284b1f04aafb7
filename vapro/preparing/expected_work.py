"""Tells the engine how long a step may be that holds something more, such as an evaluation."""

from __future__ import annotations

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import running_median
from vapro_analysis.settings import MIN_REPEATS
from vapro_analysis.workloads.scaling import MAX_DISTINCT_WORK
from vapro_analysis.workloads.schedule import SURROUNDINGS

from ..words import duration

# Radiation follows the sun, and a checkpoint the file system's load. So such a step is held only
# to this many times the length of those before and after it.
LEEWAY = 2.0
NOTED_SHARE = 0.01


def _in_equal_parts(events: pd.DataFrame) -> pd.DataFrame:
    """The engine judges only what repeats. Cut up like this, an event is its own baseline."""
    names = events["name"] + events.step.map(", at {:.0f}".format)
    parts = events.assign(name=names, duration=events.duration / MIN_REPEATS, work=0.0)
    return pd.concat([parts] * MIN_REPEATS)


def with_expected_work(events: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """An event that `is_long` gets the work that the plain steps around it do in its time.

    So it is slow only when they are, or when it is far longer than its like.
    """
    plain = events[~events.is_long & (events.work > 0) & (events.duration > 0)]
    if len(plain) < MIN_REPEATS:
        return events
    pace = running_median((plain.duration / plain.work).to_numpy(), SURROUNDINGS)
    parts = [events[~events.is_long]]
    for name, own in events[events.is_long].groupby("name"):
        if len(own) > MAX_DISTINCT_WORK:
            work = own.duration.to_numpy() / np.interp(own.index, plain.index, pace)
            parts.append(own.assign(work=np.minimum(work, LEEWAY * running_median(work, 5))))
            continue
        parts.append(_in_equal_parts(own))
        if own.duration.sum() >= NOTED_SHARE * events.duration.sum():
            notes.append(
                f"These steps are too rare to compare, so they count as normal: {len(own)} x "
                f"{name}, {duration(own.duration.sum())} in total."
            )
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
