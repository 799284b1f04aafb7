"""Lays out one window of a large table, saves it, and reads it back with what carries over."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from vapro_analysis.model.columns import Array, run_starts
from vapro_analysis.model.job import Events, Links
from vapro_analysis.model.window import Readings, Window

from ...large.balance import Balance, Turns
from ...large.building import as_copies
from ...large.scratch import Scratch, Stored
from ...rows import Rows, take
from ..events import in_order, lay_rows, with_step_waits
from ..evidence import TOTALS, readings_of
from ..rows import EVIDENCE, column
from .pieces import Piece, gather

EVENT_FIELDS = [each.name for each in fields(Events)]


@dataclass(frozen=True)
class Rules:
    """What is decided once for the whole table."""

    scratch: Scratch
    pieces: list[Piece]
    ranks: Array
    members: Array  # of each group
    no_path: int
    epoch_ns: int | None  # if its starts are dates
    by_step: bool  # rows without starts are put in the order of their steps
    step_wait_site: int | None  # if its ranks may wait for each other without rows that say so


@dataclass(frozen=True)
class Stretch:
    """One window's rows in each piece. Those up to `ahead` are of the next window's first tick."""

    number: int
    firsts: Array
    stops: Array
    ahead: Array


@dataclass
class Laid:
    """What the job, and the later windows, need to know of a window that was laid out."""

    events: Stored
    links: Stored
    # For each of its threads:
    rank: Array  # place among the job's ranks
    counts: Array
    host: Array
    role: Array
    begins: Array
    lasts: Events
    totals: dict[str, Array]
    # For all of them:
    balance: Balance
    turns: Turns
    calls: Array
    enclosing: int
    gaps_s: float
    timed_s: float
    step_s: float  # how long a step takes, or infinity


def _rows(rules: Rules, stretch: Stretch) -> Rows:
    def between(firsts: Array, stops: Array) -> Rows:
        rows = gather(rules.pieces, firsts, stops)
        if rules.epoch_ns is not None:
            rows["start"] = (rows["start"] - rules.epoch_ns) / 1e9
        return rows

    rows = between(stretch.firsts, stretch.stops)
    if rules.step_wait_site is None:
        return rows
    # The last step's wait ends when the next window's first step begins.
    ahead, own = between(stretch.stops, stretch.ahead), len(rows["rank"])
    both = {name: np.append(each, ahead[name]) for name, each in rows.items()}
    both = with_step_waits(both, rules.step_wait_site)
    return take(both, np.r_[:own, own + len(ahead["rank"]) : len(both["rank"])])


def lay_window(rules: Rules, stretch: Stretch) -> Laid:
    rows, thread = in_order(_rows(rules, stretch), by_step=rules.by_step)
    laid = lay_rows(rows, thread, rules.no_path, members=rules.members)
    events, links = laid.events, laid.links
    firsts = np.flatnonzero(run_starts(thread[laid.row]))
    counts = np.diff(firsts, append=len(events))
    first_rows = firsts if isinstance(laid.row, slice) else laid.row[firsts]
    first = take(rows, first_rows)
    evidence = {name: rows[name][laid.row] for name in EVIDENCE if name in rows}
    lasts = events.take(firsts + counts - 1)
    steps = np.nan_to_num(lasts.step - events.step[firsts]) + 1
    step_s = np.median((lasts.end - events.start[firsts]) / steps.clip(min=1))
    return Laid(
        Stored.write(rules.scratch, f"events-{stretch.number}", vars(events) | _prefixed(evidence)),
        Stored.write(rules.scratch, f"links-{stretch.number}", vars(links)),
        np.searchsorted(rules.ranks, first["rank"]),
        counts,
        column(first, "host"),
        column(first, "role"),
        events.start[firsts],
        lasts,
        {
            name: np.add.reduceat(np.nan_to_num(evidence[name]).clip(min=0), firsts)
            for name in TOTALS
            if name in evidence
        },
        Balance.of(links),
        Turns.of(links),
        laid.calls,
        laid.enclosing,
        laid.gaps_s,
        laid.timed_s,
        float(step_s) if "step" in rows else np.inf,
    )


def _prefixed(columns: Rows) -> Rows:
    return {f"given.{name}": each for name, each in columns.items()}


@dataclass(frozen=True)
class TableWindow:
    span: tuple[float, float]
    ranks: int
    events: Stored
    links: Stored
    # For each thread: its `rank`, its number of `events`, the `shift` of its times, whether it
    # `goes_on` from an earlier window, its last event there, and its rank's `TOTALS` so far.
    threads: Stored
    balance: Balance
    turns: Turns

    def _readings(self, events: Events, threads: Rows) -> list[Readings]:
        readings = [Readings() for _ in range(self.ranks)]
        if not (keys := [key for key in self.events.places if key not in EVENT_FIELDS]):
            return readings
        given = {key.removeprefix("given."): each for key, each in self.events.read(*keys).items()}
        firsts = np.flatnonzero(run_starts(threads["rank"]))
        edges = np.append(0, np.cumsum(np.add.reduceat(threads["events"], firsts))).tolist()
        for first, low, high in zip(firsts.tolist(), edges, edges[1:], strict=False):
            own = Events(**take(vars(events), slice(low, high)))
            found = readings[threads["rank"][first]] = readings_of(
                own, take(given, slice(low, high))
            )
            for name in given.keys() & TOTALS:
                found.gauges[f"{name}_s"] += threads[name][first]
        return readings

    def read(self) -> Window:
        threads = self.threads.read()
        events, links = Events(**self.events.read(*EVENT_FIELDS)), Links(**self.links.read())
        counts, goes_on = threads["events"], threads["goes_on"].astype(bool)
        if threads["shift"].any():
            shift = np.repeat(threads["shift"], counts)
            events.start, events.end = events.start + shift, events.end + shift
        readings = self._readings(events, threads)

        # Each event moves down by the copies before it.
        moves = np.repeat(np.cumsum(goes_on, dtype=np.int32), counts)
        links.post, links.done = links.post + moves[links.post], links.done + moves[links.done]
        copies = (np.cumsum(counts + goes_on) - counts - 1)[goes_on]
        is_own = np.ones(len(events) + len(copies), bool)
        is_own[copies] = False
        for name in EVENT_FIELDS:
            own = getattr(events, name)
            joined = np.empty(len(is_own), own.dtype)
            joined[is_own], joined[copies] = own, threads[name][goes_on]
            setattr(events, name, joined)
        # Rows that overlap across the cut could not give way to each other.
        events.end[copies] = np.minimum(events.end[copies], events.start[copies + 1])
        as_copies(events, copies)
        sizes = np.bincount(threads["rank"], counts + goes_on, self.ranks).astype(np.int64)
        window = Window(events, links, np.append(0, np.cumsum(sizes)), readings)
        return self.turns.settle(self.balance.settle(window))
