"""What a reader hands to the engine, whatever the source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from .columns import Array

if TYPE_CHECKING:
    from .intervals import SummarySource
    from .sightings import SightingsSource
    from .window import WindowSource

CATEGORIES = ("compute", "communication", "io")
COMPUTE, COMMUNICATION, IO = range(3)
UNRECORDED_SITE = "(not recorded)"


class Kind(IntEnum):
    """How an event spends its time."""

    WORK = 0  # computation that the source timed itself
    MARK = 1  # the edge of a section
    LOCAL = 2  # communication that waits for nobody, such as posting a receive
    BLOCKING = 3  # communication that may wait
    POLL = 4  # tests that found nothing
    FILE = 5
    START = 6
    FINISH = 7
    HOLE = 8  # a stretch that was not recorded
    INPUT = 9  # the wait for a batch of data
    COMPILE = 10  # torch.compile at work


CATEGORY_OF_KIND = np.array(
    [COMPUTE] * 2 + [COMMUNICATION] * 3 + [IO] + [COMMUNICATION] * 2 + [COMPUTE, IO, COMPUTE],
    np.int8,
)


class Pattern(IntEnum):
    """Whom a message or collective waits for."""

    SEND = 0
    RECV = 1
    PROBE = 2  # waits for a message and leaves it
    ALL = 3  # nobody leaves before everybody has come
    SOME = 4  # depends on the algorithm and the data
    FROM_ROOT = 5
    TO_ROOT = 6


@dataclass(frozen=True)
class Site:
    """An operation at a place in the program. Equal sites on different ranks are one site."""

    operation: str
    function: str = ""
    location: str = ""
    scripted: bool = False

    @property
    def name(self) -> str:
        function = self.function.partition(": ")[0] if self.reason else self.function
        return function or self.location or self.operation

    @property
    def phase(self) -> str:
        """The phase of a training step that it begins or ends, if any. Its label's first word."""
        if not self.is_mark:
            return ""
        word = self.function.partition(" ")[0].rstrip(",:")
        return "forward" if word == "CUDA" else word

    @property
    def reason(self) -> str:
        """Why torch compiled here, if it said so."""
        return self.function.partition(": ")[2] if self.phase == "compilation" else ""

    @property
    def is_mark(self) -> bool:
        """Its operation is the collector's own, and means nothing to a user."""
        return self.operation in ("phase_begin", "phase_end")

    @property
    def is_bare(self) -> bool:
        return bool(self.location and not self.function)

    @property
    def takes_what_is_ready(self) -> bool:
        """Whether timing, and not the program, decides which requests the call completes."""
        return self.operation.lower().endswith(("waitsome", "waitany", "testsome", "testany"))

    @property
    def with_line(self) -> str:
        return f"{self.name} ({self.location})" if self.function and self.location else self.name


T = TypeVar("T", bound="Table")


@dataclass
class Table:
    """Columns of equal length."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self: T, rows: Array) -> T:
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def join(cls: type[T], tables: Sequence[T]) -> T:
        return cls(*(np.concatenate([getattr(t, f.name) for t in tables]) for f in fields(cls)))


@dataclass
class Events(Table):
    """One rank's events, by thread and then by time. Those of a thread do not overlap."""

    thread: Array
    start: Array  # seconds on the rank's clock
    end: Array
    site: Array  # index into Job.sites
    kind: Array
    work: Array  # bytes, or a declared amount; 0 if unknown
    count: Array  # calls folded into the event
    path: Array  # index into Job.paths, or -1
    step: Array  # NaN if unknown
    shape: Array  # a digest of what else decides the work, such as tensor shapes; 0 if unknown
    lag: Array  # how long after its launch a GPU reached the event; 0 without one


@dataclass
class Links(Table):
    """One rank's ends of messages and collectives."""

    pattern: Array
    post: Array  # the event that began it
    done: Array  # the event that completed it, or -1
    group: Array  # an identity on which the members agree
    members: Array
    me: Array  # rank within the group
    peer: Array  # the partner or root within the group; negative if unknown
    tag: Array  # for collectives, the place in the group's sequence
    size: Array


