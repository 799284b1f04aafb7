"""Lists and decodes many chunks at once, with little Python work for each.

`chunks.py` reads the same format one chunk at a time, for small and growing files.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import Table

from .chunks import (
    CHUNK,
    COLUMN_HEADER,
    MAX_ROWS,
    NOTE,
    PREAMBLE,
    TABLE,
    TABLE_HEADER,
    TYPES,
    Piece,
    RankFile,
)

SLICE_BYTES = 2 << 20
# After the data, so that a whole word can be read at any place in it.
PADDING = bytes(8)
HEADERS = CHUNK.size + TABLE_HEADER.size
MASKS = np.array([(1 << 8 * width) - 1 for width in range(8)] + [-1], np.int64)
NARROW_TYPES: dict[int, Any] = TYPES | {8: np.int64}
IS_WIDTH = np.isin(np.arange(256), (0, *TYPES))


@dataclass
class Chunks(Table):
    """Chunks of tables. Their places are in a file, or in bytes that were read from some."""

    begin: Array
    stop: Array
    table: Array
    columns: Array
    thread: Array
    rows: Array
    lost: Array
    origin: Array


def _walk(data: bytes, size: int) -> Array:
    """Where each whole chunk in the first `size` bytes begins, and where the last one stops."""
    words, edges, at = memoryview(data)[: size // 4 * 4].cast("I"), [0], 0
    while at + CHUNK.size <= size:
        at += CHUNK.size + (words[at // 4 + 1] + 7 & ~7)
        if at > size:
            break
        edges.append(at)
    return np.array(edges, np.int64)


def _tables(words: Array, begin: Array, stop: Array) -> Chunks:
    if np.any(stop - begin < HEADERS):
        raise ValueError("a chunk is too short for a table")
    first, second, origin = (words[(begin + CHUNK.size) // 8 + n] for n in range(3))
    table, columns, thread = first & 0xFFFF, first >> 16 & 0xFFFF, first >> 32 & 0xFFFFFFFF
    rows, lost = second & 0xFFFFFFFF, second >> 32 & 0xFFFFFFFF
    if (bad := (rows == 0) | (rows > MAX_ROWS)).any():
        raise ValueError(f"a chunk claims {rows[bad][0]} rows")
    return Chunks(begin, stop, table, columns, thread, rows, lost, origin)


def list_chunks(data: bytes) -> Chunks:
    """`data` holds only chunks of tables, which have been checked, and the padding."""
    edges = _walk(data, len(data) - len(PADDING))
    if edges[-1] != len(data) - len(PADDING):
        raise ValueError("it changed while it was read")
    return _tables(np.frombuffer(data, "<i8"), edges[:-1], edges[1:])


def as_pieces(data: bytes, chunks: Chunks) -> list[Piece]:
    columns = (chunks.thread, chunks.rows, chunks.lost, chunks.origin, chunks.columns)
    headers = np.column_stack([*columns, chunks.begin + HEADERS, chunks.stop]).tolist()
    return [
        Piece(thread, rows, lost, origin, width, memoryview(data[begin:stop]))
        for thread, rows, lost, origin, width, begin, stop in headers
    ]


def _scan_slice(file: RankFile, data: bytes, edges: Array) -> tuple[Chunks, int]:
    """Takes the notes and the clock. Gives the tables, and how many bytes are undamaged."""
    words = np.frombuffer(data, "<i8", edges[-1] // 8)
    # The first word is the kind and the length. With the checksum, a chunk's words add up to ~0.
    is_valid = np.add.reduceat(words, edges[:-1] // 8) == -1
    edges = edges[: len(edges) if is_valid.all() else np.argmin(is_valid) + 1]
    begin, stop = edges[:-1], edges[1:]
    kind, length = words[begin // 8] & 0xFFFFFFFF, words[begin // 8] >> 32 & 0xFFFFFFFF
    for at, size in zip(begin[kind == NOTE].tolist(), length[kind == NOTE].tolist(), strict=True):
        file.add_note(memoryview(data)[at + CHUNK.size : at + CHUNK.size + size])
    chunks = _tables(words, begin[kind == TABLE], stop[kind == TABLE])
    if len(chunks) and "tables" in file.facts:
        number = file.table_number("clock")
        if clock := as_pieces(data, chunks.take(chunks.table == number)):
            file.pieces.setdefault(number, []).extend(clock)
    return chunks, int(edges[-1])


def scan(path: Path, limit: int | None = None) -> tuple[RankFile, Chunks]:
    """A file's notes and clock without its other rows, and a list of all its tables' chunks.

    Only a slice of it is in memory at a time. With a `limit`, later bytes are ignored.
    """
    nothing = np.zeros(0, np.int64)
    file, found = RankFile(path), [Chunks(*[nothing] * 8)]
    with path.open("rb", buffering=0) as stream:
        size = os.fstat(stream.fileno()).st_size
        head = stream.read(PREAMBLE.size)
        if len(head) < PREAMBLE.size:
            return file, found[0]
        head += stream.read(min(2 * PREAMBLE.unpack(head)[2], size))
        at, wanted = file.add_heartbeat(memoryview(head)), SLICE_BYTES
        size = size if limit is None else min(size, limit)
        while at + CHUNK.size <= size:
            data = os.pread(stream.fileno(), min(wanted, size - at), at)
            edges = _walk(data, len(data))
            if len(edges) == 1:  # the chunk is larger than a slice, or is cut short
                needed = CHUNK.size + (int.from_bytes(data[4:8], "little") + 7 & ~7)
                if at + needed > size or needed <= wanted:
                    break
                wanted = needed
                continue
            chunks, valid = _scan_slice(file, data, edges)
            chunks.begin, chunks.stop = chunks.begin + at, chunks.stop + at
            found.append(chunks)
            at += valid
            file.length = at if valid else file.length
            if valid < edges[-1]:
                break
    chunks = found[1] if len(found) == 2 else Chunks.join(found)
    is_call = chunks.table == 0
    file.calls = int(chunks.rows[is_call].sum())
    file.marked_as_lost = int(chunks.lost[is_call].sum())
    return file, chunks


def slices(path: Path, chunks: Chunks) -> Iterator[tuple[slice, bytes, Chunks]]:
    """Reads some of a file's chunks, which are in the file's order, a slice of it at a time.

    Gives which of the chunks are in the slice, its bytes, and those chunks as placed in them.
    """
    edges = np.flatnonzero(np.diff(chunks.begin // SLICE_BYTES, prepend=-1, append=-1)).tolist()
    with path.open("rb", buffering=0) as stream:
        for first, stop in pairwise(edges):
            own = chunks.take(np.arange(first, stop))
            at, size = int(own.begin[0]), int(own.stop[-1] - own.begin[0])
            data = os.pread(stream.fileno(), size + len(PADDING), at)
            if len(data) < size:
                raise ValueError("it changed while it was read")
            own.begin, own.stop = own.begin - at, own.stop - at
            yield slice(first, stop), data.ljust(size + len(PADDING), b"\0"), own


class Decoder:
    """The columns of some chunks of one table, whose rows are numbered through."""

    def __init__(self, data: bytes, chunks: Chunks, names: list[str]) -> None:
        self.chunks, self._data, self._names = chunks, memoryview(data), names
        self._decoded: dict[str, Array] = {}
        self.stops = chunks.rows.cumsum()
        self.firsts = self.stops - chunks.rows
        # The word that begins at each byte.
        self._words = np.ndarray((len(data) - 7,), "<i8", data, strides=(1,))
        if (chunks.columns != len(names)).any():
            raise ValueError(f"a chunk does not have the columns {', '.join(names)}")
        # For each column and chunk: where its values begin, and how they are packed.
        self._at, self._width, self._outlier_width, self._outliers = np.empty(
            (4, len(names), len(chunks)), np.int64
        )
        at = chunks.begin + HEADERS
        for column in range(len(names)):
            header = self._words[at]
            width, wide, outliers = header & 255, header >> 8 & 255, header >> 16 & 0xFFFF
            self._width[column], self._outlier_width[column] = width, wide
            self._at[column], self._outliers[column] = at + COLUMN_HEADER.size, outliers
            at = self._at[column] + np.where(
                width, chunks.rows * width + outliers * (2 + wide), wide
            )
        self._outliers *= self._width > 0
        if (at > chunks.stop).any() or not (
            IS_WIDTH[self._width] & IS_WIDTH[self._outlier_width]
        ).all():
            raise ValueError("a chunk's columns do not fit it")

    def _packed(self, begin: Array, stop: Array, width: int) -> Array:
        data = self._data
        parts = [data[a:b] for a, b in zip(begin.tolist(), stop.tolist(), strict=True)]
        return np.frombuffer(bytearray().join(parts), TYPES[width])

    def _add_outliers(self, column: int, values: Array, low: Array, high: Array) -> None:
        rows, outliers = self.chunks.rows, self._outliers[column]
        chunk = np.arange(len(rows)).repeat(outliers)
        turn = np.arange(len(chunk)) - (outliers.cumsum() - outliers)[chunk]
        places = self._at[column] + rows * self._width[column]
        row = self._words[places[chunk] + 2 * turn] & 0xFFFF
        wanted = ((row >= low[chunk]) & (row < high[chunk])).nonzero()[0]
        chunk, turn, row = chunk[wanted], turn[wanted], row[wanted]
        wide = self._outlier_width[column][chunk]
        whole = self._words[(places + 2 * outliers)[chunk] + wide * turn] & MASKS[wide]
        values[((high - low).cumsum() - high)[chunk] + row] = whole

    def narrow(self, name: str, low: Array | None = None, high: Array | None = None) -> Array:
        """Of each chunk, the rows from its `low` to its `high`, or else all.

        The type is the narrowest that holds them, and may be unsigned.
        """
        column, rows = self._names.index(name), self.chunks.rows
        at, width, outliers = self._at[column], self._width[column], self._outliers[column]
        low, high = 0 * rows if low is None else low, rows if high is None else high
        widths, has_outliers = set(width.tolist()), outliers.any()
        widest = max(widths)
        if has_outliers:
            widest = max(widest, int(self._outlier_width[column][outliers > 0].max()))
        if len(widths) == 1 and (only := max(widths)):
            values = self._packed(at + low * only, at + high * only, only)
            values = values.astype(NARROW_TYPES[widest], copy=False)
        else:
            same = (self._words[at] & MASKS[self._outlier_width[column]]) * (width == 0)
            widest = max(widest, np.min_scalar_type(same.view(np.uint64).max()).itemsize)
            values = same.astype(NARROW_TYPES[widest]).repeat(high - low)
            for each in widths - {0}:
                own = width == each
                packed = self._packed((at + low * each)[own], (at + high * each)[own], each)
                values[own.repeat(high - low)] = packed
        if has_outliers:
            self._add_outliers(column, values, low, high)
        return values

    def column(self, name: str) -> Array:
        return self.narrow(name).astype(np.int64, copy=False)

    def running(self, *names: str) -> tuple[Array, Array]:
        """The running total of those columns, and for each chunk what to add to it for ticks."""
        total = self.column(names[0])
        for name in names[1:]:
            total += self.whole(name)
        base = self.chunks.origin + total[self.firsts]
        np.cumsum(total, out=total)
        return total, base - total[self.firsts]

    def whole(self, name: str) -> Array:
        """`narrow` for all rows, decoded only once. It must not be changed."""
        if name not in self._decoded:
            self._decoded[name] = self.narrow(name)
        return self._decoded[name]

    def ticks(self) -> Array:
        """For a table with a `time` column."""
        total, base = self.running("time")
        total += base.repeat(self.chunks.rows)
        return total
