"""Reads a rank's sampled stacks, its competitors and its memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.model.sightings import (
    Memory,
    Profile,
    Seen,
    Sightings,
    Stack,
    Takings,
    Task,
    Workers,
)

from .bulk import as_pieces, scan, slices
from .chunks import RankFile, reading
from .frames import FrameNamer, places_in
from .measurements import in_seconds
from .notes import look_up
from .rank_file import FilePart
from .stacks import called_from, frames_of
from .ticks import Clock, added_up

TABLES = ("frames", "profile", "competitors", "host", "threads")
# A longer gap between two samples was not sampled.
MAX_GAP_S = 1.5
UNNAMED_THREAD = "(unnamed)"


def has_sightings(file: RankFile) -> bool:
    return any(table["name"] == "threads" for table in file.facts["tables"])


def _read_tables(part: FilePart) -> RankFile:
    file, chunks = scan(part.path, part.length)
    for number in map(file.table_number, TABLES):
        own = slices(part.path, chunks.take(np.flatnonzero(chunks.table == number)))
        file.pieces[number] = [piece for _, data, each in own for piece in as_pieces(data, each)]
    return file


def _timed_rows(file: RankFile, name: str, clock: Clock) -> dict[str, Array]:
    pieces, rows = file.table(name)
    rows["time"] = clock.seconds(added_up(pieces, rows["time"]))
    return rows


def _stacks(file: RankFile, namer: FrameNamer) -> dict[int, Stack]:
    """By the number of the innermost frame. A frame is written after its caller."""
    namer.learn(places_in(file))
    _, rows = file.table("frames")
    stacks: dict[int, Stack] = {0: ()}
    columns = (rows[name].tolist() for name in ("number", "caller", "code", "place"))
    for number, caller, code, place in zip(*columns, strict=True):
        own = frames_of([(file.code[code], place)], namer) if code in file.code else ()
        stacks[number] = called_from(own, stacks.get(caller, ()))
    return stacks


@dataclass
class _SampledStacks(Sequence[Stack]):
    """Named on first use. That opens every binary, and most causes need no stack."""

    file: RankFile
    namer: FrameNamer
    innermost: list[int]

    @cached_property
    def _named(self) -> list[Stack]:
        with reading(self.file.path):
            stacks = _stacks(self.file, self.namer)
        return [stacks.get(number, ()) for number in self.innermost]

    def __len__(self) -> int:
        return len(self.innermost)

    def __getitem__(self, index: Any) -> Any:
        return self._named[index]


def _task(note: dict[str, Any], file: RankFile, namer: FrameNamer) -> Task:
    is_thread = note["pid"] == file.facts["process"] and not note.get("children")
    python_names = {each["tid"]: each["name"] for each in file.python_threads}
    return Task(
        name=str(python_names.get(note["tid"], note["name"]) if is_thread else note["name"]),
        pid=int(note["pid"]),
        user=namer.user(int(note["uid"])),
        cgroup=note.get("cgroup"),
        parents=tuple(note["parents"]),
        is_thread=is_thread,
        is_kernel="kernel_thread" in note,
        is_children="children" in note,
        child_name=note.get("child_name"),
    )


def _holders(file: RankFile, clock: Clock, rows: dict[str, Array]) -> list[str]:
    """Python gives a new thread the identity of one that has ended, so the time counts too."""
    names = []
    for row in np.flatnonzero(rows["doing"] == Seen.AWAITING_INTERPRETER).tolist():
        notes = [
            each for each in file.python_threads if each["python_thread"] == rows["holder"][row]
        ]
        noted = clock.seconds(np.array([each["time"] for each in notes], np.int64))
        begun = int(np.searchsorted(noted, rows["time"][row] + MAX_GAP_S / 2))
        names.append(str(notes[max(begun - 1, 0)]["name"]) if notes else UNNAMED_THREAD)
    return names


def _durations(rows: dict[str, Array]) -> Array:
    """Each sample of the thread's time stands for the usual gap around it."""
    seconds, is_timed = np.zeros(len(rows["time"])), rows["doing"] != Seen.AT_PAGE_FAULT
    if is_timed.sum() > 1:
        seconds[is_timed] = np.minimum(np.gradient(rows["time"][is_timed]), MAX_GAP_S)
    return seconds


def _workers(file: RankFile, clock: Clock) -> Workers:
    rows = in_seconds(_timed_rows(file, "threads", clock))
    span = rows["time"] - rows["span_s"], rows["time"]
    return Workers(*span, rows["tid"], rows["core"], rows["cpu_s"], rows["runqueue_s"])


def _sightings(part: FilePart, namer: FrameNamer) -> Sightings:
    file = _read_tables(part)
    clock = Clock(file, part.start_s)
    rows = _timed_rows(file, "profile", clock)
    tasks = [_task(note, file, namer) for note in file.tasks.values()]
    names = _holders(file, clock, rows)
    places = {name: len(tasks) + n for n, name in enumerate(dict.fromkeys(names))}
    own = Task("", file.facts["process"], namer.user(file.facts.get("uid", -1)), is_thread=True)
    tasks += [replace(own, name=name) for name in places]
    holder = np.full(len(rows["time"]), -1)
    holder[rows["doing"] == Seen.AWAITING_INTERPRETER] = [places[name] for name in names]
    sampled, stack = np.unique(rows["frame"], return_inverse=True)
    profile = Profile(rows["time"], _durations(rows), rows["doing"], stack, holder)

    rows, host = _timed_rows(file, "competitors", clock), _timed_rows(file, "host", clock)
    task = look_up({number: n for n, number in enumerate(file.tasks)}, rows["task"], -1)
    takings = Takings(
        rows["time"] - rows["span_ns"] / 1e9, rows["time"], task, rows["cpu_ns"] / 1e9
    )
    memory = Memory(host["time"], host["resident_kb"] * 1024.0)
    stacks = _SampledStacks(file, namer, sampled.tolist())
    return Sightings(profile, stacks, takings, tasks, memory, _workers(file, clock))


@dataclass
class RecordedSightings:
    part: FilePart
    namer: FrameNamer
    _found: Sightings | None = field(default=None, repr=False)

    def read(self) -> Sightings:
        if self._found is None:
            with reading(self.part.path):
                self._found = _sightings(self.part, self.namer)
        return self._found
