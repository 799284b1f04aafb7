"""What was seen when the collector looked in on a rank: its code, and who had its core."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

from .columns import Array
from .job import Table


class Owner(IntEnum):
    """Whose code a frame is in. A reader knows the first best."""

    PROGRAM = 0
    LIBRARY = 1
    RUNTIME = 2  # of the language: libc, or Python's standard library


class Frame(NamedTuple):
    function: str
    file: str | None
    line: int | None
    owner: int


Stack = tuple[Frame, ...]  # the innermost frame first


class Seen(IntEnum):
    """What the rank's main thread was doing."""

    ON_CPU = 0
    ASLEEP = 1
    IN_A_CALL = 2
    AWAITING_INTERPRETER = 3  # the stack is that of the thread with the interpreter lock
    AT_PAGE_FAULT = 4  # a sample of its page faults, and not of its time


@dataclass(frozen=True)
class Task:
    """A process, or one of the rank's own threads."""

    name: str
    pid: int
    user: str | None = None
    cgroup: str | None = None
    parents: tuple[int, ...] = ()  # the nearest first
    is_thread: bool = False
    is_kernel: bool = False
    is_children: bool = False  # it stands for the short-lived children of that process
    child_name: str | None = None  # the program that those children ran, if one was seen

    @property
    def program(self) -> str:
        return self.child_name or self.name


@dataclass
class Profile(Table):
    """Samples of the main thread, at random moments."""

    time: Array  # on the rank's clock
    seconds: Array  # the time that the sample stands for
    seen: Array
    stack: Array  # index into `Sightings.stacks`
    holder: Array  # of the interpreter lock: index into `Sightings.tasks`, or -1


@dataclass
class Takings(Table):
    """What tasks took of the rank's core between two searches."""

    start: Array
    end: Array
    task: Array  # index into `Sightings.tasks`, or -1 if the search found nobody
    cpu_s: Array


@dataclass
class Workers(Table):
    """The rank's other threads, in the stretches in which they waited much for their cores."""

    start: Array
    end: Array
    thread: Array
    core: Array
    cpu_s: Array
    queued_s: Array


@dataclass
class Memory(Table):
    time: Array
    resident_bytes: Array


@dataclass
class Sightings:
    profile: Profile
    stacks: Sequence[Stack]
    takings: Takings
    tasks: list[Task]
    memory: Memory
    workers: Workers

    def read(self) -> Sightings:
        return self


class SightingsSource(Protocol):
    """Only the few ranks that a finding needs are read."""

    def read(self) -> Sightings: ...
