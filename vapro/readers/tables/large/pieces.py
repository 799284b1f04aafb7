"""Saves a large table's batches, each sorted by its rows' ticks, and gathers stretches of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, group_order

from ...large.scratch import Scratch, Stored
from ...rows import Rows
from ..events import BLOCKING
from ..links import is_collective
from ..rows import LISTED, Coded
from .ticks import StepOrder, Ticker

# Of each batch's ticks, this many evenly spread ones stand for all when the cuts are chosen.
MARKERS = 256
# These fit 32 bits, which makes regrouping them faster.
NARROW = ("rank", *LISTED)


@dataclass
class Batch:
    """One saved batch, and what the job as a whole needs to know of it."""

    stored: Stored
    tick_column: str
    values: dict[str, list[Any]]
    markers: Array
    rows: int
    ranks: Array
    members: Array  # group << 32 | rank, of its collectives
    talks: bool
    longest_s: float
    starts: Array  # the earliest and the latest, if it has starts
    step_order: StepOrder | None
    has_blank_steps: bool


def _by_tick(ticks: Array) -> Array | slice:
    if not np.any(ticks[1:] < ticks[:-1]):
        return slice(None)
    low = ticks.min()
    if ticks.max() - low < 1 << 16 and np.array_equal(
        small := (ticks - low).astype("u2"), ticks - low
    ):
        return group_order(small)
    return np.argsort(ticks, kind="stable")


def _save(scratch: Scratch, name: str, coded: Coded, ticks: Array, by_step: bool) -> Batch:
    rows, order = coded.rows, _by_tick(ticks)
    meets = np.flatnonzero(is_collective(rows))
    group = rows["group"][meets] if "group" in rows else 0
    step_order = StepOrder.of(rows, ticks) if by_step else None
    has_blanks = by_step and ticks is not rows["step"]
    # The ticks are often a column already.
    tick_column = next((key for key, each in rows.items() if each is ticks), "tick")
    columns = rows | {tick_column: ticks}
    columns = {
        key: (each.astype(np.int32) if key in NARROW else each)[order]
        for key, each in columns.items()
    }
    ticks = columns[tick_column]
    return Batch(
        Stored.write(scratch, name, columns),
        tick_column,
        coded.values,
        ticks[(np.arange(MARKERS) * 2 + 1) * len(ticks) // (2 * MARKERS)],
        len(ticks),
        np.flatnonzero(np.bincount(rows["rank"])),
        pd.unique(group << 32 | rows["rank"][meets]),
        bool(np.any(rows["kind"] == BLOCKING)),
        float(rows["duration"].max()),
        np.array([rows["start"].min(), rows["start"].max()] if "start" in rows else []),
        step_order,
        has_blanks,
    )


def save_part(scratch: Scratch, task: tuple[int, Ticker]) -> list[Batch]:
    number, ticker = task
    return [
        _save(scratch, f"rows-{number}-{turn}", coded, ticks, ticker.by == "step")
        for turn, (coded, ticks) in enumerate(ticker.batches())
    ]


@dataclass
class Piece:
    stored: Stored
    tick_column: str
    codes: dict[str, Array]  # the table's for each of the batch's own


@dataclass
class Pieces:
    """All batches of a table, with their texts numbered alike."""

    pieces: list[Piece] = field(default_factory=list)
    values: dict[str, dict[Any, int]] = field(default_factory=lambda: {n: {} for n in LISTED})
    markers: list[Array] = field(default_factory=list)
    weights: list[int] = field(default_factory=list)
    ranks: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    members: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    talks: bool = False
    longest_s: float = 0.0
    starts: list[Array] = field(default_factory=list)
    step_order: StepOrder | None = None
    has_blank_steps: bool = False

    def add(self, batch: Batch) -> None:
        codes = {}
        for name, known in self.values.items():
            own = [known.setdefault(each, len(known)) for each in batch.values[name]]
            codes[name] = np.array(own, np.int32)
        group = codes["group"][batch.members >> 32].astype(np.int64)
        self.members = np.union1d(self.members, group << 32 | batch.members & 0xFFFFFFFF)
        changed = {n: c for n, c in codes.items() if np.any(c != np.arange(len(c)))}
        self.pieces.append(Piece(batch.stored, batch.tick_column, changed))
        self.markers.append(batch.markers)
        self.weights.append(batch.rows)
        self.ranks = np.union1d(self.ranks, batch.ranks)
        self.talks |= batch.talks
        self.longest_s = max(self.longest_s, batch.longest_s)
        self.starts += [batch.starts] * bool(len(batch.starts))
        if order := batch.step_order:
            self.step_order = self.step_order.then(order) if self.step_order else order
        self.has_blank_steps |= batch.has_blank_steps

    def bounds(self, windows: int) -> tuple[Array, Array]:
        """In each piece, the rows at which the windows begin, and those after their first tick."""
        markers = np.concatenate(self.markers)
        order = np.argsort(markers, kind="stable")
        total = np.cumsum(np.repeat(self.weights, MARKERS)[order])
        cuts = markers[order[np.searchsorted(total, total[-1] * np.arange(1, windows) / windows)]]
        cuts = np.unique(cuts[cuts > markers.min()])
        rows = np.zeros((len(cuts) + 2, len(self.pieces)), np.int32)
        ahead = rows.copy()
        for number, piece in enumerate(self.pieces):
            ticks = piece.stored.read(piece.tick_column)[piece.tick_column]
            rows[1:, number] = *np.searchsorted(ticks, cuts), len(ticks)
            ahead[1:, number] = *np.searchsorted(ticks, cuts, "right"), len(ticks)
        return rows, ahead

    def remove(self) -> None:
        for piece in self.pieces:
            piece.stored.remove()


def gather(pieces: list[Piece], firsts: Array, stops: Array) -> Rows:
    """Of each piece, the rows from its first to its stop."""
    types = {key: place.type for key, place in pieces[0].stored.places.items() if key != "tick"}
    rows = {key: np.empty(int(np.sum(stops - firsts)), kind) for key, kind in types.items()}
    at = 0
    for piece, first, stop in zip(pieces, firsts.tolist(), stops.tolist(), strict=True):
        if first < stop:
            own = {key: each[at : at + stop - first] for key, each in rows.items()}
            piece.stored.read_into(own, first)
            for key in piece.codes.keys() & own.keys():
                own[key][:] = piece.codes[key][own[key]]
            at += stop - first
    return rows
