"""Works out which chunks of a rank's file each window needs.

A window needs the chunks with its own rows, and a few earlier ones: for each thread's previous
event, for requests that were set up before it, and for the clock.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array, each_group, latest, ranges, run_starts
from vapro_analysis.model.job import Table

from ..links import ANYBODY
from ..notes import has_phases
from ..phases import SPANS
from ..rank_file import CallSlice, ScannedFile

# Their rows are looked up by the times of other tables' rows.
REFERENCE_TABLES = ("clock", "device")
MEASURED_TABLES = ("samples", "host", "pauses", "workers", "gpu")
NEVER = -1


@dataclass
class Extents(Table):
    """Chunks. A window needs those that it meets between `since` and `until`, in ticks."""

    begin: Array  # bytes in the file
    stop: Array
    origin: Array
    last: Array  # when its last row ends
    since: Array
    until: Array


@dataclass
class ByteRanges(Table):
    """What each window reads of a file, in order of window."""

    window: Array
    begin: Array
    size: Array


@dataclass
class _Uses(Table):
    """Rows that name a request."""

    handle: Array
    ticks: Array
    chunk: Array
    creates: Array
    posts: Array


def _following(thread: Array, values: Array) -> Array:
    """For each chunk, the value of its thread's next chunk that has one."""
    found = np.full(len(thread), NEVER)
    for _, own in each_group(thread):
        backwards = np.append(values[own][::-1], NEVER)
        found[own[:-1]] = backwards[latest(backwards[:-1] != NEVER)][::-1][1:]
    return found


class CallExtents:
    """Give it each slice of calls in order, and then ask for the `extents`."""

    def __init__(self, scanned: ScannedFile) -> None:
        self.scanned, notes, count = scanned, scanned.notes, len(scanned.calls)
        self.first, self.last = np.zeros((2, count), np.int64)
        self._first_call, self._used_until = np.full((2, count), NEVER)
        self._continues = np.zeros(count, bool)  # it begins in the middle of a call
        self._persistent = notes.sites_with(modes=("persistent",))
        self._receives = notes.sites_with(("recv",), ("nonblocking",))
        # Only a persistent or a wildcard request needs rows of an earlier window to have a link.
        self.keeps_requests = False
        self._open: _Uses | None = None
        is_span = [site.phase in SPANS for site in notes.sites]
        self._span_marks = np.array(is_span)
        self._span_begins = np.array([site.operation == "phase_begin" for site in notes.sites])
        # Whether each chunk's first and last mark of a span begins one, or -1 if it has none.
        self._first_mark, self._last_mark = np.full((2, count), -1, np.int8)

    def add(self, calls: CallSlice) -> None:
        place, firsts, stops = calls.place, calls.decoder.firsts, calls.decoder.stops
        self.first[place], self.last[place] = calls.ticks(firsts), calls.ticks(stops - 1)
        self._continues[place] = calls["site"][firsts] == 0
        self._first_call[place] = self.first[place]
        if self._continues[place].any():
            starts = np.append(np.flatnonzero(calls["site"] > 0), stops[-1])
            call = starts[np.searchsorted(starts, firsts)]
            ticks = calls.ticks(call.clip(max=stops - 1))
            self._first_call[place] = np.where(call < stops, ticks, NEVER)
        self.keeps_requests = self.keeps_requests or self._has_lasting_requests(calls)
        if self.keeps_requests:
            self._add_requests(calls)
        if self._span_marks.any():
            marks = np.flatnonzero(self._span_marks[calls.site])
            chunk, begins = (
                place.start + calls.chunk_of(marks),
                self._span_begins[calls.site[marks]],
            )
            is_first, is_last = run_starts(chunk), np.roll(run_starts(chunk), -1)
            self._first_mark[chunk[is_first]] = begins[is_first]
            self._last_mark[chunk[is_last]] = begins[is_last]

    def _has_lasting_requests(self, calls: CallSlice) -> bool:
        if self._persistent.any() or not self._receives.any():
            return bool(self._persistent.any())
        if not (receives := calls.at(self._receives)).any():
            return False
        return bool(np.any(receives & ((calls["peer"] == ANYBODY) | (calls["tag"] == 0))))

    def _add_requests(self, calls: CallSlice) -> None:
        """Keep the chunks that set up and post a request, for as long as rows refer to it."""
        notes, rows = self.scanned.notes, np.flatnonzero(calls["request"] > 0)
        site = calls.call_site[rows]
        immediate = notes.sites_with(modes=("nonblocking",))
        uses = _Uses(
            calls["request"][rows].astype(np.int64),
            calls.ticks(rows),
            calls.place.start + calls.chunk_of(rows),
            (immediate | self._persistent)[site],
            (immediate | notes.sites_with(("start",)))[site],
        )
        uses = _Uses.join([self._open, uses]) if self._open else uses
        uses = uses.take(np.lexsort((uses.ticks, uses.handle)))
        opens = run_starts(uses.handle)
        is_last, carried = np.roll(opens, -1), np.zeros(len(uses), bool)
        for is_source in (uses.creates, uses.posts):
            source = latest(is_source)
            refers = source >= latest(opens)
            np.maximum.at(self._used_until, uses.chunk[source[refers]], uses.ticks[refers])
            carried[source[refers & is_last]] = True
        self._open = uses.take(carried)

    def _keep_spans_whole(self, since: Array, until: Array, own: Array) -> None:
        """`own` are the chunks of one thread."""
        marked = np.flatnonzero(self._first_mark[own] >= 0)
        crosses = (self._last_mark[own[marked[:-1]]] == 1) & (
            self._first_mark[own[marked[1:]]] == 0
        )
        for first, last in zip(marked[:-1][crosses], marked[1:][crosses], strict=True):
            since[own[first + 1 : last + 1]] = self.first[own[first]]
            until[own[max(first - 1, 0) : last]] = until[own[last]]

    def extents(self) -> Extents:
        chunks, file = self.scanned.calls, self.scanned.file
        since = self.first.copy()
        until = np.maximum(self.last, _following(chunks.thread, self._first_call))
        if has_phases(file):
            # A span's first event ends later than its first row.
            until = np.maximum(until, _following(chunks.thread, self.last))
            for thread, own in each_group(chunks.thread):
                self._keep_spans_whole(since, until, own)
                if thread in file.serves or thread in file.serves.values():
                    until[own[-1]] = self.last.max()
        until = np.maximum(until, self._used_until)
        if self.keeps_requests:
            for _, own in each_group(chunks.thread):
                for at in np.flatnonzero(self._continues[own[1:]])[::-1].tolist():
                    until[own[at]] = max(until[own[at]], until[own[at + 1]])
        return Extents(chunks.begin, chunks.stop, chunks.origin, self.last, since, until)


