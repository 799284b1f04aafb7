"""Goes through one rank's long file once, and keeps only what is needed to read its windows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from vapro_analysis.model.columns import Array, each_group
from vapro_analysis.model.job import Rank
from vapro_analysis.settings import HANG_S

from ...large.building import NO_EVENTS, NO_LINKS
from ..assembly import Reading
from ..chunks import reading
from ..measurements import deep_counters
from ..notes import UNKNOWN_SITE, ObjectNote, SiteNote, has_phases, look_up
from ..phases import Phases, StepRule
from ..rank import bare_rank, lost_its_end, read_rank, read_rows
from ..rank_file import CallSlice, FilePart, ScannedFile
from ..windows import LAST_ROWS, LONG_WAITS, Windows
from . import needs
from .cuts import CutFinder, Plan

# A torch rank's loop is learned from this many of its first rows, and as many from all over.
LEARNING_ROWS = 30_000
# The collector numbers its sites and objects from 1, without gaps.
MAX_NUMBER = 1 << 24


@dataclass(frozen=True)
class Torch:
    """What is needed to shape a torch rank's rows."""

    rule: StepRule | None
    serves: dict[int, int]
    is_on_device: bool


@dataclass(frozen=True)
class RankFacts:
    """The numbers that a window needs of a rank."""

    # The clock's start and end. Its notes of the time in between are in the file.
    start_s: float
    start_ns: int
    end_s: float
    end_ticks: int
    rate: float
    keeps_requests: bool
    # If the rank's last rows were dropped: the thread that the hole is on, and its last ticks.
    hole_thread: int
    hole_ticks: int


@dataclass
class RankIndex:
    reading: Reading
    facts: RankFacts
    layout: dict[str, Any]  # the facts that say how to decode its tables
    torch: Torch | None
    operations: list[list[str]]
    sites: list[SiteNote]
    objects: list[ObjectNote]
    site_places: Array  # by the file's own numbers
    object_places: Array
    cuts: Array  # ticks
    last_ticks: int
    byte_ranges: needs.ByteRanges
    rows: Array  # roughly, in each window
    has_messages: bool


class _Census:
    """Counts a rank's calls, and notes which chunks tell whether it hung."""

    def __init__(self, scanned: ScannedFile, finds_hangs: bool) -> None:
        self.scanned, self.finds_hangs = scanned, finds_hangs
        self.totals = np.zeros(len(scanned.notes.sites))
        self._is_io = scanned.notes.sites_with(("io", "shared_io"))
        self.longest = np.zeros(len(scanned.calls), np.int64)
        self.moves, self.starts = np.zeros((2, len(scanned.calls)), bool)

    def add(self, calls: CallSlice) -> None:
        count, firsts, weights = calls["count"], calls.decoder.firsts, None
        if count.any():
            # A fold may mix operations, so only the heartbeat can count its calls.
            file = self.scanned.file
            is_exact = calls.at(self._is_io) & ~((count > 1) & file.folds_across_sites)
            is_exact |= not file.heartbeat
            weights = np.where(count > 0, count * is_exact, 1)
        if calls["site"].itemsize > 2:
            self.totals += np.bincount(calls.site, weights, len(self.totals))
        else:
            totals = np.bincount(calls["site"], weights)
            np.add.at(self.totals, self.scanned.own.sites(np.arange(len(totals))), totals)
        if self.finds_hangs:
            is_start = calls.at(self.scanned.notes.sites_with(("init",)))
            moves = (count == 0) | calls.at(self._is_io)
            self.longest[calls.place] = np.maximum.reduceat(calls["duration"], firsts)
            self.moves[calls.place] = np.logical_or.reduceat(moves, firsts)
            self.starts[calls.place] = np.logical_or.reduceat(is_start, firsts)

    def seen(self) -> Counter[str]:
        seen: Counter[str] = Counter()
        for site, total in zip(self.scanned.notes.sites, self.totals.tolist(), strict=True):
            if site.op >= 0:
                seen[site.operation] += int(total)
        return seen


