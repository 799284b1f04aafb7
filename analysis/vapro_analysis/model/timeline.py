"""One window's events for all ranks, in one set of columns.

A thread's time is cut into pieces. Each event has two: the gap before it, which is a fragment of
computation, and the event itself. Threads are numbered through the whole job.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from .columns import Array, group_sum, label, latest, mix, one_of_each, run_starts
from .job import CATEGORY_OF_KIND, COMMUNICATION, COMPUTE, IO, Events, Job, Kind, Links, Rank, Site
from .window import Readings, Window

# A gap this short after a poll, or any gap after this many polls, is part of a spinning wait.
SPIN_GAP_S = 5e-6
SPIN_POLLS = 32
# So is a gap of this share of the poll: one that moves a message is long, and a sample follows it.
SPIN_GAP_SHARE = 0.1
# A thread with less than this share of its rank's busiest thread's calls only helps.
ACTIVE_THREAD_SHARE = 0.05

Index = TypeVar("Index", int, Array)


def gap_before(event: Index) -> Index:
    return 2 * event


def piece_of(event: Index) -> Index:
    piece: Index = 2 * event + 1
    return piece


def event_of(piece: Index) -> Index:
    """The event that the piece is, or leads up to."""
    return piece >> 1


def is_event(piece: Index) -> Index:
    return piece & 1


def of_gaps(pieces: Array) -> Array:
    """A view of the gaps' part of a column over pieces."""
    return pieces[0::2]


def of_events(pieces: Array) -> Array:
    """A view of the events' part of a column over pieces."""
    return pieces[1::2]


def interleave(gaps: Array | float, events: Array) -> Array:
    """A column over pieces."""
    pieces = np.empty(2 * len(events), events.dtype)
    of_gaps(pieces)[:] = gaps
    of_events(pieces)[:] = events
    return pieces


def absorb_spins(window: Window) -> Window:
    """Make a loop of failed polls and the call that ends it one wait."""
    events, links = window.events, window.links
    polls = events.kind == Kind.POLL
    if not polls.any():
        return window
    length = events.end - events.start
    pause = np.maximum(SPIN_GAP_S, SPIN_GAP_SHARE * length[:-1])
    tight = events.start[1:] - events.end[:-1] <= pause
    waits = polls | (events.kind == Kind.BLOCKING)
    # After many polls, a pause before the next one is a preemption. Before another call it is work.
    again = polls[1:] | (length <= SPIN_GAP_S)[1:]
    spun = (events.count[:-1] >= SPIN_POLLS) & again
    absorbed = np.append(polls[:-1] & waits[1:] & (tight | spun), False)
    absorbed[:-1] &= events.thread[1:] == events.thread[:-1]
    absorbed[window.rank_bounds[1:] - 1] = False
    kept = np.flatnonzero(~absorbed)
    merged = events.take(kept)
    merged.start = events.start[np.append(0, kept[:-1] + 1)]
    moved = np.append(np.cumsum(~absorbed) - ~absorbed, -1)
    links = replace(links, post=moved[links.post], done=moved[links.done])
    return replace(
        window, events=merged, links=links, rank_bounds=np.searchsorted(kept, window.rank_bounds)
    )


def site_name(sites: list[Site], site_number: int, site_before: int) -> str:
    """Names an event, or with a site before it, the gap between the two."""
    site = sites[site_number]

    def name(each: Site) -> str:
        # A compiled function's name places it, but a phase of a script needs its line.
        return each.with_line if site.scripted else each.name

    if site_before < 0:
        plain = site.operation == site.name or site.is_mark or site.name.startswith("input: ")
        return name(site) if plain else f"{site.operation} in {name(site)}"
    before = sites[site_before]
    if before.name != site.name or not site.function:
        # An address says nothing without the call that it makes.
        ends = (f"{s.operation} in {s.name}" if s.is_bare else name(s) for s in (before, site))
        return " > ".join(dict.fromkeys(ends))
    if before.location != site.location:
        return f"{site.name} ({before.location} > {site.location})"
    return site.with_line


@dataclass
class States:
    """The vertices and edges of the state transition graph that a window has."""

    index: Array  # for each piece, its row in the columns below
    site: Array
    site_before: Array  # -1 for an event, which is a vertex

    @cached_property
    def key(self) -> Array:
        """Equal for the same state in any window of the job."""
        return mix(self.site + 1, self.site_before + 2)


