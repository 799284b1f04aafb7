"""A window: what all of a job's ranks did in one stretch of the run.

The engine holds one window at a time, so its memory does not grow with the run.
Every event of a job is in exactly one window.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from .columns import Array
from .job import Events, Links, Rank

Log = dict[str, Array]


@dataclass
class Readings:
    """One rank's measurements beside its events. The fields are as in `Rank`."""

    samples: Log = field(default_factory=dict)
    gauges: Log = field(default_factory=dict)
    logs: dict[str, Log] = field(default_factory=dict)


@dataclass
class Window:
    """Times are on each rank's own clock, as in the job's other windows.

    A thread that had events before the window begins with the last of them again. That copy has
    the kind START, no length and no links: it only says where the first computation began.

    On each channel, the window's first send belongs to its first receive, and so on. So a message
    whose other end is in an earlier window has no link here.
    """

    events: Events  # by rank, thread and time
    links: Links  # `post` and `done` are rows of `events`
    rank_bounds: Array  # job.ranks[k] has the events from rank_bounds[k] to rank_bounds[k + 1]
    readings: list[Readings]  # for each of job.ranks

    @classmethod
    def of_ranks(cls, ranks: list[Rank]) -> Window:
        bounds = np.cumsum([0, *(len(rank.events) for rank in ranks)])
        links = Links.join([rank.links for rank in ranks])
        offset = np.repeat(bounds[:-1], [len(rank.links) for rank in ranks])
        links.post = links.post + offset
        links.done = np.where(links.done < 0, -1, links.done + offset)
        events = Events.join([rank.events for rank in ranks])
        readings = [Readings(rank.samples, rank.gauges, rank.logs) for rank in ranks]
        return cls(events, links, bounds, readings)


class WindowSource(Protocol):
    """Knows where one window's events are. It is sent to the worker that judges the window."""

    def read(self) -> Window:
        """A fresh copy, which the caller may change."""
