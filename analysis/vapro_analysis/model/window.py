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
    """One rank's measurements beside its events. The fields are as in `Rank`.

    The gauges are running totals, so they begin with the last reading before the window.
    """

    samples: Log = field(default_factory=dict)
    gauges: Log = field(default_factory=dict)
    logs: dict[str, Log] = field(default_factory=dict)


@dataclass
class Window:
    """Times are on each rank's own clock, as in the job's other windows.

    A thread that has events in the window, and had some before it, begins with the last of those
    again. That copy has the kind START, a count of 0, no length and no links: it only says where
    the first computation began. A rank may have no events in a window.

    On each channel, the window's first send belongs to its first receive, and so on. So a message
    whose other end is in an earlier window has no link here. A request that is completed in a
    later window has -1 for `done`.
    """

    events: Events  # by rank, thread and time
    links: Links  # `post` and `done` are rows of `events`
    rank_bounds: Array  # job.ranks[k] has the events from rank_bounds[k] to rank_bounds[k + 1]
    readings: list[Readings]  # for each of job.ranks
    # A hole in an earlier window broke the count of messages. As after a hole in this one, only
    # their times can say which send belongs to which receive.
    follows_hole: bool = False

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

    @property
    def span(self) -> tuple[float, float]:
        """Roughly when it begins and ends, in seconds on the first rank's clock."""

    def read(self) -> Window:
        """A fresh copy, which the caller may change."""
