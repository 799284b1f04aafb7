"""Works out what a table's times count: the unit of an epoch, the day, or a running total.

Each function takes the table's columns as numbers, under their plain names.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, label, run_starts

DAY_S = 86400.0
SMALL_UNITS = {1e-3: "milliseconds", 1e-6: "microseconds", 1e-9: "nanoseconds"}
# Unix times from 2001 to 2100.
EPOCH_S = (0.98e9, 4.1e9)
# No clock has counted this many seconds, and no row lasts that many.
LONGEST_CLOCK_S, LONGEST_ROW_S = 1e11, 3e8
# A clock goes back this seldom, as when a job is restarted.
RARE_SHARE = 0.02
# Durations hardly ever rise this often in a row by chance.
MIN_RISES, SURE_RISES = 5, 10
# Durations that grow steadily look like a clock, unless they are longer than this.
USUAL_STEP_S = 60.0
# Rows that outlast the time between their starts by this factor are in a smaller unit.
OVERLAP_FACTOR = 30.0


@dataclass
class Sequences:
    """An order of the rows in which those of each rank and thread follow each other."""

    order: Array
    opens: Array  # in that order, whether a row is its sequence's first

    @classmethod
    def of(cls, columns: dict[str, Array], size: int, *more: str) -> Sequences:
        """The rows keep their order, unless that is not the order of their steps."""
        keys = [pd.factorize(columns[n])[0] for n in ("rank", "thread", *more) if n in columns]
        sequence = label(*keys) if keys else np.zeros(size, np.int64)
        order = np.argsort(sequence, kind="stable")
        found = cls(order, run_starts(sequence[order]))
        if "step" in columns:
            change = found.changes(columns["step"])
            if np.sum(change < 0) > np.sum(change > 0) / 4:
                found.order = np.lexsort((columns["step"], sequence))
        return found

    def changes(self, values: Array) -> Array:
        """Each row's value less that of the row before it in its sequence, or NaN."""
        change = np.empty(len(values))
        ordered = values[self.order]
        change[self.order] = np.where(self.opens, np.nan, ordered - np.roll(ordered, 1))
        return change

    def following(self, values: Array) -> Array:
        """For each row, the value of the next row in its sequence, or NaN."""
        found = np.empty(len(values))
        is_last = np.roll(self.opens, -1)
        found[self.order] = np.where(is_last, np.nan, np.roll(values[self.order], -1))
        return found

    def each(self) -> Iterator[Array]:
        yield from np.split(self.order, np.flatnonzero(self.opens)[1:])


def as_seconds(times: Array) -> Array:
    return times.astype("M8[ns]").view(np.int64) / 1e9 if times.dtype.kind == "M" else times


def is_moment(times: Array) -> bool:
    """Whether these can only be dates or Unix times."""
    return times.dtype.kind == "M" or bool(np.median(times) > LONGEST_ROW_S)


def epoch_unit(times: Array) -> float | None:
    """The unit of clock readings whose header names none. None if they are no Unix times."""
    middle = np.median(times)
    if middle < LONGEST_CLOCK_S:
        return 1.0
    return next((unit for unit in SMALL_UNITS if EPOCH_S[0] < middle * unit < EPOCH_S[1]), None)


def zero_as_unix_time(first_s: float) -> float | None:
    """0 for a clock whose first reading is a Unix time. Any other clock gives no date."""
    return 0.0 if EPOCH_S[0] < first_s < EPOCH_S[1] else None


def unit_that_fits(duration: Array, start: Array, sequences: Sequences) -> float:
    """The unit in which rows last about as long as the time from one to the next."""
    spacing = np.abs(sequences.changes(as_seconds(start)))
    spacing = spacing[~np.isnan(spacing)]
    if np.count_nonzero(spacing) < max(MIN_RISES, len(spacing) / 4):
        return 1.0
    factor = np.median(duration) / np.median(spacing[spacing > 0])
    return next((unit for unit in (1.0, *SMALL_UNITS) if factor * unit < OVERLAP_FACTOR), 1.0)


def past_midnight(times: Array, sequences: Sequences) -> Array:
    """Times of day, with a day added for each midnight before them."""
    if not (times.min() >= 0 and times.max() < DAY_S and np.ptp(times) > DAY_S / 2):
        return times
    unwrapped = times.copy()
    for rows in sequences.each():
        own = np.unwrap(times[rows], period=DAY_S)
        unwrapped[rows] = own + days_between(own[0], times[sequences.order[0]])
    goes_back = np.mean(sequences.changes(unwrapped) < 0)
    # Shuffled rows of a long run jump by half a day without passing midnight.
    if goes_back > 2 * RARE_SHARE and np.ptp(unwrapped) >= np.ptp(times):
        return times
    days = np.round((unwrapped - times) / DAY_S)
    return np.asarray(times + (days - days.min()) * DAY_S)


def days_between(time: Array | float, other: Array | float) -> Array:
    """The whole days, in seconds, that bring a time of day nearest to the other time."""
    return np.asarray(np.round((other - time) / DAY_S) * DAY_S)


def only_rises(times: Array, sequences: Sequences) -> bool:
    change = sequences.changes(times)
    rises, falls = np.sum(change > 0), np.sum(change < 0)
    enough = MIN_RISES if np.ptp(times) > 2 * times.min() else SURE_RISES
    return bool(rises >= max(enough, np.sum(change == 0) / 10) and falls <= RARE_SHARE * rises)


def may_be_growing_durations(times: Array) -> bool:
    """A running total begins near zero, and a clock far from it."""
    return bool(np.ptp(times) < 2 * times.min() and times.min() < USUAL_STEP_S)


def start_or_end(times: Array, duration: Array, sequences: Sequences) -> str:
    """Whether a clock was read at each row's start, at its end, or at neither."""
    since = sequences.changes(as_seconds(times))
    if_end, if_start = (
        np.nansum((duration - room).clip(min=0)) for room in (since, sequences.following(since))
    )
    if min(if_end, if_start) > RARE_SHARE * duration.sum():
        return "neither"
    return "end" if if_end < if_start else "start"


def begins_near_zero(times: Array, sequences: Sequences) -> bool:
    change = sequences.changes(times)
    return bool(times.min() <= SURE_RISES * change[change > 0].sum() / max(np.sum(change > 0), 1))


def lengths_between(times: Array, sequences: Sequences) -> tuple[Array, bool]:
    """Each row's duration or NaN, and whether the times are the rows' ends."""
    seconds = as_seconds(times)
    since = sequences.changes(seconds)
    has_previous = since >= 0
    if not seconds[~has_previous].any():  # a clock that begins at zero is read at each start
        return sequences.following(np.where(has_previous, since, np.nan)), False
    # A total that begins, or begins again, has counted only that one row.
    is_first_count = seconds <= SURE_RISES * since[has_previous].sum() / max(has_previous.sum(), 1)
    return np.where(has_previous, since, np.where(is_first_count, seconds, np.nan)), True
