"""The bytes of a rank's file, as docs/format.md describes them."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vapro_analysis.columns import Array

from ..errors import InputError

MAGIC = b"\x89VAPRO\r\n"
VERSION = 1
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


@dataclass
class RankFile:
    path: Path
    facts: dict[str, Any] = field(default_factory=dict)
    sites: dict[int, dict[str, Any]] = field(default_factory=dict)
    objects: dict[int, dict[str, Any]] = field(default_factory=dict)
    serves: dict[int, int] = field(default_factory=dict)
    heartbeat: dict[str, Any] = field(default_factory=dict)
    pieces: dict[int, list[Piece]] = field(default_factory=dict)
    length: int = 0  # of the part that could be read

    def has(self, name: str) -> bool:
        return any(
            t["name"] == name and n in self.pieces for n, t in enumerate(self.facts["tables"])
        )

    def table(self, name: str) -> tuple[list[Piece], dict[str, Array]]:
        """A table's chunks in order of thread, and their columns joined."""
        tables = self.facts["tables"]
        number = [table["name"] for table in tables].index(name)
        names = tables[number]["columns"]
        pieces = sorted(self.pieces.get(number, []), key=lambda piece: piece.thread)
        values = np.empty((len(names), sum(piece.rows for piece in pieces)), np.uint64)
        at = 0
        for piece in pieces:
            if piece.columns != len(names):
                raise ValueError(f"a chunk of {name} has {piece.columns} columns")
            _unpack(piece.data, values[:, at : at + piece.rows])
            at += piece.rows
        return pieces, dict(zip(names, values.view(np.int64), strict=True))


def _unpack(data: memoryview, columns: Array) -> None:
    at, rows = 0, columns.shape[1]
    for column in columns:
        width, wide, outliers = COLUMN_HEADER.unpack_from(data, at)
        at += COLUMN_HEADER.size
        if width == 0:
            column[:] = int.from_bytes(data[at : at + wide], "little")
            at += wide
            continue
        column[:] = np.frombuffer(data, TYPES[width], rows, at)
        at += rows * width
        if outliers:
            places = np.frombuffer(data, TYPES[2], outliers, at)
            column[places] = np.frombuffer(data, TYPES[wide], outliers, at + 2 * outliers)
            at += outliers * (2 + wide)


def _chunks(data: memoryview, at: int) -> Iterator[tuple[int, memoryview, int]]:
    """Each chunk's kind, payload and end, up to the first one that is cut or damaged."""
    while at + CHUNK.size <= len(data):
        kind, length, checksum = CHUNK.unpack_from(data, at)
        start, words = at + CHUNK.size, (length + 7) // 8
        at = start + 8 * words
        if at > len(data):
            return
        total = int(np.frombuffer(data, TYPES[8], words, start).sum()) + kind + (length << 32)
        if ~total % 2**64 != checksum:
            return
        yield kind, data[start : start + length], at


def _json(payload: memoryview) -> dict[str, Any]:
    return dict(json.loads(bytes(payload).decode(errors="replace")))


def is_rank_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check its permissions") from None


def read_rank_file(path: Path) -> RankFile:
    data, file = memoryview(path.read_bytes()), RankFile(path)
    if len(data) < PREAMBLE.size:
        return file
    _, version, slot_bytes = PREAMBLE.unpack_from(data)
    if version > VERSION:
        raise InputError(
            f"{path}: format version {version} is newer than this vapro reads ({VERSION}); "
            "upgrade vapro"
        )
    for start in (PREAMBLE.size, PREAMBLE.size + slot_bytes):
        kind, payload, _ = next(_chunks(data[: start + slot_bytes], start), (0, data, 0))
        if kind == HEARTBEAT and (beat := _json(payload))["beat"] > file.heartbeat.get("beat", 0):
            file.heartbeat = beat
    for kind, payload, end in _chunks(data, PREAMBLE.size + 2 * slot_bytes):
        file.length = end
        if kind == NOTE:
            note = _json(payload)
            if "site" in note:
                file.sites[note["site"]] = note
            elif "object" in note:
                file.objects[note["object"]] = note
            elif "serves" in note:
                file.serves[note["thread"]] = note["serves"]
            else:
                file.facts |= note
        elif kind == TABLE:
            table, columns, thread, rows, lost, origin = TABLE_HEADER.unpack_from(payload)
            if not 0 < rows <= MAX_ROWS:
                raise ValueError(f"a chunk claims {rows} rows")
            piece = Piece(thread, rows, lost, origin, columns, payload[TABLE_HEADER.size :])
            file.pieces.setdefault(table, []).append(piece)
    return file
