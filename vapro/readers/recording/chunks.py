"""The bytes of a rank's file, as docs/format.md describes them."""

from __future__ import annotations

import json
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import InputError

if TYPE_CHECKING:
    from vapro_analysis.model.columns import Array

MAGIC = b"\x89VAPRO\r\n"
VERSION = 2
NOTE, TABLE, HEARTBEAT = 1, 2, 3

PREAMBLE = struct.Struct("<8sII")
CHUNK = struct.Struct("<IIQ")
TABLE_HEADER = struct.Struct("<HHIIIQ")
COLUMN_HEADER = struct.Struct("<BBH")
TYPES = {width: np.dtype(f"<u{width}") for width in (1, 2, 4, 8)}
MAX_ROWS = 65535


@dataclass
class Piece:
    """A chunk of one table."""

    thread: int
    rows: int
    lost_rows: int
    origin: int
    columns: int
    data: memoryview
    until: int = 0  # the next one's origin, once that is known
    passed_over: bool = False  # the one before it was not read
    only_polls: bool | None = None  # once that is known


@dataclass
class RankFile:
    path: Path
    facts: dict[str, Any] = field(default_factory=dict)
    sites: dict[int, dict[str, Any]] = field(default_factory=dict)
    objects: dict[int, dict[str, Any]] = field(default_factory=dict)
    code: dict[int, dict[str, Any]] = field(default_factory=dict)
    tasks: dict[int, dict[str, Any]] = field(default_factory=dict)
    python_threads: list[dict[str, Any]] = field(default_factory=list)
    serves: dict[int, int] = field(default_factory=dict)
    heartbeat: dict[str, Any] = field(default_factory=dict)
    pieces: dict[int, list[Piece]] = field(default_factory=dict)
    recent: list[Piece] = field(default_factory=list)  # the heartbeat's chunks of calls
    version: int = VERSION
    length: int = 0  # of the part that could be read
    calls: int = 0  # the rows of calls in it
    marked_as_lost: int = 0
    has_own_mpi: bool = False  # it started an MPI in which it is the only rank

    @property
    def ignores_mpi(self) -> bool:
        """Whether it is a rank of torch's, in a job that its own MPI knows nothing of."""
        return self.has_own_mpi and int(self.facts["world_size"]) > 1

    @property
    def folds_across_sites(self) -> bool:
        """Whether a row of small transfers may hold those of other sites than its own."""
        return self.version > 1

    def has(self, name: str) -> bool:
        return any(
            t["name"] == name and n in self.pieces for n, t in enumerate(self.facts["tables"])
        )

    def table_number(self, name: str) -> int:
        return [table["name"] for table in self.facts["tables"]].index(name)

    def last_calls(self) -> list[Piece]:
        """Those in the heartbeat, if they follow on what has been read of the file."""
        if self.length < self.heartbeat.get("length", 0):
            return []
        newest = {piece.thread: piece.origin for piece in self.pieces.get(0, ())}
        return [piece for piece in self.recent if piece.origin > newest.get(piece.thread, 0)]

    def table(self, name: str) -> tuple[list[Piece], dict[str, Array]]:
        """A table's chunks in order of thread, and their columns joined."""
        number = self.table_number(name)
        pieces = self.pieces.get(number, []) + (self.last_calls() if name == "calls" else [])
        pieces.sort(key=lambda piece: piece.thread)
        return pieces, self.columns(number, pieces)

    def columns(
        self, number: int, pieces: list[Piece], only: Collection[str] | None = None
    ) -> dict[str, Array]:
        table = self.facts["tables"][number]
        names = [name for name in table["columns"] if only is None or name in only]
        values = np.empty((len(names), sum(piece.rows for piece in pieces)), np.uint64)
        by_name, at = dict(zip(names, values, strict=True)), 0
        targets = [by_name.get(name) for name in table["columns"]]
        for piece in pieces:
            if piece.columns != len(targets):
                raise ValueError(f"a chunk of {table['name']} has {piece.columns} columns")
            _unpack(piece, targets, at)
            at += piece.rows
        return dict(zip(names, values.view(np.int64), strict=True))

    def add_heartbeat(self, head: memoryview) -> int:
        """Take the newer heartbeat from a file's first bytes. Returns where its chunks begin."""
        _, self.version, slot_bytes = PREAMBLE.unpack_from(head)
        if self.version > VERSION:
            raise InputError(
                f"{self.path}: the file has format version {self.version}, and this vapro reads "
                f"only up to version {VERSION}; upgrade vapro"
            )
        for start in (PREAMBLE.size, PREAMBLE.size + slot_bytes):
            chunks = _chunks(head[: start + slot_bytes], start)
            kind, payload, _ = next(chunks, (0, head, 0))
            beat = _json(payload) if kind == HEARTBEAT else {"beat": 0}
            if beat["beat"] > self.heartbeat.get("beat", 0):
                self.heartbeat = beat
                tables = (_piece(data, copy=True) for kind, data, _ in chunks if kind == TABLE)
                self.recent = [piece for table, piece in tables if table == 0]
        return int(PREAMBLE.size + 2 * slot_bytes)

    def add_chunks(self, data: memoryview, offset: int, *, copy: bool = False) -> None:
        """Take the whole chunks in `data`, which begins at `offset` in the file."""
        for kind, payload, end in _chunks(data, 0):
            self.length = offset + end
            if kind == NOTE:
                self.add_note(payload)
            elif kind == TABLE:
                table, piece = _piece(payload, copy=copy)
                self.pieces.setdefault(table, []).append(piece)
                if table == 0:
                    self.calls += piece.rows
                    self.marked_as_lost += piece.lost_rows

    def add_note(self, payload: memoryview) -> None:
        note = _json(payload)
        if "site" in note:
            self.sites[note["site"]] = note
        elif "object" in note:
            self.objects[note["object"]] = note
        elif "code" in note:
            self.code[note["code"]] = note
        elif "task" in note:
            self.tasks[note["task"]] = note
        elif "python_thread" in note:
            self.python_threads.append(note)
        elif "serves" in note:
            self.serves[note["thread"]] = note["serves"]
        elif "abi" in note and note.get("world_size") == 1:
            self.has_own_mpi = True
            # A torch job that imports mpi4py keeps torch's ranks.
            self.facts = note | self.facts if "torch" in self.facts else self.facts | note
        else:
            self.facts |= note


