"""Turns a table's rows, of a whole job or of one stretch of it, into events and links."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from vapro_analysis.model.columns import Array, group_order, latest, run_starts
from vapro_analysis.model.job import Events, Kind, Links, Pattern
from vapro_analysis.settings import MIN_REPEATS

from ..rows import Rows, take
from .links import table_links
from .overlaps import in_sequence, lay_out
from .rows import DEFAULTS, column

# What ranks that are in step do between one step's rows and the next's.
STEP_WAIT = "(end of step)"
BLOCKING, FILE, WORK = int(Kind.BLOCKING), int(Kind.FILE), int(Kind.WORK)


def with_step_waits(rows: Rows, site: int) -> Rows:
    """Ranks that begin each step together have waited for each other, though no row says so."""
    if not {"start", "step"} <= set(rows):
        return rows
    own = np.flatnonzero(~np.isnan(rows["step"]))
    steps, step = np.unique(rows["step"][own], return_inverse=True)
    ranks, first, rank = np.unique(rows["rank"][own], return_index=True, return_inverse=True)
    if len(steps) < MIN_REPEATS or len(steps) * len(ranks) > len(own):
        return rows
    shape = len(steps), len(ranks)
    begins, ends = np.full(shape, np.inf), np.full(shape, -np.inf)
    cell = step * len(ranks) + rank
    np.minimum.at(begins.ravel(), cell, rows["start"][own])
    np.maximum.at(ends.ravel(), cell, (rows["start"] + rows["duration"])[own])
    if np.isinf(begins).any():
        return rows
    period, busy = np.diff(begins, axis=0), (ends - begins)[:-1]
    idle = begins[1:] - ends[:-1]
    if idle.min() < -1e-6 or period.std(axis=1).mean() >= busy.std(axis=1).mean() / 2:
        return rows
    waits = take(rows, np.tile(own[first], len(steps) - 1))
    fixed = DEFAULTS | {
        "site": site,
        "kind": BLOCKING,
        "pattern": Pattern.ALL,
        "group": 0,
        "tag": 0,
    }
    waits |= {name: np.full(idle.size, value) for name, value in fixed.items() if name in rows}
    waits["step"], waits["start"] = np.repeat(steps[:-1], len(ranks)), ends[:-1].ravel()
    waits["duration"] = idle.clip(min=0).ravel()
    return {name: np.append(each, waits[name]) for name, each in rows.items()}


def _set_backs(rows: Rows, thread: Array) -> Array:
    """What to add to each row's start where its clock was set back, so that steps would overlap."""
    order = np.lexsort((rows["start"], rows["step"], thread))
    thread, step, start = thread[order], rows["step"][order], rows["start"][order]
    first = np.flatnonzero(run_starts(thread) | run_starts(step))
    begin, end = start[first], np.maximum.reduceat(start + rows["duration"][order], first)
    opens, usual = run_starts(thread[first]), np.median(end - begin)
    back = np.where(opens | (np.roll(begin, 1) - begin <= usual), 0, np.roll(end, 1) - begin)
    shift = np.zeros(len(order))
    # Steps that begin again with each epoch overlap all the time.
    if back.any() and np.mean(end - begin > 10 * usual) < 0.1 and np.mean(back > 0) < 0.05:
        total = np.cumsum(back)
        shift[order] = np.repeat(total - total[latest(opens)], np.diff(first, append=len(order)))
    return shift


def _is_shuffled(step: Array, thread: Array) -> bool:
    """Steps that begin again with each epoch are still in order."""
    change = np.diff(step)[thread[1:] == thread[:-1]]
    return bool((change < 0).sum() > (change > 0).sum() / 4)


def _is_in_order(rows: Rows, opens: Array, by_step: bool) -> bool:
    """Whether each thread's rows follow each other in time, a point before what begins at it."""
    start, is_point = rows["start"], rows["duration"] <= 0
    follows = (start[1:] > start[:-1]) | ((start[1:] == start[:-1]) & is_point[:-1])
    if by_step:
        follows &= rows["step"][1:] >= rows["step"][:-1]
    return bool(np.all(follows | opens[1:]))


