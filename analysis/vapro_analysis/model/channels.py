"""The channels on which time can be lost."""

from __future__ import annotations

from enum import Enum

from .job import COMMUNICATION, COMPUTE, IO


class Channel(Enum):
    """The values are the names that a report gives them."""

    # Inferred: time beyond a baseline.
    RUNNING = "computing"  # all of compute where the source has no CPU times
    BLOCKED = "asleep"
    TRANSFER = "transfers"
    STORAGE = "file calls"
    SURPLUS = "more work"  # the expected time of work that the rank's peers were not given
    # Measured: time whose ideal is zero.
    QUEUED = "waiting for a CPU"
    STOLEN = "CPU stolen"
    GC = "garbage collection"
    PAGING = "page faults"
    INPUT = "waiting for data"
    COMPILATION = "compilation"

    @property
    def category(self) -> int:
        if self is Channel.TRANSFER:
            return COMMUNICATION
        return IO if self in (Channel.STORAGE, Channel.INPUT) else COMPUTE

    @property
    def is_measured(self) -> bool:
        return self in MEASURED


MEASURED = (
    *(Channel.QUEUED, Channel.STOLEN, Channel.GC),
    *(Channel.PAGING, Channel.INPUT, Channel.COMPILATION),
)
# These are known also for code that has no baseline.
LOST_CORE = (Channel.QUEUED, Channel.STOLEN)
# Why a thread did not run the program, in the order in which they explain a late piece.
OFF_CPU = (Channel.GC, Channel.QUEUED, Channel.STOLEN, Channel.BLOCKED)
