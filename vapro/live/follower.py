"""Follows a recording's running launch, in memory that does not grow with its length."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from vapro_analysis.model.job import Job, Sample
from vapro_analysis.settings import HANG_S

from ..errors import InputError
from ..readers.assembly import Reading, assemble
from ..readers.chunks import reading
from ..readers.launches import Launch, find_launches
from ..readers.symbols import Namer
from ..readers.ticks import Clock
from ..readers.windows import Windows, thinned
from .memory import remembered
from .tail import Tail

LOOK_EVERY_S = 3.0
# A file on another host may stall for this long, and one whose process is seen to be gone for this.
PATIENCE_S, LOCAL_PATIENCE_S = 120.0, 2.0
# Chunks pile up for at most this many rows, or this many reads, between two analyses.
PILE_ROWS, PILE_READS = 300_000, 120


def _boot_id() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def _is_recording(process: object) -> bool:
    """Its number may have gone to another process since, which has no writer thread."""
    with contextlib.suppress(OSError):
        names = Path(f"/proc/{process}/task").glob("*/comm")
        return any(name.read_bytes() == b"vapro\n" for name in names)
    return True


class Follower:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder, self.warn, self.boot_id = folder, warn, _boot_id()
        self.launch: Launch | None = None
        self.restarts = 0
        self.tails: dict[Path, Tail] = {}
        self._namer, self._starts = Namer([folder]), dict[Path, float]()
        self._done_with: set[Path] = set()
        self._next_look, self._reads, self._thinned_at = 0.0, 0, 0

    @property
    def ranks(self) -> list[Tail]:
        return [self.tails[path] for path in self._starts]

    @property
    def now(self) -> float:
        """The job's age, by its most advanced file."""
        return max((self._starts[each.file.path] + each.age for each in self.ranks), default=0.0)

    @property
    def rate(self) -> float:
        return float(np.mean([each.file.calls / max(each.age, 0.1) for each in self.ranks]))

    @property
    def is_still(self) -> bool:
        return any(each.wait > HANG_S for each in self.ranks)

    def is_local(self, tail: Tail) -> bool:
        return str(tail.file.facts.get("boot_id")).strip() == self.boot_id

    def _has_ended(self, tail: Tail) -> bool:
        silent = time.monotonic() - tail.changed
        if tail.file.heartbeat.get("complete"):
            return True
        if self.is_local(tail):
            return silent > LOCAL_PATIENCE_S and not _is_recording(tail.file.facts["process"])
        return silent > PATIENCE_S

    @property
    def has_ended(self) -> bool:
        return bool(self._starts) and all(map(self._has_ended, self.ranks))

    def _choose_launch(self) -> None:
        """The largest that is still running, and of equals the newest."""
        processes = [each.process for each in self.tails.values() if each.process]
        if not processes:
            return
        launches = find_launches(processes)[::-1]
        paths = [{each.path for each in launch.processes.values()} for launch in launches]
        over = [all(self._has_ended(self.tails[path]) for path in own) for own in paths]
        best = max(range(len(launches)), key=lambda n: (not over[n]) * launches[n].first.size)
        self.restarts += bool(self._starts) and paths[best].isdisjoint(self._starts)
        self.launch, self._starts = launches[best], dict(launches[best].starts())
        for own in (own for n, own in enumerate(paths) if over[n] and n != best):
            self._done_with |= own
            self.tails = {path: tail for path, tail in self.tails.items() if path not in own}

    def _windows(self, now: float) -> Windows:
        return remembered(now, self.rate, len(self._starts))

    def _thin(self, tail: Tail, windows: Windows) -> Clock:
        clock = Clock(tail.file, self._starts.get(tail.file.path, 0.0))
        tail.file = thinned(tail.file, clock, windows, (), ())
        return clock

    def _read(self, tails: list[Tail]) -> bool:
        is_news = has_joined = False
        for tail in tails:
            was_known = tail.process
            try:
                with reading(tail.file.path):
                    is_news |= tail.read()
            except InputError as error:
                self.warn(f"left out {error}")
                self._done_with.add(self.tails.pop(tail.file.path).file.path)
                self._starts.pop(tail.file.path, None)
            else:
                has_joined |= tail.process is not was_known
        if has_joined or (len(self.tails) > len(self._starts) and self.has_ended):
            self._choose_launch()
        return is_news

    def poll(self, *, look: bool = False) -> bool:
        """Read what is new. Returns whether there was any."""
        is_short = not self.launch or len(self._starts) < self.launch.first.size
        if look or is_short or time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_EVERY_S
            for path in set(self.folder.rglob("*.vapro")) - self._done_with - set(self.tails):
                self.tails[path] = Tail(path)
        is_news, tails = False, list(self.tails.values())
        # To join late, each file is read a slice at a time, forgetting most of each.
        for first in range(0, len(tails), 16):
            behind = tails[first : first + 16]
            while behind := [each for each in behind if each.file.path in self.tails]:
                is_news |= self._read(behind)
                behind = [each for each in behind if each.is_behind]
                for tail in (each for each in behind if each.file.path in self._starts):
                    self._thin(tail, self._windows(self._starts[tail.file.path] + tail.age))
        self._reads += is_news
        rows = sum(each.file.calls for each in self.ranks)
        is_piled = self._reads > PILE_READS or rows - self._thinned_at > PILE_ROWS * len(self.ranks)
        if is_piled and self._starts:
            self._thin_all()
        return is_news

    def _thin_all(self) -> tuple[Windows, list[Clock]]:
        self._reads, self._thinned_at = 0, sum(each.file.calls for each in self.ranks)
        windows = self._windows(self.now)
        for path, tail in self.tails.items():
            if tail.process and path not in self._starts:
                self._thin(tail, remembered(tail.age, tail.file.calls / max(tail.age, 0.1), 1))
        return windows, [self._thin(tail, windows) for tail in self.ranks]

    def job(self) -> Job:
        """What is remembered of the job so far."""
        assert self.launch
        windows, clocks = self._thin_all()
        is_whole = len(windows.start) == 1

        def readings() -> Iterator[tuple[Path, Reading]]:
            for tail, clock in zip(self.ranks, clocks, strict=True):
                with reading(tail.file.path):
                    found = Reading.of(tail.file, clock, None if is_whole else windows)
                found.troubles.clear()  # a file that is being written is always incomplete
                yield tail.file.path, found

        job = Job(epoch=self.launch.first.start_ns / 1e9)
        if not is_whole:
            lengths = np.diff(np.clip([windows.start, windows.end], 0, self.now), axis=0)
            job.sample = Sample(float(lengths.max()), None)
        assemble(readings(), self.launch.first.size, self._namer, job)
        return job
