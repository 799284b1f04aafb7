"""Lists and decodes many chunks at once, with little Python work for each.

`chunks.py` reads the same format one chunk at a time, for small and growing files.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vapro_analysis.model.columns import Array, ranges
from vapro_analysis.model.job import Table

from ..chunks import (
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
        for first, stop in zip(edges, edges[1:], strict=False):
            own = chunks.take(np.arange(first, stop))
            at, size = int(own.begin[0]), int(own.stop[-1] - own.begin[0])
            data = os.pread(stream.fileno(), size + len(PADDING), at)
            if len(data) < size:
                raise ValueError("it changed while it was read")
            own.begin, own.stop = own.begin - at, own.stop - at
            yield slice(first, stop), data.ljust(size + len(PADDING), b"\0"), own


@dataclass
class _Column:
    """How one column is packed in each chunk."""

    at: Array
    width: Array
    outlier_width: Array
    outliers: Array


class Decoder:
    """The columns of some chunks of one table, whose rows are numbered through."""

    def __init__(self, data: bytes, chunks: Chunks, names: list[str]) -> None:
        self.chunks, self._data = chunks, memoryview(data)
        self.stops = np.cumsum(chunks.rows)
        self.firsts = self.stops - chunks.rows
        # The word that begins at each byte.
        self._words = np.ndarray((len(data) - 7,), "<i8", data, strides=(1,))
        if np.any(chunks.columns != len(names)):
            raise ValueError(f"a chunk does not have the columns {', '.join(names)}")
        self._columns: dict[str, _Column] = {}
        at = chunks.begin + HEADERS
        for name in names:
            header = self._words[at]
            width, wide, outliers = header & 255, header >> 8 & 255, header >> 16 & 0xFFFF
            at = at + COLUMN_HEADER.size
            self._columns[name] = _Column(at, width, wide, outliers * (width > 0))
            at = at + np.where(width, chunks.rows * width + outliers * (2 + wide), wide)
            if np.any((at > chunks.stop) | ~IS_WIDTH[width] | (wide > 8)):
                raise ValueError(f"the column {name} does not fit its chunk")

    def _packed(self, begin: Array, stop: Array, width: int) -> Array:
        data = self._data
        parts = [data[a:b] for a, b in zip(begin.tolist(), stop.tolist(), strict=True)]
        return np.frombuffer(b"".join(parts), TYPES[width])

    def column(self, name: str, low: Array | None = None, high: Array | None = None) -> Array:
        """Of each chunk, the rows from its `low` to its `high`, or else all."""
        column, rows = self._columns[name], self.chunks.rows
        low, high = 0 * rows if low is None else low, rows if high is None else high
        counts = high - low
        widths = np.flatnonzero(np.bincount(column.width)).tolist()
        if len(widths) == 1 and (width := widths[0]):
            values = self._packed(column.at + low * width, column.at + high * width, width)
            values = values.astype(np.int64)
        else:
            values = np.repeat(self._words[column.at] & MASKS[column.outlier_width], counts)
            for width in filter(None, widths):
                own = column.width == width
                at = column.at[own]
                packed = self._packed(at + low[own] * width, at + high[own] * width, width)
                values[np.repeat(own, counts)] = packed
        if column.outliers.any():
            chunk = np.repeat(np.arange(len(rows)), column.outliers)
            turn = ranges(0 * rows, column.outliers)
            places = column.at + rows * column.width
            row = self._words[places[chunk] + 2 * turn] & 0xFFFF
            wanted = np.flatnonzero((row >= low[chunk]) & (row < high[chunk]))
            chunk, turn, row = chunk[wanted], turn[wanted], row[wanted]
            wide = column.outlier_width[chunk]
            whole = self._words[(places + 2 * column.outliers)[chunk] + wide * turn] & MASKS[wide]
            values[(np.cumsum(counts) - high)[chunk] + row] = whole
        return values

    def running(self, steps: Array) -> tuple[Array, Array]:
        """The running total of all rows' steps, and what makes it ticks in each chunk."""
        total = np.cumsum(steps)
        return total, self.chunks.origin - total[self.firsts] + steps[self.firsts]

    def ticks(self, steps: Array) -> Array:
        total, base = self.running(steps)
        total += np.repeat(base, self.chunks.rows)
        return total
