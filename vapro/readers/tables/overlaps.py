"""Lays rows that nest or overlap end to end, as the engine needs each thread's events.

A row that encloses others gives way to them. Communication that runs beside other rows becomes a
post at its start, and a wait for the part of it that nothing else covers.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array, run_starts

# Overlaps and gaps below this share of the mean row come from rounding.
ROUNDING = 1e-3


@dataclass
class Layout:
    # For each event, by thread and time:
    row: Array
    start: Array
    end: Array
    is_post: Array
    # For each row, the events that begin and complete it, or -1 if it was left out:
    post: Array
    done: Array


def in_sequence(thread: Array, duration: Array) -> tuple[Array, Array]:
    """Starts and ends for rows, sorted by thread, that follow each other without a gap."""
    end = np.concatenate(
        [np.cumsum(p) for p in np.split(duration, np.flatnonzero(run_starts(thread))[1:])]
    )
    return np.where(run_starts(thread), 0, np.roll(end, 1)), end


def _reach(thread: Array, end: Array) -> Array:
    """The latest end among the earlier rows of each row's thread."""
    reach = np.roll(np.maximum.accumulate(thread + 1j * end).imag, 1)
    return np.where(run_starts(thread), -np.inf, reach)


def _next_start(thread: Array, start: Array) -> Array:
    return np.where(np.roll(run_starts(thread), -1), np.inf, np.roll(start, -1))


def _outside(
    thread: Array, time: Array, solid: tuple[Array, Array, Array], slack: float | None
) -> Array:
    """A time in a solid row moves to its end, or within `slack` (else half) to its start."""
    threads, starts, ends = solid
    at = np.searchsorted(threads + 1j * starts, thread + 1j * time, "right") - 1
    threads, starts, ends = (
        np.append(threads, -1)[at],
        np.append(starts, 0)[at],
        np.append(ends, 0)[at],
    )
    slack_of = (ends - starts) / 2 if slack is None else slack
    inside = (threads == thread) & (time < ends)
    return np.where(inside, np.where(time - starts <= slack_of, starts, ends), time)


def _end_to_end(thread: Array, start: Array, end: Array, slack: float) -> Layout | None:
    """Most tables have no overlaps beyond rounding. None if these rows have."""
    lasts = np.flatnonzero(thread[1:] != thread[:-1])
    following = np.append(start[1:], np.inf)
    following[lasts] = np.inf
    if np.any(following < end - slack):
        return None
    ends, starts = np.minimum(end, following), start.copy()
    gap = start[1:] - ends[:-1]
    gap[lasts] = 0
    close = np.flatnonzero((gap > 0) & (gap <= 4 * np.spacing(max(start.max(), -start.min())))) + 1
    close = close[gap[close - 1] <= 4 * np.spacing(np.abs(start[close]))]
    starts[close] = ends[close - 1]
    index = np.arange(len(thread))
    return Layout(index, starts, ends, np.zeros(len(thread), bool), index, index)


def lay_out(thread: Array, start: Array, end: Array, talks: Array, nested: bool) -> Layout:
    """The rows are sorted by thread and start, the longer first. `talks` marks communication.

    Unless rows may be `nested`, one within another runs beside it.
    """
    length = end - start
    slack = ROUNDING * float(length.mean())
    if plain := _end_to_end(thread, start, end, slack):
        return plain
    encloses = (_next_start(thread, end) <= end + slack) & (
        _next_start(thread, start) < end - slack
    )
    kept = np.flatnonzero(talks | ~(encloses & nested) | (np.roll(length, -1) <= 0))
    reach, following = _reach(thread[kept], end[kept]), _next_start(thread[kept], start[kept])
    beside = talks[kept] & ((start[kept] < reach - slack) | (following < end[kept] - slack))
    solid, loose = kept[~beside], kept[beside]

    starts = start[solid]
    ends = np.minimum(end[solid], _next_start(thread[solid], starts))
    before = _reach(thread[solid], ends)
    starts = np.where(starts - before <= 4 * np.spacing(np.abs(starts)), before, starts)
    taken = thread[solid], starts, ends
    posted = _outside(thread[loose], start[loose], taken, None)
    awaited = np.maximum(_outside(thread[loose], end[loose], taken, slack), posted)

    row = np.concatenate([solid, loose, loose])
    sort = np.repeat([0, 1, 2], [len(solid), len(loose), len(loose)])
    starts, ends = np.concatenate([starts, posted, posted]), np.concatenate([ends, posted, awaited])
    if len(loose):
        order = np.lexsort((sort, (sort != 2) * (ends == starts), ends, thread[row]))
        row, sort, starts, ends = row[order], sort[order], starts[order], ends[order]
        starts = np.maximum(starts, _reach(thread[row], ends))
    # Transfers that end together were waited for together.
    joins = (
        (sort == 2) & np.roll(sort == 2, 1) & (ends - starts <= slack) & ~run_starts(thread[row])
    )
    event = np.cumsum(~joins) - 1
    post, done = np.full((2, len(thread)), -1)
    post[row[sort != 2]], done[row[sort != 1]] = event[sort != 2], event[sort != 1]
    return Layout(
        row[~joins], starts[~joins], ends[np.roll(~joins, -1)], sort[~joins] == 1, post, done
    )
