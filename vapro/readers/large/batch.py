"""Decodes what several ranks did in one window, all at once."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vapro_analysis.model.columns import Array, latest, run_starts
from vapro_analysis.model.job import Table

from ..calls import Rows
from ..notes import Notes
from .bulk import PADDING, Chunks, Decoder, list_chunks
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
    """One table's chunks, by rank, thread and time. A lane is one thread of one rank."""

    def __init__(self, data: bytes, chunks: Chunks, rank: Array, names: list[str]) -> None:
        order = np.lexsort((chunks.thread, rank))
        self.chunks, self.rank = chunks.take(order), rank[order]
        self.decoder = Decoder(data, self.chunks, names)
        opens = run_starts(self.rank) | run_starts(self.chunks.thread)
        self.lane = np.cumsum(opens, dtype=np.int32) - 1
        self.lane_first = np.flatnonzero(opens)

    def rows_until(self, total: Array, base: Array, ticks: Array) -> Array:
        """For each lane, the first row that ends after its rank's `ticks`."""
        firsts, stops = self.decoder.firsts, self.decoder.stops
        inside = np.searchsorted(total, ticks[self.rank] - base, "right").clip(firsts, stops)
        return np.asarray(
            firsts[self.lane_first] + np.add.reduceat(inside - firsts, self.lane_first)
        )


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
    def _knots(self) -> list[tuple[Array, Array]]:
        """For each rank, ticks and seconds between which its clock runs evenly."""
        ranks, everyone = self.ranks, np.arange(self.size)
        rank, ticks, seconds = everyone, ranks.end_ticks, ranks.end_s
        if table := self.table("clock"):
            noted = np.repeat(table.rank, table.chunks.rows)
            elapsed = (table.decoder.column("monotonic_ns") - ranks.start_ns[noted]) / 1e9
            rank = np.append(noted, rank)
            ticks = np.append(table.decoder.ticks(table.decoder.column("time")), ticks)
            seconds = np.append(ranks.start_s[noted] + elapsed, seconds)
        order = np.lexsort((ticks, rank))
        rank, ticks, seconds = rank[order], ticks[order].astype(float), seconds[order]
        # Beyond its first and last note, a clock keeps its mean pace.
        first, margin = np.flatnonzero(run_starts(rank)), np.floor(1000 / ranks.rate)
        stop = np.append(first[1:], len(rank))
        at = np.column_stack([first, stop]).ravel()
        outer = np.column_stack([first, stop - 1]).ravel()
        beyond = np.column_stack([-margin, margin]).ravel()
        seconds = np.insert(seconds, at, seconds[outer] + beyond * np.repeat(ranks.rate, 2))
        ticks = np.insert(ticks, at, ticks[outer] + beyond)
        edges = [*(first + 2 * everyone).tolist(), len(ticks)]
        return [(ticks[a:b], seconds[a:b]) for a, b in zip(edges, edges[1:], strict=False)]

    def seconds(self, ticks: Array, bounds: Array) -> Array:
        """Each rank's ticks lie between two of the `bounds`."""
        time, edges = ticks.astype(float), bounds.tolist()
        for knots, low, high in zip(self._knots, edges, edges[1:], strict=False):
            if low < high:
                time[low:high] = np.interp(time[low:high], *knots)
        return time

    def _decode(self, table: _TableChunks, names: list[str], low: Array, high: Array) -> Rows:
        """Of each lane, the rows from its `low` to its `high`."""
        decoder = table.decoder
        low = (low[table.lane] - decoder.firsts).clip(0, table.chunks.rows)
        high = (high[table.lane] - decoder.firsts).clip(low, table.chunks.rows)
        rows = {name: decoder.column(name, low, high) for name in names}
        counts = high - low
        rows["thread"] = np.repeat(table.lane, counts)
        rows["rank"] = np.repeat(table.rank.astype(np.int32), counts)
        rows["after_loss"] = np.zeros(len(rows["rank"]), bool)
        follows_loss = (table.chunks.lost > 0) & (low == 0) & (counts > 0)
        rows["after_loss"][(np.cumsum(counts) - counts)[follows_loss]] = True
        rows["_counts"] = counts
        return rows

    def bounds(self, rank: Array) -> Array:
        return np.searchsorted(rank, np.arange(self.size + 1, dtype=rank.dtype))

    def measured(self, name: str, *, whole: bool = False) -> tuple[Rows, Array] | None:
        """A table's rows in the window, after each lane's row before it. Also each lane's thread.

        If `whole`, all rows of the chunks that were read.
        """
        if not (table := self.table(name)):
            return None
        decoder = table.decoder
        total, base = decoder.running(decoder.column("time"))
        low = decoder.firsts[table.lane_first]
        high = np.append(low[1:], len(total))
        if not whole:
            low = np.maximum(table.rows_until(total, base, self.after) - 1, low)
            high = table.rows_until(total, base, self.until)
        columns = self.layout["tables"][self.names.index(name)]["columns"]
        rows = self._decode(table, columns, low, high)
        rows["ticks"] = _between(total, low, high) + np.repeat(base, rows.pop("_counts"))
        rows["time"] = self.seconds(rows["ticks"], self.bounds(rows["rank"]))
        return rows, table.chunks.thread[table.lane_first]

    def _places(
        self, numbers: Array, first: Array, last: Array, places: Array, rank: Array
    ) -> Array:
        """Look up each rank's numbers in its part of `places`."""
        if np.all(first == first[0]):
            return np.asarray(
                places[first[0] : last[0] + 1].astype(np.int64).take(numbers, mode="clip")
            )
        numbers = numbers.clip(0, (last - first)[rank]) + first[rank]
        return np.asarray(places[numbers], np.int64)

    def _previous_calls(self, table: _TableChunks, first_own: Array) -> Array:
        """For each lane, the first row of the last call before `first_own`, or else that row."""
        lane_first = table.decoder.firsts[table.lane_first]
        previous = np.maximum(first_own - 1, lane_first)
        if not (site := table.decoder.column("site"))[previous].all():
            calls = np.append(-1, np.flatnonzero(site))
            previous = calls[np.searchsorted(calls, previous, "right") - 1]
        return np.where(previous < lane_first, first_own, previous)

    def calls(self, *, whole: bool = False, timed: bool = True) -> tuple[Rows, Array] | None:
        """The rows of calls in the window, and each lane's thread.

        Each lane begins with its last call before the window, or earlier if its requests need it.
        If `whole`, all rows of the chunks that were read. Only `timed` rows have seconds.
        """
        if not (table := self.table("calls")):
            return None
        decoder, ranks, files = table.decoder, self.ranks, self.files
        duration, steps = decoder.column("duration"), decoder.column("gap")
        steps += duration
        total, base = decoder.running(steps)
        low = decoder.firsts[table.lane_first]
        high = np.append(low[1:], len(total))
        keeps_requests = ranks.keeps_requests[table.rank[table.lane_first]]
        if not whole:
            previous = self._previous_calls(table, table.rows_until(total, base, self.after))
            low = np.where(keeps_requests, low, previous)
            high = np.maximum(table.rows_until(total, base, self.until), low)
        names = ["site", "bytes", "object", "peer", "tag", "request", "count"]
        rows = self._decode(table, names, low, high)
        counts, rank = rows.pop("_counts"), rows["rank"]
        rows["ticks"] = _between(total, low, high) + np.repeat(base, counts)
        rows["duration"] = _between(duration, low, high)
        sites = ranks.first_site, ranks.last_site, files.site_places
        objects = ranks.first_object, ranks.last_object, files.object_places
        rows["site"] = self._places(rows["site"], *sites, rank)
        rows["object"] = self._places(rows["object"], *objects, rank)
        if timed:
            bounds = self.bounds(rank)
            rows["start"] = self.seconds(rows["ticks"] - rows["duration"], bounds)
            rows["end"] = self.seconds(rows["ticks"], bounds)
        if keeps_requests.any():
            rows = _without_strays(rows, (np.cumsum(counts) - counts)[counts > 0])
        return rows, table.chunks.thread[table.lane_first]


def _between(values: Array, low: Array, high: Array) -> Array:
    return np.concatenate([values[a:b] for a, b in zip(low.tolist(), high.tolist(), strict=True)])


def _without_strays(rows: Rows, firsts: Array) -> Rows:
    """Drop further rows of calls whose first row is in a chunk that was not read."""
    is_stray = np.zeros(len(rows["site"]), bool)
    firsts = firsts[(rows["site"][firsts] == 0) & ~rows["after_loss"][firsts]]
    is_stray[firsts] = rows["ticks"][firsts] != rows["ticks"][firsts - 1]
    if not is_stray.any():
        return rows
    kept = latest(is_stray) <= latest(rows["site"] > 0)
    return {name: column[kept] for name, column in rows.items()}
