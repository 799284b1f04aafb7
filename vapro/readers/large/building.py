"""Puts a window together from the events of a few ranks at a time."""

from __future__ import annotations

from dataclasses import fields
from typing import Generic, TypeVar

import numpy as np

from vapro_analysis.model.columns import Array, ranges
from vapro_analysis.model.job import Events, Kind, Links, Table
from vapro_analysis.model.window import Readings, Window

T = TypeVar("T", bound=Table)

NO_EVENTS = Events(
    thread=np.zeros(0, np.int32),
    start=np.zeros(0),
    end=np.zeros(0),
    site=np.zeros(0, np.int32),
    kind=np.zeros(0, np.int8),
    work=np.zeros(0),
    count=np.zeros(0, np.int32),
    path=np.zeros(0, np.int32),
    step=np.zeros(0, np.float32),
    shape=np.zeros(0, np.uint32),
    lag=np.zeros(0, np.float32),
)
NO_LINKS = Links(
    pattern=np.zeros(0, np.int8),
    post=np.zeros(0, np.int64),
    done=np.zeros(0, np.int64),
    group=np.zeros(0, np.int64),
    members=np.zeros(0, np.int32),
    me=np.zeros(0, np.int32),
    peer=np.zeros(0, np.int32),
    tag=np.zeros(0, np.int64),
    size=np.zeros(0),
)


def as_copies(events: Events, rows: Array) -> None:
    """Turn events into the copies with which threads begin a window."""
    events.kind[rows], events.start[rows] = Kind.START, events.end[rows]
    events.count[rows] = events.lag[rows] = 0


def make_copies(
    events: Events, links: Links, first: Array, own: Array, stop: Array
) -> tuple[Events, Links, Array]:
    """Each thread has the events from `first` to `stop`, and from `own` on they are the window's.

    Of the earlier ones it keeps the last as a copy, if it has any of its own. Also gives how many
    events each thread is left with.
    """
    has_copy = (first < own) & (own < stop)
    begin = np.where(has_copy, own - 1, own)
    as_copies(events, begin[has_copy])
    is_own = np.ones(len(events), bool)
    is_own[ranges(first, own)] = False
    if not (is_kept := is_own[links.post]).all():
        links = links.take(np.flatnonzero(is_kept))
    if np.any(begin != first):
        kept = ranges(begin, stop)
        moved = np.full(len(events) + 1, -1)
        moved[kept] = np.arange(len(kept))
        events, links.post, links.done = events.take(kept), moved[links.post], moved[links.done]
    return events, links, stop - begin


class _Columns(Generic[T]):
    """A table that is filled part by part. Memory that is never written to costs nothing."""

    def __init__(self, types: T, capacity: int) -> None:
        self.types, self.length = types, 0
        self.columns = {
            f.name: np.empty(capacity, getattr(types, f.name).dtype) for f in fields(types)
        }

    def add(self, part: T) -> None:
        stop = self.length + len(part)
        for name, column in self.columns.items():
            if stop > len(column):
                self.columns[name] = np.empty(2 * stop, column.dtype)
                self.columns[name][: self.length] = column[: self.length]
            self.columns[name][self.length : stop] = getattr(part, name)
        self.length = stop

    def table(self) -> T:
        return type(self.types)(**{name: c[: self.length] for name, c in self.columns.items()})


class WindowBuilder:
    """Takes the ranks in order. `events` is a guess at their number, and `types` an example."""

    def __init__(self, events: int, types: Events = NO_EVENTS) -> None:
        capacity = events + events // 8 + 1024
        self._events, self._links = _Columns(types, capacity), _Columns(NO_LINKS, capacity)
        self._counts: list[Array] = [np.zeros(1, np.int64)]
        self._readings: list[Readings] = []

    def add(self, events: Events, links: Links, counts: Array, readings: list[Readings]) -> None:
        """`counts` are each rank's events. The links are changed."""
        links.post = links.post + self._events.length
        links.done = np.where(links.done < 0, -1, links.done + self._events.length)
        self._events.add(events)
        self._links.add(links)
        self._counts.append(counts)
        self._readings += readings

    def add_idle(self, readings: list[Readings]) -> None:
        """Ranks without events."""
        self._counts.append(np.zeros(len(readings), np.int64))
        self._readings += readings

    def window(self) -> Window:
        bounds = np.cumsum(np.concatenate(self._counts))
        return Window(self._events.table(), self._links.table(), bounds, self._readings)
