"""Drops a growing file's old chunks, except those that later calls and hangs are judged by."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.settings import HANG_S

from ..readers.recording.chunks import Piece, RankFile
from ..readers.recording.windows import LAST_ROWS, LONG_WAITS

CALLS, SAMPLES, CLOCK = range(3)  # the tables' numbers
# A GPU may reach a call this long after its launch.
DEVICE_LAG_S = 2.0
# Persistent requests are set up once and used all through the run. So many such chunks are kept.
SET_UP_CHUNKS = 16


def _operations(file: RankFile, site: Array) -> list[list[str]]:
    notes = filter(None, map(file.sites.get, np.unique(site).tolist()))
    return [file.facts["operations"][note["op"]] for note in notes]


def _is_only_polls(file: RankFile, piece: Piece) -> bool:
    if piece.only_polls is None:
        rows = file.columns(CALLS, [piece], ("site", "count"))
        has_io = any(role == "io" for _, role, _ in _operations(file, rows["site"]))
        piece.only_polls = bool(rows["count"].all()) and not has_io
    return piece.only_polls


def _sets_up_requests(file: RankFile, piece: Piece) -> bool:
    site = file.columns(CALLS, [piece], ("site",))["site"]
    return any(mode == "persistent" for _, _, mode in _operations(file, site))


def _since(ticks: float, pieces: list[Piece]) -> Array:
    """One thread's first chunk, and those from the one with its last row before `ticks` on."""
    newest = int(np.searchsorted([piece.origin for piece in pieces], ticks, "right")) - 1
    needed = np.arange(len(pieces)) >= newest - 1
    needed[0] = True
    return needed


def _needed_calls(file: RankFile, ticks: float, pieces: list[Piece]) -> Array:
    needed, index = _since(ticks, pieces), np.arange(len(pieces))
    # A hang must outlast the longest waits so far. Each chunk is taken to last until the next.
    for piece, following in pairwise(pieces):
        piece.until = piece.until or following.origin
    length = np.array([piece.until - piece.origin for piece in pieces])
    longest = np.argsort(-length)[:LONG_WAITS]
    needed[longest] |= length[longest] > HANG_S / 2 * 1e3 * file.facts["ticks_per_ms"]
    # The rows up to the last that was no failed poll say where it stopped, and its usual pace.
    moved = next((n for n in index[::-1] if not _is_only_polls(file, pieces[n])), 0)
    total = np.cumsum([piece.rows for piece in pieces])
    needed |= (total > total[moved] - LAST_ROWS) & (index <= moved + 1)
    if any(mode == "persistent" for _, _, mode in _operations(file, np.array(list(file.sites)))):
        set_ups = [n for n in np.flatnonzero(~needed) if _sets_up_requests(file, pieces[n])]
        needed[set_ups[-SET_UP_CHUNKS:]] = True
    return needed


def _keep(file: RankFile, table: int, choose: Callable[[list[Piece]], Array]) -> None:
    threads: dict[int, list[Piece]] = {}
    for piece in file.pieces[table]:
        threads.setdefault(piece.thread, []).append(piece)
    dropped = set()
    for own in threads.values():
        needed = choose(own)
        for number in np.flatnonzero(needed[1:] & ~needed[:-1]) + 1:
            own[number].passed_over = True
        dropped |= {id(own[number]) for number in np.flatnonzero(~needed)}
    file.pieces[table] = [piece for piece in file.pieces[table] if id(piece) not in dropped]


def forget_measurements(file: RankFile, ticks: float) -> None:
    for table in file.pieces.keys() - {CALLS}:
        _keep(file, table, partial(_since, ticks))


def forget_samples(file: RankFile, ticks: float) -> None:
    if SAMPLES in file.pieces:
        _keep(file, SAMPLES, partial(_since, ticks))


def forget_calls(file: RankFile, ticks: float) -> None:
    if CALLS in file.pieces:
        _keep(file, CALLS, partial(_needed_calls, file, ticks))


def forget(file: RankFile, ticks: float) -> None:
    """All that ended by then has been judged."""
    ticks -= DEVICE_LAG_S * 1e3 * file.facts["ticks_per_ms"] * file.has("device")
    forget_measurements(file, ticks)
    forget_calls(file, ticks)
