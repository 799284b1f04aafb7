"""The stretches that a thinned rank remembers, as for the watcher, and the chunks they need."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.settings import HANG_S

from .chunks import Piece, RankFile
from .ticks import Clock

# How many of a thread's longest waits are always read, since a hang must outlast them.
LONG_WAITS = 8
# And how many of its last rows, which say where it stopped.
LAST_ROWS = 256


@dataclass
class Windows:
    """In seconds on one rank's clock, in order."""

    start: Array
    end: Array
    weight: Array

    def meet(self, start: Array, end: Array, margin: float = 0.0) -> Array:
        latest = np.searchsorted(self.start - margin, end, "right") - 1
        return np.asarray((latest >= 0) & (start < self.end[latest] + margin))

    @property
    def weights(self) -> tuple[Array, Array]:
        edges = np.maximum.accumulate(np.column_stack([self.start, self.end]).ravel())
        return edges, np.append(0, np.column_stack([self.weight, 0 * self.weight]))

    def weight_at(self, end: Array) -> Array:
        """How much the events that end then count."""
        edges, weights = self.weights
        return np.asarray(weights[np.searchsorted(edges, end)])


def _needed(
    pieces: list[Piece], clock: Clock, windows: Windows, margin: float, pinned: Collection[int]
) -> list[Piece]:
    """One thread's chunks of one table. Each is taken to last until the next."""
    start = clock.seconds(np.array([piece.origin for piece in pieces], np.int64))
    for piece, following in pairwise(pieces):
        piece.until = piece.until or following.origin
    end = clock.seconds(np.array([piece.until for piece in pieces], np.int64))
    end[-1] = np.inf
    needed = windows.meet(start, end, margin) | [id(piece) in pinned for piece in pieces]
    longest = np.argsort(start - end)[: LONG_WAITS + 1]
    needed[longest] |= (end - start)[longest] > HANG_S / 2
    rows = np.array([piece.rows for piece in pieces])
    needed |= (np.cumsum(rows[::-1])[::-1] - rows < LAST_ROWS) & (margin == 0)
    needed[0] = True
    for index in np.flatnonzero(needed[1:] & ~needed[:-1]) + 1:
        pieces[index].passed_over = True
    return [piece for piece, keep in zip(pieces, needed, strict=True) if keep]


def _last_move(file: RankFile, pieces: list[Piece]) -> set[int]:
    """The chunk with a thread's last call that was no failed poll, and the one after it."""
    for index in reversed(range(len(pieces))):
        if not is_only_polls(file, pieces[index]):
            return set(map(id, pieces[index : index + 2]))
    return set()


def is_only_polls(file: RankFile, piece: Piece) -> bool:
    if piece.only_polls is None:
        rows = file.columns(0, [piece], ("site", "count"))
        operations = file.facts["operations"]
        notes = (file.sites.get(site) for site in np.unique(rows["site"]).tolist())
        has_io = any(note and operations[note["op"]][1] == "io" for note in notes)
        piece.only_polls = bool(rows["count"].all()) and not has_io
    return piece.only_polls


def thinned(
    file: RankFile, clock: Clock, windows: Windows, whole: Collection[str], pinned: Collection[int]
) -> RankFile:
    """Without the chunks that lie outside the windows, except in the `whole` tables."""
    kept = {}
    for number, pieces in file.pieces.items():
        name = file.facts["tables"][number]["name"]
        threads: dict[int, list[Piece]] = {}
        for piece in pieces:
            threads.setdefault(piece.thread, []).append(piece)
        margin = 0.0 if name in ("calls", "samples", "device") else 1.0
        for own in threads.values() if name == "calls" else ():
            pinned = {*pinned, *_last_move(file, own)}
        kept[number] = [
            piece
            for own in threads.values()
            for piece in (own if name in whole else _needed(own, clock, windows, margin, pinned))
        ]
    return replace(file, pieces=kept)
