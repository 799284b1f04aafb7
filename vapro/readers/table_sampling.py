"""Samples a table that is too long to judge whole, without holding it in memory.

One pass takes the pace of every iteration, and a second keeps the rows of the chosen ones.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, group_sum
from vapro_analysis.model.job import Job, Kind, Pattern
from vapro_analysis.sampling import Plan, plan_sample, row_budget

from ..words import sampling_note
from ..workers import spread
from .table import Excerpt, kinds, read_table, texts
from .table_columns import meaning, tidy
from .table_links import pattern_of
from .table_parts import Part

PACE = ("rank", "step", "start", "end", "duration", "time", "kind", "name", "count")
# Where nothing marks the iterations, a rank's rows are taken this many at a time.
ROWS_A_TICK = 16


def _ranks(table: pd.DataFrame) -> Array:
    return table["rank"].to_numpy(np.int64) if "rank" in table else np.zeros(len(table), np.int64)


def _seconds(table: pd.DataFrame) -> Array:
    start = table.start.to_numpy()
    return np.asarray(start.astype(np.int64) / 1e9 if start.dtype.kind == "M" else start)


def _collectives(table: pd.DataFrame, source: str) -> Array:
    (op, ops), (name, names) = texts(table, "op", ""), texts(table, "name", "step")
    pattern = np.array([pattern_of(each) for each in ops + names])
    pattern = pattern[np.where(op == ops.index(""), name + len(ops), op)]
    exchange = (pattern == Pattern.ALL) & ("peer" in table and table.peer.to_numpy() >= 0)
    return np.asarray(
        (kinds(table, source) == Kind.BLOCKING) & (pattern >= Pattern.ALL) & ~exchange
    )


def _steps(table: pd.DataFrame) -> Array:
    """A row without a step, such as a checkpoint's, goes with its rank's step before it."""
    step = table.step
    if step.hasnans:
        step = step.groupby(_ranks(table)).ffill().groupby(_ranks(table)).bfill()
    return np.asarray(step.to_numpy())


def _plus(one: Array, other: Array) -> Array:
    size = max(len(one), len(other))
    return np.asarray(np.pad(one, (0, size - len(one))) + np.pad(other, (0, size - len(other))))


@dataclass
class Ticker:
    """Numbers one part's rows by iteration: by `step`, `collectives`, `rows` or `time`."""

    part: Part
    columns: Mapping[str, str]
    by: str = "step"
    before: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # each rank's count
    tick_s: float = 0.0

    def batches(self, only: tuple[str, ...] = ()) -> Iterator[tuple[pd.DataFrame, Array]]:
        counted, cells = self.before, self.part.cells
        for frame in self.part.batches(self.columns, only if self.by == "step" else ()):
            table = tidy(frame, cells)
            if self.by == "step":
                yield table, _steps(table)
            elif self.by == "time":
                yield table, _seconds(table) // self.tick_s
            else:
                rank = _ranks(table)
                ends = np.ones(len(rank), bool)
                if self.by == "collectives":
                    ends = _collectives(table, cells.source)
                earlier = pd.Series(ends).groupby(rank).cumsum().to_numpy() - ends
                now = _plus(counted, np.bincount(rank, ends).astype(np.int64))
                tick, counted = _plus(counted, 0 * now)[rank] + earlier, now
                yield table, tick // (ROWS_A_TICK if self.by == "rows" else 1)


@dataclass
class Census:
    rows: Array  # for each rank
    collectives: Array
    talks: bool = False
    is_ordered: bool = True
    first_s: float = np.inf
    last_s: float = -np.inf


def _census(ticker: Ticker) -> Census:
    found, cells = Census(*np.zeros((2, 0), np.int64)), ticker.part.cells
    for frame in ticker.part.batches(ticker.columns):
        rank = _ranks(table := tidy(frame, cells))
        found.rows = _plus(found.rows, np.bincount(rank))
        found.collectives = _plus(
            found.collectives, np.bincount(rank[_collectives(table, cells.source)])
        )
        found.talks |= bool(np.any(kinds(table, cells.source) == Kind.BLOCKING))
        if "start" in table and len(table):
            start = _seconds(table)
            found.is_ordered &= bool(np.mean(pd.Series(start).groupby(rank).diff() < 0) < 0.1)
            found.first_s = min(found.first_s, start.min())
            found.last_s = max(found.last_s, start.max())
    return found


def _without_steps(tickers: list[Ticker]) -> list[Ticker] | None:
    """None if no numbering would cut every rank at the same calls."""
    counts = list(spread(_census, tickers, "Reading"))
    size = max(len(each.rows) for each in counts)
    rows, meetings = (
        np.array([np.pad(vars(each)[name], (0, size - len(vars(each)[name]))) for each in counts])
        for name in ("rows", "collectives")
    )
    present, is_ordered = rows.any(axis=0), all(each.is_ordered for each in counts)
    met, span = meetings.sum(axis=0)[present], np.ptp([(e.first_s, e.last_s) for e in counts])
    if is_ordered and met.min() > rows.sum(axis=0).max() / 1000 and np.ptp(met) <= 1:
        by, before = "collectives", np.cumsum(meetings, axis=0) - meetings
    elif is_ordered and not any(each.talks for each in counts):
        by, before = "rows", np.cumsum(rows, axis=0) - rows
    elif not met.any() and 0 < span < np.inf:
        tick_s = span * ROWS_A_TICK * present.sum() / rows.sum()
        return [replace(each, by="time", tick_s=tick_s) for each in tickers]
    else:
        return None
    return [replace(each, by=by, before=own) for each, own in zip(tickers, before, strict=True)]