def in_order(rows: Rows, *, by_step: bool | None = None) -> tuple[Rows, Array]:
    """The rows by rank, thread and time, and each row's thread, numbered over all ranks.

    Without starts, rows keep their order unless they are shuffled, or `by_step` says so.
    """
    thread = rows["rank"]
    if "thread" in rows:
        thread = thread.astype(np.int64) * (int(rows["thread"].max()) + 1) + rows["thread"]
    if np.any(thread[1:] < thread[:-1]):
        order = group_order(thread)
        rows = take(rows, order)
        thread = thread[order] if "thread" in rows else rows["rank"]
    opens = run_starts(thread)
    has_steps = "step" in rows and not np.isnan(rows["step"]).any()
    if "start" in rows:
        if not _is_in_order(rows, opens, has_steps):
            if has_steps:
                rows = rows | {"start": rows["start"] + _set_backs(rows, thread)}
            longer_first = np.where(rows["duration"] > 0, -rows["duration"], -np.inf)
            rows = take(rows, np.lexsort((longer_first, rows["start"], thread)))
    elif has_steps and (_is_shuffled(rows["step"], thread) if by_step is None else by_step):
        rows = take(rows, np.lexsort((rows["step"], thread)))
    return rows, np.cumsum(opens, dtype=np.int32)


@dataclass
class LaidOut:
    events: Events
    links: Links
    row: Array | slice  # of each event
    calls: Array  # for each site
    enclosing: int  # rows that were left out in favour of those within them
    # Seconds between events, and in events of computation.
    gaps_s: float
    timed_s: float


def _events(rows: Rows, thread: Array, no_path: int) -> Events:
    """One for each row, which may still overlap."""
    if "start" in rows:
        start, end = rows["start"], rows["start"] + rows["duration"]
    else:
        start, end = in_sequence(thread, rows["duration"])
    size = len(thread)
    return Events(
        rows["thread"].astype(np.int32) if "thread" in rows else np.zeros(size, np.int32),
        start,
        end,
        rows["site"].astype(np.int32),
        rows["kind"].astype(np.int8),
        rows["work"].clip(min=0) if "work" in rows else np.zeros(size),
        rows["count"].clip(min=1) if "count" in rows else np.ones(size, np.int32),
        np.where(rows["path"] == no_path, -1, rows["path"])
        if "path" in rows
        else np.full(size, -1, np.int32),
        column(rows, "step"),
        np.zeros(size, np.uint32),
        np.zeros(size, np.float32),
    )


def lay_rows(
    rows: Rows, thread: Array, no_path: int, *, nested: bool = True, members: Array | None = None
) -> LaidOut:
    """The rows are `in_order`. `members` has each group's ranks, if the rows may lack some."""
    events = _events(rows, thread, no_path)
    talks = events.kind == BLOCKING
    calling = np.flatnonzero(talks | (events.kind == FILE))
    calls = np.bincount(events.site[calling], events.count[calling])
    links = table_links(events, rows, members)
    layout = lay_out(thread, events.start, events.end, talks, nested)
    row: Array | slice = slice(None)
    if len(layout.row) != len(thread) or layout.is_post.any():
        row = layout.row
        events = events.take(row)
        events.kind[layout.is_post] = Kind.LOCAL
        links = replace(links, post=layout.post[links.post], done=layout.done[links.done])
    events.start, events.end = layout.start, layout.end
    gaps_s = (events.start[1:] - events.end[:-1]).sum(where=~run_starts(thread[row])[1:])
    timed_s = np.sum((events.end - events.start) * (events.kind == WORK))
    enclosing = int(np.count_nonzero(layout.post < 0))
    return LaidOut(events, links, row, calls, enclosing, float(gaps_s), float(timed_s))
