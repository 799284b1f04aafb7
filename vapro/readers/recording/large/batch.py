"""Decodes what several ranks did in one window, all at once."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vapro_analysis.model.columns import Array, latest, ranges, run_starts
from vapro_analysis.model.job import Table

from ...rows import Rows
from ..bulk import PADDING, Chunks, Decoder, list_chunks
from ..notes import Notes
from .index import Torch


@dataclass
class RankColumns(Table):
    """`RankFacts` as columns, and where each rank's entries are in the tables of `Files`."""

    start_s: Array
    start_ns: Array
    end_s: Array
    end_ticks: Array
    rate: Array
    keeps_requests: Array
    hole_thread: Array
    hole_ticks: Array
    layout: Array
    first_site: Array
    last_site: Array
    first_object: Array
    last_object: Array


@dataclass
class Files:
    """What all windows of a recording share. Ranks are numbered by their place in the job's."""

    folder: str
    names: list[str]
    ranks: RankColumns
    layouts: list[dict[str, Any]]
    notes: Notes
    # From the files' own numbers to places in `notes`.
    site_places: Array
    object_places: Array
    torch: dict[int, Torch]


@dataclass
class Extent:
    """Where one window is in the files. It has the rows that end after `after`, up to `until`."""

    after: Array  # ticks, for each rank
    until: Array
    first_range: Array  # for each rank, and one more
    begin: Array  # the ranges of bytes
    size: Array


class _TableChunks:
    """One table's chunks, by rank, thread and time. Threads are counted over all ranks."""

    def __init__(self, data: bytes, chunks: Chunks, rank: Array, names: list[str]) -> None:
        order = np.lexsort((chunks.thread, rank))
        self.chunks, self.rank = chunks.take(order), rank[order]
        self.decoder = Decoder(data, self.chunks, names)
        opens = run_starts(self.rank) | run_starts(self.chunks.thread)
        self.thread = np.cumsum(opens, dtype=np.int32) - 1
        self.thread_first = np.flatnonzero(opens)
        self.thread_rank = self.rank[self.thread_first]

    def rows_until(self, total: Array, base: Array, ticks: Array) -> Array:
        """For each thread, the first row that ends after its rank's `ticks`."""
        firsts, stops = self.decoder.firsts, self.decoder.stops
        inside = np.searchsorted(total, ticks[self.rank] - base, "right").clip(firsts, stops)
        return np.asarray(
            firsts[self.thread_first] + np.add.reduceat(inside - firsts, self.thread_first)
        )


@dataclass
class _Decoded:
    rows: Rows
    counts: Array  # of each chunk's rows among them
    thread_counts: Array


class _Pace:
    """The ranks' clocks, which run evenly between their notes of the time."""

    def __init__(self, rank: Array, ticks: Array, seconds: Array, rate: Array) -> None:
        """Each rank has a note. Beyond its first and its last, its clock keeps its mean `rate`."""
        order = np.lexsort((ticks, rank))
        # A rank's first note counts twice, to begin the stretch before it too.
        order = order.repeat(1 + run_starts(rank[order]))
        rank, self.ticks, self.time = rank[order], ticks[order], seconds[order]
        self.first = np.searchsorted(rank, np.arange(len(rate) + 1))
        passed, self.rate = np.diff(self.ticks), rate[rank]
        is_inner = (rank[1:] == rank[:-1]) & (passed > 0)
        np.divide(np.diff(self.time), passed, out=self.rate[:-1], where=is_inner)

    def seconds(self, ticks: Array, thread_rank: Array, thread_counts: Array) -> Array:
        """The ticks come thread by thread, in order within each."""
        low, high = self.first[thread_rank], self.first[thread_rank + 1]
        note, thread = ranges(low, high), np.arange(len(low)).repeat(high - low)
        stops = thread_counts.cumsum()
        begin, stop = (stops - thread_counts)[thread], stops[thread]
        # Bisect all threads at once, for the first row at or after each note.
        stop[run_starts(thread)] = begin[run_starts(thread)]
        wanted = self.ticks[note]
        for _ in range(int(thread_counts.max()).bit_length()):
            middle = (begin + stop) >> 1
            is_earlier = (ticks.take(middle, mode="clip") < wanted) & (begin < stop)
            begin, stop = (
                np.where(is_earlier, middle + 1, begin),
                np.where(is_earlier, stop, middle),
            )
        counts = np.diff(np.maximum.accumulate(begin), append=len(ticks))
        time = (ticks - wanted.repeat(counts)).astype(float)
        time *= self.rate[note].repeat(counts)
        time += self.time[note].repeat(counts)
        return time