def _piece(payload: memoryview, *, copy: bool) -> tuple[int, Piece]:
    """With its table's number."""
    table, columns, thread, rows, lost, origin = TABLE_HEADER.unpack_from(payload)
    if not 0 < rows <= MAX_ROWS:
        raise ValueError(f"a chunk claims {rows} rows")
    body = payload[TABLE_HEADER.size :]
    body = memoryview(bytes(body)) if copy else body
    return table, Piece(thread, rows, lost, origin, columns, body)


def _unpack(piece: Piece, columns: list[Array | None], first: int) -> None:
    at, data, rows = 0, piece.data, piece.rows
    for whole in columns:
        width, wide, outliers = COLUMN_HEADER.unpack_from(data, at)
        start = at + COLUMN_HEADER.size
        at = start + (rows * width + outliers * (2 + wide) if width else wide)
        if whole is None:
            continue
        column = whole[first : first + rows]
        if width == 0:
            column.fill(int.from_bytes(data[start:at], "little"))
            continue
        column[:] = np.frombuffer(data, TYPES[width], rows, start)
        if outliers:
            start += rows * width
            places = np.frombuffer(data, TYPES[2], outliers, start)
            column[places] = np.frombuffer(data, TYPES[wide], outliers, start + 2 * outliers)


def _chunks(data: memoryview, at: int) -> Iterator[tuple[int, memoryview, int]]:
    """Each chunk's kind, payload and end, up to the first one that is cut or damaged."""
    while at + CHUNK.size <= len(data):
        kind, length, checksum = CHUNK.unpack_from(data, at)
        start, words = at + CHUNK.size, (length + 7) // 8
        at = start + 8 * words
        if at > len(data):
            return
        total = int(np.add.reduce(np.frombuffer(data, TYPES[8], words, start)))
        if ~(total + kind + (length << 32)) % 2**64 != checksum:
            return
        yield kind, data[start : start + length], at


def _json(payload: memoryview) -> dict[str, Any]:
    return dict(json.loads(bytes(payload).decode(errors="replace")))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever nonsense is in the file becomes a message that names it."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check that it can be read") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error) as e:
        raise InputError(
            f"{path}: the file is malformed ({e!r}); move it out of the folder to analyse the "
            "other ranks"
        ) from None


def is_rank_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check its permissions") from None


def read_rank_file(path: Path) -> RankFile:
    data, file = memoryview(path.read_bytes()), RankFile(path)
    if len(data) >= PREAMBLE.size:
        start = file.add_heartbeat(data)
        file.add_chunks(data[start:], start)
    return file
