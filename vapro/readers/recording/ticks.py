"""Turns the ticks in a rank's file into seconds."""

from __future__ import annotations

import numpy as np

from vapro_analysis.model.columns import Array

from .chunks import Piece, RankFile

# The collector notes the time every second, so after a longer silence its process had been stopped.
FROZEN_S = 2.5


def each_row(pieces: list[Piece], name: str) -> Array:
    values = np.array([getattr(piece, name) for piece in pieces], np.int64)
    return np.repeat(values, [piece.rows for piece in pieces])


def _firsts(pieces: list[Piece]) -> Array:
    rows = np.array([piece.rows for piece in pieces], np.int64)
    return np.cumsum(rows) - rows


def added_up(pieces: list[Piece], steps: Array) -> Array:
    """Ticks, from steps that begin at each chunk's origin."""
    total, firsts = np.cumsum(steps), _firsts(pieces)
    base = np.array([piece.origin for piece in pieces], np.int64) - total[firsts] + steps[firsts]
    return np.asarray(total + np.repeat(base, [piece.rows for piece in pieces]))


def after_loss(pieces: list[Piece]) -> Array:
    after = np.zeros(sum(piece.rows for piece in pieces), bool)
    after[_firsts(pieces)] = [piece.lost_rows > 0 or piece.passed_over for piece in pieces]
    return after


def clock_name(file: RankFile) -> str:
    facts = file.facts
    return f"{facts.get('boot_id', facts['host'])} {facts.get('time_namespace')}"


class Clock:
    """Keeps the pace of the host's monotonic clock, and reads `start` when the recording begins."""

    def __init__(self, file: RankFile, start: float = 0.0) -> None:
        pieces, columns = file.table("clock")
        ticks, monotonic = added_up(pieces, columns["time"]), columns["monotonic_ns"]
        self.unix_lead_ns = int(columns["realtime_ns"][0] - monotonic[0])
        self.start, self.start_ns = start, int(monotonic[0])
        passed_over = after_loss(pieces)[1:]
        if file.heartbeat and file.heartbeat["time"] > ticks[-1]:
            ticks = np.append(ticks, file.heartbeat["time"])
            monotonic = np.append(monotonic, file.heartbeat["monotonic_ns"])
            passed_over = np.append(passed_over, False)
        self.end_ns = int(monotonic[-1])
        self._first, self._ticks = ticks[0], ticks - ticks[0]
        elapsed = (monotonic - monotonic[0]) / 1e9
        measured = elapsed[-1] / self._ticks[-1] if elapsed[-1] > 0.01 else None
        self._rate = measured or 1e-3 / file.facts["ticks_per_ms"]
        self._correction = elapsed - self._ticks * self._rate
        self.end = start + float(elapsed[-1])
        silent = np.flatnonzero((np.diff(elapsed) > FROZEN_S) & ~passed_over)[-1:]
        self.frozen = next(((start + elapsed[n], start + elapsed[n + 1]) for n in silent), None)

    def seconds(self, ticks: Array) -> Array:
        ticks = (ticks - self._first).astype(float)
        return np.asarray(
            self.start + ticks * self._rate + np.interp(ticks, self._ticks, self._correction)
        )

    def ticks(self, seconds: Array) -> Array:
        """The inverse of `seconds`, within the recording."""
        knots = self.start + self._ticks * self._rate + self._correction
        return np.asarray(self._first + np.interp(seconds, knots, self._ticks).astype(np.int64))

    @property
    def rate(self) -> float:
        """Seconds a tick, before the first note of the time and after the last."""
        return float(self._rate)

    @property
    def last_ticks(self) -> int:
        """At `end`."""
        return int(self._first + self._ticks[-1])