class Batch:
    """Consecutive ranks whose files have one layout. Its rows number them from 0."""

    def __init__(self, files: Files, extent: Extent, first: int, stop: int) -> None:
        self.files, self.first, self.size = files, first, stop - first
        self.ranks = files.ranks.take(np.arange(first, stop))
        self.after, self.until = extent.after[first:stop], extent.until[first:stop]
        self.layout = files.layouts[self.ranks.layout[0]]
        self.names = [table["name"] for table in self.layout["tables"]]
        self._data, rank_stops = self._read(extent, first, stop)
        self._chunks = list_chunks(self._data)
        self._chunk_rank = np.searchsorted(rank_stops, self._chunks.begin, "right")

    def _read(self, extent: Extent, first: int, stop: int) -> tuple[bytes, Array]:
        """The bytes, and where each rank's stop."""
        bounds = extent.first_range[first : stop + 1]
        own, parts = slice(bounds[0], bounds[-1]), []
        places = list(zip(extent.size[own].tolist(), extent.begin[own].tolist(), strict=True))
        edges = (bounds - bounds[0]).tolist()
        for name, low, high in zip(self.files.names[first:stop], edges, edges[1:], strict=False):
            if low < high:
                descriptor = os.open(self.files.folder + name, os.O_RDONLY)
                try:
                    parts += [os.pread(descriptor, *place) for place in places[low:high]]
                finally:
                    os.close(descriptor)
        stops = np.append(0, np.cumsum(extent.size[own], dtype=np.int64))[edges[1:]]
        data = b"".join([*parts, PADDING])
        if len(data) != stops[-1] + len(PADDING):
            raise ValueError("a file changed while it was read")
        return data, stops

    def table(self, name: str) -> _TableChunks | None:
        if name not in self.names:
            return None
        number = self.names.index(name)
        own = np.flatnonzero(self._chunks.table == number)
        if not len(own):
            return None
        columns = self.layout["tables"][number]["columns"]
        return _TableChunks(self._data, self._chunks.take(own), self._chunk_rank[own], columns)

    @cached_property
    def _clock(self) -> _Pace:
        ranks = self.ranks
        rank, ticks, seconds = np.arange(self.size), ranks.end_ticks, ranks.end_s
        if table := self.table("clock"):
            noted = np.repeat(table.rank, table.chunks.rows)
            elapsed = (table.decoder.column("monotonic_ns") - ranks.start_ns[noted]) / 1e9
            rank, ticks = np.append(noted, rank), np.append(table.decoder.ticks(), ticks)
            seconds = np.append(ranks.start_s[noted] + elapsed, seconds)
        return _Pace(rank, ticks, seconds, ranks.rate)

    def _decode(self, table: _TableChunks, names: list[str], low: Array, high: Array) -> _Decoded:
        """Of each thread, the rows from its `low` to its `high`."""
        decoder, thread_counts = table.decoder, high - low
        first = (low[table.thread] - decoder.firsts).clip(0, table.chunks.rows)
        stop = (high[table.thread] - decoder.firsts).clip(first, table.chunks.rows)
        rows = {name: decoder.narrow(name, first, stop) for name in names}
        counts = stop - first
        rows["thread"] = table.thread[table.thread_first].repeat(thread_counts)
        rows["rank"] = table.thread_rank.astype(np.int32).repeat(thread_counts)
        rows["after_loss"] = np.zeros(len(rows["rank"]), bool)
        follows_loss = (table.chunks.lost > 0) & (first == 0) & (counts > 0)
        rows["after_loss"][(counts.cumsum() - counts)[follows_loss]] = True
        return _Decoded(rows, counts, thread_counts)

    def bounds(self, rank: Array) -> Array:
        """Where each rank's rows begin, and where the last one's stop."""
        return np.searchsorted(rank, np.arange(self.size + 1, dtype=rank.dtype))

    def measured(self, name: str, *, whole: bool = False) -> tuple[Rows, Array] | None:
        """A table's rows in the window, after each thread's row before it. Also the threads' ids.

        If `whole`, all rows of the chunks that were read.
        """
        if not (table := self.table(name)):
            return None
        total, base = table.decoder.running("time")
        low = table.decoder.firsts[table.thread_first]
        high = np.append(low[1:], len(total))
        if not whole:
            low = np.maximum(table.rows_until(total, base, self.after) - 1, low)
            high = np.maximum(table.rows_until(total, base, self.until), low)
        columns = self.layout["tables"][self.names.index(name)]["columns"]
        decoded = self._decode(table, columns, low, high)
        rows = decoded.rows | {each: decoded.rows[each].astype(np.int64) for each in columns}
        rows["ticks"] = _between(total, low, high) + base.repeat(decoded.counts)
        rows["time"] = self._clock.seconds(rows["ticks"], table.thread_rank, decoded.thread_counts)
        return rows, table.chunks.thread[table.thread_first]

    def _previous_calls(self, table: _TableChunks, first_own: Array) -> Array:
        """For each thread, the first row of the last call before `first_own`, or else that row."""
        thread_first, site = table.decoder.firsts[table.thread_first], table.decoder.whole("site")
        previous = np.maximum(first_own - 1, thread_first)
        if not site[previous].all():
            calls = np.append(-1, np.flatnonzero(site > 0))
            previous = calls[np.searchsorted(calls, previous, "right") - 1]
        return np.where(previous < thread_first, first_own, previous)

    def calls(self, *, whole: bool = False, timed: bool = True) -> tuple[Rows, Array] | None:
        """The rows of calls in the window, and the threads' ids.

        Each thread begins with its last call before the window, or earlier if its requests need it.
        If `whole`, all rows of the chunks that were read. Only `timed` rows have seconds. The
        table's own columns have narrow types.
        """
        if not (table := self.table("calls")):
            return None
        decoder, ranks, files, rank = table.decoder, self.ranks, self.files, table.thread_rank
        total, base = decoder.running("gap", "duration")
        low = decoder.firsts[table.thread_first]
        high = np.append(low[1:], len(total))
        if not whole:
            previous = self._previous_calls(table, table.rows_until(total, base, self.after))
            low = np.where(ranks.keeps_requests[rank], low, previous)
            high = np.maximum(table.rows_until(total, base, self.until), low)
        names = ["bytes", "object", "peer", "tag", "request", "count"]
        decoded = self._decode(table, names, low, high)
        rows, counts, thread_counts = decoded.rows, decoded.counts, decoded.thread_counts
        rows["ticks"] = _between(total, low, high)
        rows["ticks"] += base.repeat(counts)
        sites = files.site_places, ranks.first_site[rank], ranks.last_site[rank]
        objects = files.object_places, ranks.first_object[rank], ranks.last_object[rank]
        rows["site"] = _look_up(_between(decoder.whole("site"), low, high), thread_counts, *sites)
        rows["object"] = _look_up(rows["object"], thread_counts, *objects)
        if timed:
            rows["duration"] = _between(decoder.whole("duration"), low, high)
            rows["start"] = self._clock.seconds(
                rows["ticks"] - rows["duration"], rank, thread_counts
            )
            rows["end"] = self._clock.seconds(rows["ticks"], rank, thread_counts)
        if ranks.keeps_requests.any():
            rows = _without_strays(rows, (counts.cumsum() - counts)[counts > 0])
        return rows, table.chunks.thread[table.thread_first]


