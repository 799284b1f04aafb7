"""Cuts the events that a running job has written into windows, each event into exactly one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from vapro_analysis.model.columns import Array, run_starts
from vapro_analysis.model.job import Kind, Pattern, Rank
from vapro_analysis.model.window import Log, Window

from ..readers.large.balance import Balance
from ..readers.large.building import as_copies
from ..readers.large.memory import HeldWindow
from ..readers.rows import take

# A window is full after this long, if each rank has this many events, and at the latest after this.
WINDOW_S, EVENTS_A_RANK, LONGEST_WINDOW_S = 15.0, 400, 300.0
# With more events, judging the open window would delay a finding.
WINDOW_EVENTS = 30_000
# It is cut off only when a quarter more has come, so that the open window is never a scrap.
WITH_REST = 1.25
# A cut lies this far behind an event's end, so that rounding cannot move the event across it.
MARGIN_S = 5e-9


def may_be_full(events: int, seconds: float, ranks: int) -> bool:
    """Whether that many new events, in that time, are worth decoding for a window."""
    events, seconds, least = int(events / WITH_REST), seconds / WITH_REST, EVENTS_A_RANK * ranks
    is_long = seconds > (WINDOW_S if events > least else LONGEST_WINDOW_S)
    return is_long or events > max(WINDOW_EVENTS, least)


def _full_count(ends: Array, ranks: int) -> int:
    """How many of these events, in order, fill a window."""
    usual, longest = np.searchsorted(ends, ends[0] + np.array([WINDOW_S, LONGEST_WINDOW_S]))
    return int(min(max(min(usual, WINDOW_EVENTS), EVENTS_A_RANK * ranks), longest))


def _shared_moments(ranks: list[Rank]) -> Array:
    """By rank, the ends of the collectives that all ranks have been through, in order."""
    keys, ends = [], []
    for rank in ranks:
        links = rank.links
        is_shared = (links.pattern == Pattern.ALL) & (links.members >= len(ranks))
        is_shared &= links.done >= 0
        keys.append(links.group[is_shared] ^ links.tag[is_shared])
        ends.append(rank.events.end[links.done[is_shared]])
    common = reduce(np.intersect1d, keys)
    pairs = zip(keys, ends, strict=True)
    return np.array([np.sort(end[np.isin(key, common)])[: len(common)] for key, end in pairs])


def _start_leads(ranks: list[Rank]) -> Array:
    """Ranks finish starting together, which shows roughly how far their clocks are ahead."""
    begins = [rank.events.end[np.argmax(rank.events.kind == Kind.START)] for rank in ranks]
    is_other = [rank.clock != ranks[0].clock for rank in ranks]
    return np.asarray((np.array(begins) - begins[0]) * is_other)


def _log_between(log: Log, after: float, until: float) -> Log:
    if not log:
        return {}
    rows = np.flatnonzero((log["time"] > after) & (log["time"] <= until))
    return take(log, rows) if len(rows) else {}


def _between(rank: Rank, after: float, until: float) -> Rank:
    """The rank with what ended in that time, as a window holds it."""
    events, links = rank.events, rank.links
    is_own = (events.end > after) & (events.end <= until)
    is_copy = np.append(is_own[1:] & ~run_starts(events.thread)[1:], False) & ~is_own
    if is_own.any():
        # A thread that helps now and then would stretch the window back to its last call.
        is_main = events.thread == np.argmax(np.bincount(events.thread[is_own]))
        is_copy &= is_main | (events.end > after - (until - after))
    rows = np.flatnonzero(is_own | is_copy)
    part, links = events.take(rows), links.take(is_own[links.post])
    as_copies(part, np.flatnonzero(is_copy[rows]))
    links.post = np.searchsorted(rows, links.post)
    links.done = np.where(
        np.append(is_own, False)[links.done], np.searchsorted(rows, links.done), -1
    )
    # Running totals need the reading before the first.
    gauged = rank.gauges["time"][rank.gauges["time"] < after] if rank.gauges else ()
    logs = {name: _log_between(log, after, until) for name, log in rank.logs.items()}
    return replace(
        rank,
        events=part,
        links=links,
        samples=_log_between(rank.samples, after, until),
        gauges=_log_between(rank.gauges, max(gauged, default=after) - MARGIN_S, until),
        logs={name: log for name, log in logs.items() if log},
    )


class Cutter:
    """Times are on each rank's own clock in the arrays, and else on the first rank's."""

    def __init__(self, ranks: list[Rank]) -> None:
        self.after = np.full(len(ranks), -np.inf)  # what ended by then is in a full window
        self.lead = _start_leads(ranks)
        self._balance = Balance()

    def _new_ends(self, ranks: list[Rank], until: float) -> Array:
        own = zip(ranks, self.after, self.lead, strict=True)
        ends = np.concatenate([r.events.end[r.events.end > after] - lead for r, after, lead in own])
        return np.sort(ends[ends <= until])

    def _window(self, ranks: list[Rank], cuts: Array, span: tuple[float, float]) -> HeldWindow:
        parts = [_between(*each) for each in zip(ranks, self.after, cuts, strict=True)]
        return HeldWindow(span, Window.of_ranks(parts))

    def full_windows(self, ranks: list[Rank], until: float) -> Iterator[HeldWindow]:
        """The ranks have all their events since the last cut, up to `until`."""
        moments = _shared_moments(ranks)
        if moments.size:
            self.lead = np.median(moments - moments[0], axis=1)
        while len(ends := self._new_ends(ranks, until)):
            count = _full_count(ends, len(ranks))
            if len(ends) <= WITH_REST * count:
                return
            begin, end = float(ends[0]), float(ends[count - 1])
            # A cut at the end of a collective parts none, and few messages.
            near = np.flatnonzero((moments[0] > (begin + end) / 2) & (moments[0] <= end))
            cuts = moments[:, near[-1]] if len(near) else end + self.lead
            cuts = np.maximum(cuts + MARGIN_S, self.after)
            held = self._window(ranks, cuts, (begin, float(cuts[0])))
            links = held.window.links
            balance = Balance.of(links, held.window.events)
            # A receive from anybody that is still open cannot be counted on its channel.
            if np.any((links.pattern == Pattern.RECV) & (links.peer < 0)):
                balance = Balance(has_hole=True)
            self._balance.settle(held.window)
            self.after, self._balance = cuts, self._balance + balance
            yield held

    def open_window(self, ranks: list[Rank], until: float) -> HeldWindow | None:
        """The events since the last cut. They stay for the next full window."""
        if not len(ends := self._new_ends(ranks, until)):
            return None
        span = float(ends[0]), float(ends[-1])
        held = self._window(ranks, span[1] + self.lead + MARGIN_S, span)
        self._balance.settle(held.window)
        return held
