"""A rank's summaries: what it did in each interval of the run, added up by state.

A recording has them for all of the run, also where its timeline was not kept. Times are seconds on
the rank's clock.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from .columns import Array
from .job import Table
from .window import Log


class Activity(IntEnum):
    """What a piece's time goes to."""

    COMPUTING = 0
    FILES = 1
    INPUT = 2
    COMPILING = 3
    # These two hold waiting for other ranks, which one rank's sums cannot set apart.
    MESSAGES = 4
    SHARED_FILES = 5


@dataclass
class Intervals(Table):
    """Each begins where the one before it ends, and holds whole gaps and calls."""

    end: Array
    length: Array
    width: Array  # how long it was meant to be
    untimed: Array  # the part of `length` in pieces that were only counted
    unlisted: Array  # and in states too small to list
    late: Array  # what its gaps took beyond their usual time
    steps: Array  # how many had been done by its end; NaN if unknown


@dataclass
class PieceSums(Table):
    """A row for the gaps, or the calls, of one state in one interval.

    `seconds` leave out the time in which the rank had lost its core or collected garbage.
    """

    interval: Array
    site: Array
    site_before: Array  # -1 for calls
    section: Array  # the site of the last mark before it
    variant: Array  # tells apart the work at one site: sizes, and declared work
    activity: Array
    count: Array
    timed: Array  # how many of them `seconds` and `asleep` are the sums of
    seconds: Array
    asleep: Array
    # Timed repeats that were too brief to list, since the state was last listed, and their sum.
    earlier_timed: Array
    earlier_seconds: Array
    is_stall: Array  # it was timed because it was long, so it is no sample of the untimed ones
    size: Array  # the bytes of all
    path: Array  # index into Job.paths, or -1
    is_in_span: Array  # of input or of a checkpoint, which `section` then names
    is_declared: Array  # the program said how much work it is
    is_shaped: Array  # by the shapes of its tensors


@dataclass
class Outliers(Table):
    """Single pieces that took far longer than usual."""

    end: Array
    length: Array
    usual: Array
    is_gap: Array


@dataclass
class RankSummary:
    """Of the thread that drives the rank."""

    first_s: float  # when its first call began, before any interval
    intervals: Intervals
    pieces: PieceSums
    outliers: Outliers
    # Columns over the intervals. `absent` has the seconds off the core as PLACE_REASON, with the
    # places gap, call and elsewhere, and the reasons queued, stolen, asleep and gc.
    absent: Log
    usage: Log  # sums of a rank's samples, with the names of `ledger/evidence.py`
    gauges: Log


class SummarySource(Protocol):
    """Knows where a rank's summaries are. It is sent to the worker that judges them."""

    def read(self) -> RankSummary: ...