@dataclass
class Timeline:
    job: Job
    events: Events
    links: Links
    readings: list[Readings]  # for each rank
    thread: Array  # of each event
    thread_rank: Array  # index into job.ranks
    thread_bounds: Array  # thread k holds the events from thread_bounds[k] to thread_bounds[k + 1]
    follows_hole: bool = False  # as in Window

    @classmethod
    def of(cls, job: Job, window: Window | None = None) -> Timeline:
        """Without a window, of all the events that the job's ranks hold."""
        window = absorb_spins(window or Window.of_ranks(job.ranks))
        events, rank_bounds = window.events, window.rank_bounds
        is_first = run_starts(events.thread)
        is_first[rank_bounds[rank_bounds < len(events)]] = True
        bounds = np.append(np.flatnonzero(is_first), len(events))
        thread = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        thread_rank = np.searchsorted(rank_bounds, bounds[:-1], "right") - 1
        timeline = cls(job, events, window.links, window.readings, thread, thread_rank, bounds)
        timeline.follows_hole = window.follows_hole
        return timeline

    @property
    def threads(self) -> int:
        return len(self.thread_rank)

    @property
    def first_events(self) -> Array:
        """Of each thread."""
        return self.thread_bounds[:-1]

    @property
    def last_events(self) -> Array:
        return self.thread_bounds[1:] - 1

    @cached_property
    def kinds(self) -> set[Kind]:
        """Those that occur. Much work can be skipped for the rest."""
        return set(map(Kind, np.flatnonzero(np.bincount(self.events.kind)).tolist()))

    @property
    def is_recounted(self) -> bool:
        """Whether holes break the count by which sends and receives are paired."""
        return self.follows_hole or Kind.HOLE in self.kinds

    def rank_of(self, thread: int) -> Rank:
        return self.job.ranks[int(self.thread_rank[thread])]

    def pieces_of(self, thread: int) -> slice:
        first, stop = self.thread_bounds[thread : thread + 2]
        return slice(gap_before(first), gap_before(stop))

    def for_pieces(self, of_threads: Array) -> Array:
        """Turns a column over threads into one over pieces."""
        return np.repeat(of_threads, gap_before(np.diff(self.thread_bounds)))

    def sum_by_thread(self, of_pieces: Array) -> Array:
        return np.asarray(np.add.reduceat(of_pieces, gap_before(self.first_events), dtype=float))

    def name_of(self, piece: int) -> str:
        state, sites = self.states.index[piece], self.job.sites
        site, before = self.states.site[state], self.states.site_before[state]
        # The interpreter's file calls are all alike, so the phase around them says more.
        if before >= 0 and not (sites[site].scripted and sites[before].scripted):
            earlier = slice(self.thread_bounds[self.piece_thread[piece]], event_of(piece))
            marks = self.events.site[earlier][self.events.kind[earlier] == Kind.MARK]
            if len(marks) and sites[marks[-1]].operation == "phase_begin":
                site, before = marks[-1], -1
        return site_name(sites, site, before)

    @cached_property
    def piece_thread(self) -> Array:
        return self.for_pieces(np.arange(self.threads))

    @cached_property
    def piece_rank(self) -> Array:
        return self.for_pieces(self.thread_rank)

    @cached_property
    def category(self) -> Array:
        return interleave(COMPUTE, CATEGORY_OF_KIND[self.events.kind])

    @cached_property
    def states(self) -> States:
        site = self.events.site.astype(np.int64)
        before = np.roll(site, 1)
        before[self.first_events] = site[self.first_events]
        edge = label(before * len(self.job.sites) + site)
        example = one_of_each(edge)
        vertices = np.unique(site[example])
        vertex = len(example) + np.searchsorted(vertices, site[example])
        return States(
            interleave(edge, vertex[edge]),
            np.append(site[example], vertices),
            np.append(before[example], np.full(len(vertices), -1)),
        )

    @cached_property
    def active(self) -> Array:
        """The threads that drive their rank. The time between a helper's calls is mostly idle."""
        if run_starts(self.thread_rank).all() and not any(r.drivers for r in self.job.ranks):
            return np.ones(self.threads, bool)
        says_little = (CATEGORY_OF_KIND[self.events.kind] == IO) | (self.events.kind == Kind.START)
        calls = group_sum(self.thread, np.where(says_little, 1e-9, 1.0), self.threads)
        for thread, number in enumerate(self.events.thread[self.first_events].tolist()):
            drivers = self.rank_of(thread).drivers
            calls[thread] *= not drivers or number in drivers
        busiest = np.zeros(len(self.job.ranks))
        np.maximum.at(busiest, self.thread_rank, calls)
        return np.asarray(calls >= ACTIVE_THREAD_SHARE * busiest[self.thread_rank])

    @cached_property
    def in_scope(self) -> Array:
        """The pieces between initialisation and finalisation."""
        kind = self.events.kind
        first, stop = gap_before(self.first_events), gap_before(self.thread_bounds[1:])
        low, high = first.copy(), stop.copy()
        starts, finishes = np.flatnonzero(kind == Kind.START), np.flatnonzero(kind == Kind.FINISH)
        np.maximum.at(low, self.thread[starts], gap_before(starts + 1))
        np.minimum.at(high, self.thread[finishes], piece_of(finishes))
        high = np.maximum(high, low)
        lengths = np.column_stack([low - first, high - low, stop - high]).ravel()
        inside = np.repeat(np.tile([False, True, False], self.threads), lengths)
        if not self.active.all():
            of_gaps(inside)[:] &= self.active[self.thread]
        return inside

    @cached_property
    def background_saves(self) -> Array:
        """The events in which a thread that does not drive its rank saves a checkpoint."""
        is_checkpoint = np.array([site.phase == "checkpoint" for site in self.job.sites])
        if self.active.all() or not is_checkpoint.any():
            return np.zeros(0, np.int64)
        saves = is_checkpoint[self.events.site] & ~self.active[self.thread]
        is_saver = np.bincount(self.thread[saves], minlength=self.threads) > 0
        talks = CATEGORY_OF_KIND[self.events.kind] == COMMUNICATION  # with the other savers
        return np.flatnonzero(saves | (talks & is_saver[self.thread]))

    @cached_property
    def on_device(self) -> Array:
        """The threads whose times are a GPU's."""
        return np.array([rank.device is not None for rank in self.job.ranks])[self.thread_rank]

    # What follows depends on aligned clocks, and is first read after the alignment.

    @cached_property
    def span(self) -> tuple[float, float]:
        first, last = self.events.start[self.first_events], self.events.end[self.last_events]
        return float(first.min()), float(last.max())

    @property
    def length(self) -> float:
        return self.span[1] - self.span[0]

    def on_axis(self, thread: Array, time: Array) -> Array:
        """Lay the threads end to end, so that one search or interpolation serves them all."""
        start, end = self.span
        return np.asarray(np.clip(time, start, end) - start + thread * (self.length * 1.01 + 1e-9))

    @cached_property
    def piece_start(self) -> Array:
        before = np.roll(self.events.end, 1)
        before[self.first_events] = self.events.start[self.first_events]
        return interleave(np.minimum(before, self.events.start), self.events.start)

    @cached_property
    def piece_end(self) -> Array:
        return interleave(self.events.start, self.events.end)

    @cached_property
    def piece_length(self) -> Array:
        return np.asarray(self.piece_end - self.piece_start)

    @cached_property
    def end_on_axis(self) -> Array:
        """Of each piece."""
        return self.on_axis(self.piece_thread, self.piece_end)

    def pieces_meeting(self, thread: Array, start: Array, end: Array) -> tuple[Array, Array]:
        """Each thread's first piece that meets its stretch of time, and the one past the last."""
        last = piece_of(self.last_events)[thread]
        first = np.searchsorted(self.end_on_axis, self.on_axis(thread, start), "right")
        stop = np.minimum(np.searchsorted(self.end_on_axis, self.on_axis(thread, end)), last) + 1
        return np.minimum(first, stop), stop

    @cached_property
    def weight(self) -> Array:
        """How much time each event stands for: more than its own where a hole follows."""
        if Kind.HOLE not in self.kinds:
            return np.ones(len(self.events), np.float32)
        holes = self.events.kind == Kind.HOLE
        length = of_gaps(self.piece_length) + of_events(self.piece_length)
        stretch = np.cumsum(np.roll(holes, 1) | run_starts(self.thread)) - 1
        hole, seen = group_sum(stretch, length * holes), group_sum(stretch, length * ~holes)
        # Only the end of a long stretch speaks for the hole after it.
        sample = np.minimum(seen, np.maximum(hole, 1.0))[stretch]
        hole_start = group_sum(stretch, self.events.start * holes)[stretch]
        near = self.events.end >= hole_start - sample
        return np.asarray(1 + near * hole[stretch] / np.maximum(sample, 1e-9), np.float32)

    def declared(self, column: Array) -> Array:
        """What the source says of each computation: in its own row, or in the mark before it."""
        kind = self.events.kind
        own = column * (kind == Kind.WORK)
        if Kind.MARK not in self.kinds:
            return interleave(0, own)
        mark = np.roll(latest(kind == Kind.MARK), 1)
        in_section = mark >= self.thread_bounds[self.thread]
        in_section[0] = False
        return interleave(column[mark] * in_section, own)
