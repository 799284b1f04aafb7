"""Reads an event table: any tool's timings, one row for each thing that a rank did."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.columns import Array, each_group, label, latest, run_starts
from vapro_analysis.job import CATEGORIES, COMMUNICATION, COMPUTE, Events, Job, Kind, Rank, Site

from ..errors import InputError
from .table_links import table_links

UNITS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
TIMED = re.compile(r"(duration|time|start|end|cpu|runqueue)(?:[ _]*[(\[]?(\w+?)[)\]]?)?")
ALIASES = {"time": "duration"}


def _numbers(column: pd.Series[Any], *, required: bool = False) -> Array:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    bad = ~np.isfinite(values) & (required | column.notna().to_numpy())
    if bad.any():
        row = int(np.argmax(bad))
        raise InputError(
            f"the table: {column.name} is {column.iloc[row]!r} in row {column.index[row]!r}; "
            "it must be a number"
        )
    return values


def _seconds(table: pd.DataFrame) -> tuple[dict[str, Array], float | None]:
    """The time columns under their plain names, and the Unix time of zero if they are dates."""
    times: dict[str, Array] = {}
    epoch: pd.Timestamp | None = None
    for header in table.columns:
        match = TIMED.fullmatch(header)
        if not match or (match[2] or "s") not in UNITS or header == "cpu":
            continue
        name, column = ALIASES.get(match[1], match[1]), table[header]
        if header == "time" and any(other.startswith("duration") for other in table.columns):
            continue
        if name in times:
            raise InputError(f"the table: two columns give the {name}; drop one of them")
        scale = UNITS[match[2] or "s"]
        if pd.api.types.is_datetime64_any_dtype(column):
            column = pd.to_datetime(column, utc=True)
            epoch = column.min() if epoch is None else epoch
            column = column - epoch
        if pd.api.types.is_timedelta64_dtype(column):
            column, scale = column.dt.total_seconds(), 1.0
        times[name] = _numbers(column, required=name in ("start", "end", "duration")) * scale
    if "duration" not in times:
        if "start" not in times or "end" not in times:
            raise InputError("the table: no times; add `duration`, or `start` and `end`")
        times["duration"] = times["end"] - times["start"]
    elif "end" in times:
        times.setdefault("start", times["end"] - times["duration"])
    if np.any(times["duration"] < 0):
        row = table.index[int(np.argmin(times["duration"]))]
        raise InputError(f"the table: row {row!r} ends before it starts; correct or drop it")
    return times, None if epoch is None else epoch.timestamp()


def _texts(table: pd.DataFrame, name: str, default: str) -> tuple[Array, list[str]]:
    """A column as codes into its distinct values."""
    if name not in table:
        return np.zeros(len(table), np.int64), [default]
    codes, values = pd.factorize(table[name])
    return np.where(codes < 0, len(values), codes), [*map(str, values), default]


def _categories(table: pd.DataFrame) -> Array:
    codes, kinds = _texts(table, "kind", "compute")
    kinds = [kind.strip().lower() or "compute" for kind in kinds]
    if unknown := set(kinds) - set(CATEGORIES):
        raise InputError(f"the table: kind {min(unknown)!r} is not one of {', '.join(CATEGORIES)}")
    return np.array([CATEGORIES.index(kind) for kind in kinds])[codes]


def _timeline(lane: Array, times: dict[str, Array], warnings: list[str]) -> tuple[Array, ...]:
    """The rows to keep, by lane and time, with starts and ends that do not overlap."""
    duration = times["duration"]
    if "start" not in times:
        order = np.argsort(lane, kind="stable")
        end = pd.Series(duration[order]).groupby(lane[order]).cumsum().to_numpy()
        return order, np.where(run_starts(lane[order]), 0, np.roll(end, 1)), end
    order = np.lexsort((np.where(duration > 0, -duration, -np.inf), times["start"], lane))
    start, end = times["start"][order], times["start"][order] + duration[order]
    inner = ~run_starts(lane[order]) & (end <= np.roll(end, 1)) & (duration[order] > 0)
    if inner.any():
        warnings.append(f"{inner.sum():,} rows enclose others, and were left out in their favour.")
        leaves = ~np.roll(inner, -1)
        order, start, end = order[leaves], start[leaves], end[leaves]
    follows = ~run_starts(lane[order])
    end = np.where(np.roll(follows, -1), np.minimum(end, np.roll(start, -1)), end)
    # Rounding leaves slivers between rows that were meant to touch.
    sliver = follows & (start - np.roll(end, 1) <= 4 * np.spacing(np.abs(start)))
    return order, np.where(sliver, np.roll(end, 1), start), end


def _samples(times: dict[str, Array], rows: Array, events: Events) -> dict[str, Array]:
    if "cpu" not in times and "runqueue" not in times:
        return {}
    elapsed = events.end - events.start
    queued = np.nan_to_num(times["runqueue"][rows]) if "runqueue" in times else 0 * elapsed
    cpu = times["cpu"][rows] if "cpu" in times else elapsed - queued
    cpu = np.where(np.isnan(cpu), elapsed - queued, cpu)
    return {
        "thread": events.thread,
        "time": events.end,
        "elapsed_s": elapsed,
        "cpu_s": np.minimum(cpu, elapsed - queued),
        "runqueue_s": queued,
    }


def read_table(frame: pd.DataFrame) -> Job:
    table = frame.rename(columns=lambda header: str(header).strip().lower()).dropna(how="all")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"the table: two columns are named {twice!r}; drop one of them")
    times, epoch = _seconds(table)
    if table.empty:
        raise InputError("the table: it has no rows; add one for each timed piece of code")

    def numbers(name: str, default: float) -> Array:
        values = _numbers(table[name]) if name in table else np.full(len(table), np.nan)
        return np.where(np.isnan(values), default, values)

    rank = _numbers(table["rank"], required=True) if "rank" in table else np.zeros(len(table))
    if np.any((rank < 0) | (rank % 1 != 0) | (rank >= 2**30)):
        raise InputError("the table: ranks must be whole numbers from 0; correct the rank column")
    rank, thread = rank.astype(np.int64), _texts(table, "thread", "")[0]
    job = Job(epoch=epoch)
    rows, start, end = _timeline(rank << 32 | thread, times, job.warnings)
    category = _categories(table)[rows]
    name, names = _texts(table, "name", "step")
    site = label(name[rows], category)
    examples = np.flatnonzero(site > np.append(-1, np.maximum.accumulate(site)[:-1]))
    job.sites = [Site(names[each]) for each in name[rows][examples]]
    kind = np.select(
        [category == COMPUTE, category == COMMUNICATION], [Kind.WORK, Kind.BLOCKING], Kind.FILE
    )
    events = Events(
        thread[rows],
        start,
        end,
        site,
        kind.astype(np.int8),
        numbers("work", 0)[rows].clip(min=0),
        numbers("count", 1)[rows].astype(np.int64),
        np.full(len(rows), -1),
        numbers("step", np.nan)[rows],
        np.zeros(len(rows), np.uint32),
        np.zeros(len(rows), np.float32),
    )
    op, ops = _texts(table, "op", "")
    given = np.array([bool(each) for each in ops])[op]
    columns = {key: numbers(key, -1)[rows].astype(np.int64) for key in ("peer", "root")}
    columns |= {key: _texts(table, key, "")[0][rows] for key in ("group", "tag")}
    columns["request"] = (
        pd.factorize(table["request"])[0][rows] if "request" in table else 0 * rows - 1
    )
    columns["rank"], columns["op"] = rank[rows], np.where(given, op, name + len(ops))[rows]
    links = table_links(events, columns, ops + names)

    host, hosts = _texts(table, "host", "")
    first = latest(run_starts(rank[rows]))
    by_rank = dict(each_group(rank[rows][links.post]))
    for number, own in each_group(rank[rows]):
        own_links = links.take(by_rank.get(number, own[:0]))
        own_links.post -= first[own[0]]
        own_links.done = np.where(own_links.done < 0, -1, own_links.done - first[own[0]])
        where = hosts[host[rows[own[0]]]] or None
        own_events = events.take(own)
        samples = _samples(times, rows[own], own_events)
        # Without a start, or without a host, every rank keeps its own time.
        clock = where if where and "start" in times else f"rank {number}"
        job.ranks.append(Rank(number, where, clock, own_events, own_links, samples))
    totals = np.bincount(site, events.count * (category != COMPUTE))
    for each, total in zip(job.sites, totals, strict=True):
        if total:
            job.calls[each.operation] = job.calls.get(each.operation, 0) + int(total)
    job.missing_ranks = sorted(
        set(range(min(int(rank.max()), 1 << 20))) - set(np.unique(rank).tolist())
    )
    return job