@dataclass
class Pace:
    ticks: pd.DataFrame  # indexed by tick: `rows`, `total` seconds, and the `longest` row
    ranks: Array  # the rows of each
    calls: Counter[str]


def _summed(ticks: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(ticks).groupby(level=0).agg({"rows": "sum", "total": "sum", "longest": "max"})


def _pace(ticker: Ticker) -> Pace:
    ticks, ranks, calls = [], np.zeros(0, np.int64), Counter[str]()
    for table, tick in ticker.batches(PACE):
        code, values = pd.factorize(tick, use_na_sentinel=False)
        duration, longest = table.duration.to_numpy(), np.zeros(len(values))
        np.maximum.at(longest, code, duration)
        sums = {"rows": np.bincount(code), "total": group_sum(code, duration), "longest": longest}
        ticks.append(pd.DataFrame(sums, values))
        ranks = _plus(ranks, np.bincount(_ranks(table)))
        kind, (name, names) = kinds(table, ticker.part.cells.source), texts(table, "name", "step")
        count = table["count"].fillna(1).clip(lower=1).to_numpy() if "count" in table else 1
        totals = group_sum(name, count * ((kind == Kind.BLOCKING) | (kind == Kind.FILE)))
        calls += Counter(dict(zip(names, map(int, totals), strict=False)))
    return Pace(_summed(ticks), ranks, calls)


def _excerpt(first: Array, last: Array, ticker: Ticker) -> pd.DataFrame:
    def window_of(tick: Array) -> Array:
        code, values = pd.factorize(tick, use_na_sentinel=False)
        window = np.searchsorted(first, values, "right") - 1
        return np.asarray(np.where(values <= last[window], window, -1)[code])

    found, cells = [], ticker.part.cells
    if ticker.by == "step":  # the other columns need no look in rows that are passed over
        for frame in ticker.part.batches(ticker.columns):
            step = next(header for header in frame if (meaning(header) or [""])[0] == "step")
            steps = cells.numbers(frame[step])
            table = tidy(frame if np.isnan(steps).any() else frame[window_of(steps) >= 0], cells)
            found.append(table.assign(window=window_of(_steps(table))).query("window >= 0"))
    else:
        for table, tick in ticker.batches():
            found.append(table.assign(window=window_of(tick)).query("window >= 0"))
    return _joined(found)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Keeps text as categories, which concatenation alone would spell out."""
    tables = [each for each in tables if len(each)] or tables[:1]
    coded = [
        name for name in tables[0].select_dtypes("category") if all(name in each for each in tables)
    ]
    joined = pd.concat([each.drop(columns=coded) for each in tables], ignore_index=True)
    for name in coded:
        columns = (each[name].cat for each in tables)
        joined[name] = pd.api.types.union_categoricals(
            [pd.Categorical.from_codes(c.codes, c.categories.astype(object)) for c in columns]
        )
    return joined


def _has_steps(tickers: list[Ticker]) -> bool:
    for ticker in tickers[:: max(len(tickers) // 3, 1)]:
        table = tidy(next(ticker.part.batches(ticker.columns, PACE)), ticker.part.cells)
        if "step" not in table or table.step.isna().mean() > 0.1:
            return False
    return True


def _skipped(plan: Plan, elapsed: Array) -> Array:
    total = np.append(0, np.cumsum(elapsed))
    return np.asarray(total[plan.first] - total[np.append(0, plan.stop[:-1])])


def read_sampled(parts: list[Part], columns: Mapping[str, str]) -> Job | None:
    """None for a table that should be read whole."""
    rows = sum(part.rows for part in parts)
    if not row_budget(1, rows):
        return None
    tickers = [Ticker(part, columns) for part in parts if part.rows]
    if not _has_steps(tickers):
        tickers = _without_steps(tickers) or []
    if not tickers:
        return None
    ticks: list[pd.DataFrame] = []
    counts, calls = np.zeros(0, np.int64), Counter[str]()
    for pace in spread(_pace, tickers, "Reading"):
        ticks = [_summed(ticks), pace.ticks] if len(ticks) > 16 else [*ticks, pace.ticks]
        counts, calls = _plus(counts, pace.ranks), calls + pace.calls
    paces, ranks = _summed(ticks), int(np.count_nonzero(counts))
    if not (budget := row_budget(ranks, rows)):
        return None
    # Where the table leaves out the waiting, the slowest rank's row is the iteration's length.
    elapsed = np.maximum(paces.total.to_numpy() / ranks, paces.longest.to_numpy())
    plan, tick = plan_sample(elapsed, paces.rows.to_numpy(), budget), paces.index.to_numpy()
    take = partial(_excerpt, tick[plan.first], tick[plan.stop - 1])
    table = _joined(list(spread(take, tickers, "Reading")))
    excerpt = Excerpt(plan.weight, _skipped(plan, elapsed))
    job = read_table(table, parts[0].cells.source, excerpt=excerpt)
    job.calls, job.sample = dict(calls), replace(plan.sample, whole_steps=tickers[0].by == "step")
    job.warnings.insert(0, sampling_note(job, rows, len(plan.weight)))
    return job