def other_extents(scanned: ScannedFile, name: str) -> tuple[Extents, int] | None:
    """Of a table beside the calls. For the loader's workers, also the sum of their reads."""
    names = [table["name"] for table in scanned.file.facts["tables"]]
    if name not in names or not (own := scanned.chunks.table == names.index(name)).any():
        return None
    chunks, reads = scanned.chunks.take(own), 0
    first, last = np.zeros((2, len(chunks)), np.int64)
    for place, decoder in scanned.decoders(chunks, names.index(name)):
        ticks = decoder.ticks()
        first[place], last[place] = ticks[decoder.firsts], ticks[decoder.stops - 1]
        if name == "workers":
            reads += int(decoder.column("reads").sum())
    # A row counts from the one before it.
    until = np.maximum(last, _following(chunks.thread, first))
    return Extents(chunks.begin, chunks.stop, chunks.origin, last, first, until), reads


def _follow(reference: Extents, others: Extents, first: Array, last: Array) -> tuple[Array, Array]:
    """A reference chunk is needed in the windows of the other chunks whose time it covers."""
    order = np.argsort(reference.origin, kind="stable")
    reach = np.maximum.accumulate(reference.last[order])
    low = (np.searchsorted(reach, others.origin) - 1).clip(min=0)
    high = (np.searchsorted(reference.origin[order], others.last, "right") + 1).clip(max=len(order))
    covering, counts = order[ranges(low, high)], high - low
    own_first, own_last = np.full(len(order), last.max() + 1), np.full(len(order), -1)
    np.minimum.at(own_first, covering, np.repeat(first, counts))
    np.maximum.at(own_last, covering, np.repeat(last, counts))
    return own_first, own_last


def byte_ranges(cuts: Array, tables: list[Extents], references: list[Extents]) -> ByteRanges:
    """The calls are the first of the `tables`. One more window has only the rank's last call."""
    chunks = Extents.join(tables)
    first, last = np.searchsorted(cuts, chunks.since), np.searchsorted(cuts, chunks.until)
    last[np.flatnonzero(tables[0].last == tables[0].last.max())] = len(cuts) + 1
    spans = [(first, last), *(_follow(each, chunks, first, last) for each in references)]
    first, last = np.concatenate(spans, axis=1)
    begin = np.concatenate([each.begin for each in (chunks, *references)])
    stop = np.concatenate([each.stop for each in (chunks, *references)])
    counts = (last - first + 1).clip(min=0)
    chunk, window = np.repeat(np.arange(len(begin)), counts), ranges(first, first + counts)
    order = np.lexsort((begin[chunk], window))
    window, begin, stop = window[order], begin[chunk[order]], stop[chunk[order]]
    opens = run_starts(window)
    opens[1:] |= begin[1:] != stop[:-1]
    size = stop[np.roll(opens, -1)] - begin[opens]
    return ByteRanges(window[opens].astype(np.int32), begin[opens], size.astype(np.uint32))
