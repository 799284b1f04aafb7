"""Follows one rank's growing file."""

from __future__ import annotations

import os
import time
from collections import deque
from pathlib import Path

import numpy as np

from ..readers.recording.chunks import MAGIC, Piece, RankFile
from ..readers.recording.launches import Process, process_of
from ..readers.recording.rank import POLLS
from .forgetting import CLOCK, SAMPLES, forget, forget_calls, forget_measurements, forget_samples

HEAD_BYTES = 1 << 15
# Larger than any chunk.
MOST_BYTES = 1 << 23
PULSE_S = 1.4


class Tail:
    def __init__(self, path: Path) -> None:
        self.file, self.changed = RankFile(path), time.monotonic()
        self.process: Process | None = None
        self.is_behind = False
        self.slice_s = 0.0  # how much of the run the last read covered
        # At each heartbeat: its seconds, the calls so far, and the seconds off the CPU so far.
        self._pulse: deque[tuple[float, int, float]] = deque(maxlen=4)
        self._absent, self._moved_at, self._moves = 0.0, 0, 0

    def read(self, most_bytes: int) -> bool:
        """Take what is new, up to a limit. Returns whether there was any."""
        file, age = self.file, self.age if self.process else 0.0
        before = file.heartbeat.get("beat"), file.length
        samples = len(file.pieces.get(SAMPLES, ()))
        # Opening it anew is what makes a network file system look for changes.
        descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            head = os.pread(descriptor, HEAD_BYTES, 0)
            if not head.startswith(MAGIC) or len(head) < 2 * len(MAGIC):
                return False
            offset = max(file.add_heartbeat(memoryview(head)), file.length)
            status = os.fstat(descriptor)
            for limit in (most_bytes, MOST_BYTES):
                size = min(max(status.st_size - offset, 0), limit)
                file.add_chunks(memoryview(os.pread(descriptor, size, offset)), offset, copy=True)
                if size < limit or file.length > offset:
                    break
        finally:
            os.close(descriptor)
        self.is_behind = size == limit and file.length > offset
        # A process may be recorded alone at first, and join its job later.
        role = file.facts.get("world_rank"), file.facts.get("world_size")
        known = (self.process.rank, self.process.size) if self.process else (None, None)
        if role != known and file.has("clock"):
            self.process = process_of(file)
        self.slice_s = self.age - age if self.process else 0.0
        if before == (file.heartbeat.get("beat"), file.length):
            return False
        self.changed = time.monotonic() - max(time.time() - status.st_mtime, 0) * (not before[1])
        self._take_pulse(file.pieces.get(SAMPLES, [])[samples:][-8:], before[0])
        return True

    @property
    def calls(self) -> int:
        """Its rows so far, with those that were not written."""
        file = self.file
        dropped = file.marked_as_lost if self.is_behind else file.heartbeat.get("dropped_rows", 0)
        return file.calls + int(dropped)

    @property
    def is_complete(self) -> bool:
        return bool(self.file.heartbeat.get("complete"))

    def _ticks_before(self, seconds: float) -> float:
        ticks = (self.age - seconds) * 1e3 * self.file.facts["ticks_per_ms"]
        return float(self.file.pieces[CLOCK][0].origin + ticks)

    def forget(self, kept_s: float) -> None:
        forget(self.file, self._ticks_before(kept_s))

    def forget_measurements(self, kept_s: float) -> None:
        forget_measurements(self.file, self._ticks_before(kept_s))

    def keep_summaries(self, kept_s: float) -> None:
        """Of the timeline, only what explains a hang stays."""
        forget_measurements(self.file, self._ticks_before(kept_s))
        forget_calls(self.file, self._ticks_before(0))
        forget_samples(self.file, self._ticks_before(0))

    def _intervals(self) -> list[Piece]:
        return self.file.pieces.get(self.file.table_number("intervals"), [])

    @property
    def interval_s(self) -> float:
        """The width of its last summaries."""
        number = self.file.table_number("intervals")
        widths = self.file.columns(number, self._intervals()[-1:], ("width_ns",))["width_ns"]
        return float(widths.max(initial=0)) / 1e9

    @property
    def held_s(self) -> float:
        """How far back its summaries go without a gap."""
        after_gaps = [piece.origin for piece in self._intervals() if piece.passed_over]
        if not after_gaps:
            return self.age
        ticks = self._ticks_before(0) - max(after_gaps)
        return float(ticks / self.file.facts["ticks_per_ms"] / 1e3)

    def _has_moved(self) -> bool:
        """Whether it did more than poll since this was last asked."""
        operations, before = self.file.facts["operations"], self._moves
        counts = self.file.heartbeat.get("counts", [])
        self._moves = sum(n for op, n in counts if not POLLS.fullmatch(operations[op][0]))
        return self._moves != before

    def _take_pulse(self, samples: list[Piece], last_beat: object) -> None:
        beat = self.file.heartbeat
        if samples:
            queued = self.file.columns(SAMPLES, samples, ("runqueue_ns",))["runqueue_ns"]
            self._absent += float(np.sum(queued)) / 1e9
        if beat and beat["beat"] != last_beat:
            if self._has_moved() or not beat["open_calls"]:
                self._moved_at = beat["time"]
            self._pulse.append((beat["monotonic_ns"] / 1e9, self.calls, self._absent))

    @property
    def pulse(self) -> tuple[float, float]:
        """Of the last moments: the calls a second, and the share spent waiting for a CPU."""
        if len(self._pulse) < 2:
            return 0.0, 0.0
        last = self._pulse[-1]
        first = next((p for p in self._pulse if 0 < last[0] - p[0] < PULSE_S), self._pulse[-2])
        seconds = max(last[0] - first[0], 1e-3)
        return (last[1] - first[1]) / seconds, (last[2] - first[2]) / seconds

    @property
    def wait(self) -> float:
        """The seconds since its oldest open call began, or since it last did more than poll."""
        beat = self.file.heartbeat
        starts = [call[2] for call in beat.get("open_calls", ())]
        ticks = beat["time"] - min(*starts, self._moved_at) if starts else 0
        return float(ticks / self.file.facts["ticks_per_ms"] / 1e3)

    @property
    def age(self) -> float:
        """The seconds that have been read."""
        file, clock = self.file, self.file.pieces[CLOCK]
        newest = max(clock[-1].origin, 0 if self.is_behind else file.heartbeat.get("time", 0))
        return float((newest - clock[0].origin) / file.facts["ticks_per_ms"] / 1e3)