def _learn_loop(scanned: ScannedFile) -> tuple[StepRule | None, tuple[int, ...]]:
    """A torch rank's rule for steps, and the threads that run its loop."""
    before = np.cumsum(scanned.calls.rows) - scanned.calls.rows
    # Stretches of several chunks, since a span that is cut short is not seen.
    stretch = before // (LEARNING_ROWS // 8)
    every = max(int(stretch[-1]) // 8, 1)
    chosen = (before < LEARNING_ROWS) | (stretch % every == 0)
    phases = Phases(scanned.notes)
    rows = read_rows(scanned.with_calls(chosen), scanned.clock, scanned.own, None)
    if not len(rows["site"]):
        return None, ()
    rule = phases.learn(rows := phases.with_spans(rows))
    return rule, phases.drivers(phases.with_steps(rows, rule))


def _last_events(
    scanned: ScannedFile, census: _Census, last: Array, rule: StepRule | None, rows: int
) -> Rank:
    """A thinned rank with its start, its longest waits, and the `rows` before it came to rest."""
    chunks, clock = scanned.calls, scanned.clock
    chosen = census.starts.copy()
    longest = np.argsort(-census.longest)[:LONG_WAITS]
    chosen[longest] |= census.longest[longest] * clock.rate > HANG_S / 2
    busiest, recent_ticks = 0, 0.0
    for _, own in each_group(chunks.thread):
        total = np.cumsum(chunks.rows[own])
        last_move = int(np.flatnonzero(census.moves[own]).max(initial=0))
        leads_up = (total > total[last_move] - rows) & (np.arange(len(own)) <= last_move + 1)
        chosen[own] |= leads_up | (total > total[-1] - LAST_ROWS)
        if total[last_move] > busiest:
            busiest, edges = total[last_move], np.append(chunks.origin[own[0]], last[own])
            recent_ticks = np.interp(busiest - rows, np.append(0, total), edges)
    start, end = [clock.seconds(np.array([int(recent_ticks)]))[0]], [np.inf]
    if rule and not rule.has_start:
        chosen |= (chunks.origin <= rule.first_ticks) & (rule.first_ticks <= last)
        first_s = min(clock.seconds(np.array([rule.first_ticks]))[0], start[0])
        start, end = [first_s, *start], [first_s - 1e-9, *end]
    windows = Windows(np.array(start), np.array(end))
    rank = read_rank(scanned.with_calls(chosen), clock, scanned.catalogue, windows, rule)
    rank.samples, rank.gauges = {}, {}
    scanned.catalogue.phases.clear()
    return rank


def _dense(places: dict[int, int], default: int) -> Array:
    """A table by number, whose last entry stands for all larger numbers."""
    largest = max(places, default=0)
    if largest > MAX_NUMBER:
        raise ValueError(f"a note has the number {largest}")
    return look_up(places, np.arange(largest + 2), default).astype(np.int32)


def _rows_in_windows(calls: needs.Extents, rows: Array, cuts: Array) -> Array:
    order = np.argsort(calls.last, kind="stable")
    edges, total = np.append(calls.origin.min(), calls.last[order]), np.cumsum(rows[order])
    before = np.interp(cuts, edges, np.append(0, total))
    return np.diff(np.concatenate([[0], before, total[-1:]])).astype(np.float32)


def _index(scanned: ScannedFile, plan: Plan, last_rows: int) -> RankIndex:
    file, clock, chunks = scanned.file, scanned.clock, scanned.calls
    finder, extents = CutFinder(plan, scanned), needs.CallExtents(scanned)
    census = _Census(scanned, last_rows > 0)
    for calls in scanned.call_slices():
        for stage in (finder, extents, census):
            stage.add(calls)
    cuts, call_extents = finder.ticks(), extents.extents()
    names = (*needs.MEASURED_TABLES, *needs.REFERENCE_TABLES)
    others = {name: found for name in names if (found := needs.other_extents(scanned, name))}
    measured = [others[name][0] for name in needs.MEASURED_TABLES if name in others]
    references = [others[name][0] for name in needs.REFERENCE_TABLES if name in others]

    rule, drivers = _learn_loop(scanned) if "torch" in file.facts else (None, ())
    if last_rows:
        rank = _last_events(scanned, census, extents.last, rule, last_rows)
    else:
        rank = bare_rank(file, clock, scanned.catalogue, NO_EVENTS, NO_LINKS)
    rank.drivers = drivers
    rank.device = str(file.facts.get("gpu", "GPU")) if "device" in others else None
    worker_reads = others["workers"][1] if "workers" in others else 0
    seen = census.seen()

    thread = look_up(file.serves, chunks.thread, -1) if file.serves else chunks.thread
    thread = np.where(thread < 0, chunks.thread, thread)
    hole_thread = int(thread.max()) if lost_its_end(file) else -1
    facts = RankFacts(
        *(clock.start, clock.start_ns, clock.end, clock.last_ticks, clock.rate),
        *(extents.keeps_requests, hole_thread, int(extents.last[thread == thread.max()].max())),
    )
    layout = {name: file.facts[name] for name in ("tables", "has_runqueue")}
    layout["deep_counters"] = len(deep_counters(file.facts))
    return RankIndex(
        Reading.counted(file, clock, rank, scanned.catalogue, seen, worker_reads),
        facts,
        layout,
        Torch(rule, file.serves, "device" in others) if has_phases(file) else None,
        scanned.notes.operations,
        scanned.notes.sites,
        scanned.own.object_notes,
        _dense(scanned.own.site_places, UNKNOWN_SITE),
        _dense(scanned.own.object_places, 0),
        cuts,
        int(extents.last.max()),
        needs.byte_ranges(cuts, [call_extents, *measured], references),
        _rows_in_windows(call_extents, chunks.rows, cuts),
        bool(census.totals[scanned.notes.sites_with(("send", "recv", "exchange"))].any()),
    )


def index_ranks(plan: Plan, last_rows: int, parts: list[FilePart]) -> list[RankIndex | Reading]:
    """Only a reading, for a rank without calls.

    With `last_rows`, a rank keeps about that many events, and others that tell whether it hung.
    """
    found: list[RankIndex | Reading] = []
    for part in parts:
        with reading(part.path):
            scanned = ScannedFile(part)
            if len(scanned.calls):
                found.append(_index(scanned, plan, last_rows))
            else:
                found.append(Reading.of(scanned.file, scanned.clock, None))
    return found