@dataclass
class OpenCall:
    start: float
    site: int
    kind: int
    # Its pattern, group, peer and tag, if it names whom it waits for. An exchange may wait for
    # either partner, so it has no peer, and ends with the source of its message.
    link: tuple[int, ...]


@dataclass
class Ending:
    """How a rank's recording stops."""

    time: float  # its last sign of life
    is_complete: bool
    frozen: tuple[float, float] | None  # the last time that its whole process was stopped
    calls: dict[int, OpenCall]  # by thread
    groups: dict[int, tuple[int, int]]  # its own rank in each, and the size
    has_gaps: bool  # the collector dropped its last rows


@dataclass
class Rank:
    number: int
    host: str | None
    clock: str  # ranks with equal values read the same clock
    events: Events
    links: Links
    # What the kernel counted since the thread's previous sample: `thread`, `time`, `cpu_s`, ...
    samples: dict[str, Array] = field(default_factory=dict)
    # Running totals and gauges for the host and cgroup: `time`, `throttled_s`, ...
    gauges: dict[str, Array] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    # Tables with a `time` column: the garbage collector's `pauses`, the loader's `workers`, `gpu`.
    logs: dict[str, dict[str, Array]] = field(default_factory=dict)
    drivers: tuple[int, ...] = ()  # the threads that run the main loop, if the source knows
    device: str | None = None  # the GPU on whose clock the events are
    role: str = ""  # only ranks of one role should do the same work
    ending: Ending | None = None
    pid: int = 0


class RankState(IntEnum):
    """What a rank does while its job stands still."""

    UNKNOWN = 0
    WAITING = 1
    COMPUTING = 2
    IO = 3
    STOPPED = 4
    ENDED = 5
    MOVING = 6


@dataclass
class Issued:
    """A collective or message in a list of each rank's last ones."""

    rank: int
    group: str
    number: int | None  # in the group's sequence; None for a message
    operation: str
    arguments: str  # those on which the members must agree
    time: float
    is_open: bool
    peer: int | None
    site: str
    # If the entry is the rank's last known place:
    state: RankState = RankState.UNKNOWN
    until: float = 0.0
    stack: Sequence[Sequence[Any]] = ()  # the fields of each `Frame`
    # If it is one end of a message:
    message: str = ""  # such as "for a message from rank 1 with tag 7"


@dataclass
class Job:
    # Those that JSON can hold as they are.
    PLAIN_FIELDS: ClassVar = (
        *("calls", "missing_ranks", "epoch", "overhead_s", "warnings", "gaps_are_waits", "phases"),
        *("size", "is_whole_job", "run_s", "groups"),
    )

    ranks: list[Rank] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    calls: dict[str, int] = field(default_factory=dict)
    missing_ranks: list[int] = field(default_factory=list)
    epoch: float | None = None  # the Unix time at which the first rank's clock read zero
    overhead_s: float | None = None  # the collector's own time on the rank where it was largest
    warnings: list[str] = field(default_factory=list)
    gaps_are_waits: bool = False  # the source timed the work, and none of the waiting
    phases: dict[str, float] = field(default_factory=dict)  # seconds, as a mean over the ranks
    size: int = 0  # the number of ranks, if some rightly have no events
    is_whole_job: bool = False  # its one series times the job, and no rank of it
    step_times: Array = field(default_factory=lambda: np.zeros(0))  # if the source states them
    step_numbers: Array = field(default_factory=lambda: np.zeros(0))
    # Each rank's IO on each file: rank, host, path, targets, bytes, seconds, start, end.
    totals: pd.DataFrame | None = None
    run_s: float | None = None  # the run time, if it is more than the events span
    issued: list[Issued] = field(default_factory=list)
    groups: dict[str, list[int]] = field(default_factory=dict)  # the members of those in `issued`
    # A long job's events, in order. Its ranks then hold only their last events, for hangs.
    windows: list[WindowSource] = field(default_factory=list)
    # For each rank, if all have them. They are judged in place of the events if those have gaps.
    summaries: list[SummarySource] = field(default_factory=list)
    needs_summaries: bool = False
    sightings: dict[int, SightingsSource] = field(default_factory=dict)  # by the ranks' numbers

    @property
    def rank_count(self) -> int:
        return max(self.size, len(self.ranks) + len(self.missing_ranks))
