"""Keeps messages and collectives rightly paired across the cuts between windows.

Messages on one channel arrive in the order in which they were sent. So it is enough to know by how
many its sends are ahead of its receives when a window begins: that many receives have their other
end in an earlier window.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import (
    Array,
    group_order,
    label,
    latest,
    mix,
    occurrence,
    one_of_each,
    run_starts,
)
from vapro_analysis.model.job import Events, Kind, Links, Pattern
from vapro_analysis.model.window import Window

SEND, RECV, PROBE = int(Pattern.SEND), int(Pattern.RECV), int(Pattern.PROBE)


def _channels(links: Links) -> tuple[Array, Array]:
    """The rows that are ends of messages, and a key for each one's channel."""
    rows = np.flatnonzero((links.pattern <= PROBE) & (links.peer >= 0))
    me, peer = links.me[rows].astype(np.int64), links.peer[rows].astype(np.int64)
    ends = np.where(links.pattern[rows] == SEND, me << 32 | peer, peer << 32 | me)
    return rows, mix(links.group[rows], ends, links.tag[rows])


@dataclass(frozen=True)
class Balance:
    """Sends less receives, for the channels on which they differ."""

    channel: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    surplus: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    has_hole: bool = False  # then the true numbers are not known

    @classmethod
    def _summed(cls, channel: Array, surplus: Array, has_hole: bool) -> Balance:
        code, distinct = pd.factorize(channel)
        total = np.bincount(code, surplus, len(distinct)).astype(np.int64)
        return cls(np.asarray(distinct)[total != 0], total[total != 0], has_hole)

    @classmethod
    def of(cls, links: Links, events: Events | None = None) -> Balance:
        rows, channel = _channels(links)
        surplus = np.array([1, -1, 0])[links.pattern[rows]]
        has_hole = events is not None and bool(np.any(events.kind == int(Kind.HOLE)))
        return cls._summed(channel, surplus, has_hole)

    def __add__(self, other: Balance) -> Balance:
        if self.has_hole or other.has_hole:
            return Balance(has_hole=True)
        channel = np.append(self.channel, other.channel)
        return self._summed(channel, np.append(self.surplus, other.surplus), False)

    def settle(self, window: Window) -> Window:
        """Drop the links whose other end came before the window, where this was the balance."""
        window.follows_hole = self.has_hole
        if not len(self.channel):
            return window
        links = window.links
        rows, channel = _channels(links)
        place = pd.Index(self.channel).get_indexer(pd.Index(channel))
        is_behind = (place >= 0) & ((links.pattern[rows] == SEND) == (self.surplus[place] < 0))
        rows, place = rows[is_behind], place[is_behind]
        posted = links.post[rows]
        by_time = np.lexsort((posted, window.events.start[posted]))
        order = by_time[group_order(place[by_time])]
        rows, place = rows[order], place[order]
        # A probe belongs to the message that the next receive takes.
        takes = links.pattern[rows] != PROBE
        taken = np.cumsum(takes) - takes
        turn = taken - taken[latest(run_starts(place))]
        kept = np.ones(len(links), bool)
        kept[rows[turn < np.abs(self.surplus[place])]] = False
        window.links = links.take(kept)
        return window


@dataclass(frozen=True)
class Turns:
    """How many collectives each member has been through, in the series where the members differ.

    A series is a group and a tag. Where a source does not number collectives, they are matched by
    their order in it.
    """

    series: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    me: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    count: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    members: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def _summed(cls, series: Array, me: Array, count: Array, members: Array) -> Turns:
        entry = label(series, me)
        one, count = one_of_each(entry), np.bincount(entry, count).astype(np.int64)
        series, me, members = series[one], me[one], members[one]
        code = label(series)
        present = np.bincount(code)
        least = np.full(len(present), np.iinfo(np.int64).max)
        np.minimum.at(least, code, count)
        count -= np.where(present[code] >= members, least[code], 0)
        return cls(series[count > 0], me[count > 0], count[count > 0], members[count > 0])

    @classmethod
    def of(cls, links: Links) -> Turns:
        rows = np.flatnonzero(links.pattern > PROBE)
        series = mix(links.group[rows], links.tag[rows])
        return cls._summed(series, links.me[rows], np.ones(len(rows)), links.members[rows])

    def __add__(self, other: Turns) -> Turns:
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return self._summed(*(np.append(*pair) for pair in both))

    def settle(self, window: Window) -> Window:
        """Drop the links of collectives that some member went through before the window."""
        if not len(self.series):
            return window
        links = window.links
        rows = np.flatnonzero(links.pattern > PROBE)
        rows = rows[np.lexsort((links.post[rows], window.events.start[links.post[rows]]))]
        series = mix(links.group[rows], links.tag[rows])
        member = mix(series, links.me[rows])
        most = pd.Series(self.count).groupby(self.series).max().reindex(series, fill_value=0)
        own = pd.Series(self.count, mix(self.series, self.me)).reindex(member, fill_value=0)
        kept = np.ones(len(links), bool)
        kept[rows[occurrence(label(member)) < most.to_numpy() - own.to_numpy()]] = False
        window.links = links.take(kept)
        return window
