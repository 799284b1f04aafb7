"""Numbers a large table's rows, so that they can be cut into windows at equal numbers.

The number is the row's step if steps only go up. Otherwise it counts the rank's collectives or its
rows, or it is the row's time.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, group_order, run_starts

from ....workers import spread
from ...rows import Rows
from ..columns import tidy
from ..events import BLOCKING
from ..links import is_collective
from ..parts import Part
from ..rows import Coded


def added(one: Array, other: Array) -> Array:
    """The shorter is taken to go on with zeros."""
    size = max(len(one), len(other))
    return np.asarray(np.pad(one, (0, size - len(one))) + np.pad(other, (0, size - len(other))))


def _steps(rows: Rows) -> Array:
    """A row without a step, such as a checkpoint's, goes with its rank's step before it."""
    if not np.isnan(rows["step"]).any():
        return rows["step"]
    filled = pd.Series(rows["step"]).groupby(rows["rank"]).ffill().groupby(rows["rank"]).bfill()
    return np.asarray(filled.to_numpy())


@dataclass
class Ticker:
    """Numbers one part's rows by `step`, `collectives`, `rows` or `time`."""

    part: Part
    columns: Mapping[str, str]
    by: str = "step"
    before: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # each rank's count

    def coded(self) -> Iterator[Coded]:
        for frame in self.part.batches(self.columns):
            if len(table := tidy(frame, self.part.cells)):
                yield Coded.of(table, self.part.cells.source)

    def batches(self) -> Iterator[tuple[Coded, Array]]:
        counted = self.before
        for coded in self.coded():
            rows, rank = coded.rows, coded.rows["rank"]
            if self.by == "step":
                yield coded, _steps(rows)
            elif self.by == "time":
                yield coded, rows["start"]
            else:
                ends = is_collective(rows) if self.by == "collectives" else np.ones(len(rank), bool)
                earlier = pd.Series(ends).groupby(rank).cumsum().to_numpy() - ends
                now = added(counted, np.bincount(rank, ends).astype(np.int64))
                yield coded, added(counted, 0 * now)[rank] + earlier
                counted = now


@dataclass
class StepOrder:
    """How the steps of consecutive rows of each rank compare, in a stretch of the table."""

    ends: Rows  # each rank's first and last row
    rises: int = 0
    falls: int = 0
    setback: float = 0.0  # the largest fall of the step while the time went on
    lacks_steps: bool = False

    @classmethod
    def of(cls, rows: Rows, steps: Array) -> StepOrder:
        own = {"rank": rows["rank"], "step": steps} | {n: rows[n] for n in ("start",) if n in rows}
        if np.any(rows["rank"][1:] < rows["rank"][:-1]):
            order = group_order(rows["rank"])
            own = {name: each[order] for name, each in own.items()}
        opens = run_starts(own["rank"])
        edges = np.flatnonzero(opens | np.roll(opens, -1))
        found = cls({name: each[edges] for name, each in own.items()})
        found.lacks_steps = bool(np.isnan(steps).any())
        change = np.diff(own["step"])
        falls = np.flatnonzero((change < 0) & ~opens[1:])
        found.rises, found.falls = int(np.count_nonzero((change > 0) & ~opens[1:])), len(falls)
        if "start" in own:
            falls = falls[own["start"][falls + 1] > own["start"][falls]]
        found.setback = float(-change[falls].min(initial=0))
        return found

    def then(self, later: StepOrder) -> StepOrder:
        ends = {name: np.append(each, later.ends[name]) for name, each in self.ends.items()}
        joined = StepOrder.of(ends, ends["step"])
        joined.rises, joined.falls = self.rises + later.rises, self.falls + later.falls
        joined.setback = max(joined.setback, self.setback, later.setback)
        joined.lacks_steps = self.lacks_steps or later.lacks_steps
        return joined

    @property
    def is_shuffled(self) -> bool:
        return self.falls > self.rises / 4

    def goes_up(self, has_blanks: bool) -> bool:
        """Whether steps follow the run, and do not begin again with each epoch."""
        if self.lacks_steps or (has_blanks and self.is_shuffled):
            return False
        return self.setback == 0 or (self.is_shuffled and "start" not in self.ends)


@dataclass
class _Census:
    rows: Array  # for each rank
    collectives: Array
    talks: bool = False
    is_ordered: bool = True
    has_starts: bool = False


def _census(ticker: Ticker) -> _Census:
    found = _Census(*np.zeros((2, 0), np.int64))
    for coded in ticker.coded():
        rows, rank = coded.rows, coded.rows["rank"]
        found.rows = added(found.rows, np.bincount(rank))
        found.collectives = added(found.collectives, np.bincount(rank[is_collective(rows)]))
        found.talks |= bool(np.any(rows["kind"] == BLOCKING))
        if "start" in rows:
            found.has_starts = True
            found.is_ordered &= not np.any(pd.Series(rows["start"]).groupby(rank).diff() < 0)
    return found


def without_steps(tickers: list[Ticker], windows: int) -> list[Ticker]:
    """Tickers that cut every rank at the same calls, if there are such."""
    counts = list(spread(_census, tickers, "Counting"))
    nothing = np.zeros(max(len(each.rows) for each in counts), np.int64)
    rows = np.array([added(each.rows, nothing) for each in counts])
    meetings = np.array([added(each.collectives, nothing) for each in counts])
    met = meetings.sum(axis=0)[rows.any(axis=0)]
    is_ordered = all(each.is_ordered for each in counts)
    # Collectives must be frequent all through, or the stretch between two would be too long.
    is_frequent = met.min(initial=1 << 62) > max(
        rows.sum(axis=0).max(initial=0) / 1000, 4 * windows
    )
    if is_ordered and len(met) and is_frequent and np.ptp(met) <= 1:
        by, before = "collectives", np.cumsum(meetings, axis=0) - meetings
    elif any(each.has_starts for each in counts):
        return [replace(each, by="time") for each in tickers]
    else:
        by, before = "rows", np.cumsum(rows, axis=0) - rows
    return [replace(each, by=by, before=own) for each, own in zip(tickers, before, strict=True)]