def _between(values: Array, low: Array, high: Array) -> Array:
    return np.concatenate([values[a:b] for a, b in zip(low.tolist(), high.tolist(), strict=True)])


def _look_up(numbers: Array, counts: Array, places: Array, first: Array, last: Array) -> Array:
    """Each thread has that many of the numbers, and its own part of `places`, up to its `last`."""
    if len(numbers) and not 0 <= numbers.min() <= numbers.max() <= (last - first).min():
        numbers = numbers.clip(0 * last[0], (last - first).repeat(counts))
    low = int(first.min())
    index = (first - low).repeat(counts)
    index += numbers
    # Later look-ups are faster with wide numbers.
    return np.asarray(places[low : last.max() + 1].astype(np.intp).take(index))


def _without_strays(rows: Rows, firsts: Array) -> Rows:
    """Drop further rows of calls whose first row is in a chunk that was not read."""
    is_stray = np.zeros(len(rows["site"]), bool)
    firsts = firsts[(rows["site"][firsts] == 0) & ~rows["after_loss"][firsts]]
    is_stray[firsts] = rows["ticks"][firsts] != rows["ticks"][firsts - 1]
    if not is_stray.any():
        return rows
    kept = latest(is_stray) <= latest(rows["site"] > 0)
    return {name: column[kept] for name, column in rows.items()}
