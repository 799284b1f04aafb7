"""Finds a recording's running launch, and reads what its ranks add to their files."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from vapro_analysis.settings import HANG_S

from ..errors import InputError
from ..readers.recording.chunks import reading
from ..readers.recording.launches import Launch, find_launches
from .tail import Tail

LIST_EVERY_S = 3.0
# A file on another host may stall for this long, and one whose process is seen to be gone for this.
PATIENCE_S, LOCAL_PATIENCE_S = 120.0, 2.0
# One poll reads about this many bytes, within these limits for each file.
POLL_BYTES, LEAST_FILE_BYTES, MOST_FILE_BYTES = 1 << 24, 1 << 15, 1 << 20
# A process outside the launch may yet turn out to belong to it, so its last seconds are kept.
OUTSIDER_S = 15.0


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
        self._starts: dict[Path, float] = {}
        self._done_with: set[Path] = set()
        self._next_listing = 0.0

    @property
    def ranks(self) -> list[Tail]:
        return [self.tails[path] for path in self._starts]

    def start_of(self, tail: Tail) -> float:
        return self._starts[tail.file.path]

    def time_of(self, tail: Tail) -> float:
        """How far into the job its file has been read."""
        return self.start_of(tail) + tail.age

    @property
    def now(self) -> float:
        """The job's age: by the least advanced file that has more to read, else by the most."""
        behind = [self.time_of(each) for each in self.ranks if each.is_behind]
        return min(behind) if behind else max(map(self.time_of, self.ranks), default=0.0)

    @property
    def is_behind(self) -> bool:
        return any(each.is_behind for each in self.ranks)

    @property
    def rows(self) -> int:
        return sum(each.file.calls for each in self.ranks)

    @property
    def rate(self) -> float:
        return float(np.mean([each.calls / max(each.age, 0.1) for each in self.ranks]))

    @property
    def is_still(self) -> bool:
        return any(each.wait > HANG_S for each in self.ranks)

    def is_local(self, tail: Tail) -> bool:
        return str(tail.file.facts.get("boot_id")).strip() == self.boot_id

    def _has_ended(self, tail: Tail) -> bool:
        silent = time.monotonic() - tail.changed
        if tail.is_complete:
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

    def _read(self, tails: list[Tail]) -> bool:
        is_news = has_joined = False
        most = min(max(POLL_BYTES // max(len(self.tails), 1), LEAST_FILE_BYTES), MOST_FILE_BYTES)
        for tail in tails:
            was_known = tail.process
            try:
                with reading(tail.file.path):
                    is_news |= tail.read(most)
                    if self.launch and was_known and tail.file.path not in self._starts:
                        tail.forget(OUTSIDER_S)
            except InputError as error:
                self.warn(f"left out {error}")
                self._done_with.add(self.tails.pop(tail.file.path).file.path)
                self._starts.pop(tail.file.path, None)
            else:
                has_joined |= tail.process is not was_known
        if has_joined or (len(self.tails) > len(self._starts) and self.has_ended):
            self._choose_launch()
        return is_news

    def poll(self, *, list_folder: bool = False) -> bool:
        """Read what is new, or the next slice of it. Returns whether there was any."""
        is_short = not self.launch or len(self._starts) < self.launch.first.size
        if list_folder or is_short or time.monotonic() >= self._next_listing:
            self._next_listing = time.monotonic() + LIST_EVERY_S
            for path in set(self.folder.rglob("*.vapro")) - self._done_with - set(self.tails):
                self.tails[path] = Tail(path)
        # Windows need all ranks, so a file that is ahead of the others would only fill memory.
        now, behind = self.now, [each for each in self.ranks if each.is_behind]
        ahead = {each for each in behind if self.time_of(each) - each.slice_s > now}
        return self._read([each for each in self.tails.values() if each not in ahead])
