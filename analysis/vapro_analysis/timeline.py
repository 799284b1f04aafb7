"""All ranks' events in one set of columns.

A lane is one thread of one rank. Its time is cut into pieces: piece 2i is the fragment of
computation before event i, and piece 2i + 1 is the event.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import thresholds
from .model.columns import Array, group_sum, latest, mix, run_starts
from .model.job import CATEGORY_OF_KIND, COMPUTE, IO, Events, Job, Kind, Links, Rank


def interleave(fragments: Array | float, events: Array) -> Array:
    pieces = np.empty(2 * len(events), events.dtype)
    pieces[0::2] = fragments
    pieces[1::2] = events
    return pieces


def absorb_spins(rank: Rank) -> tuple[Events, Links]:
    """Make a loop of failed polls and the call that ends it one wait."""
    events, links = rank.events, rank.links
    polls = events.kind == Kind.POLL
    if not polls.any():
        return events, links
    length = events.end - events.start
    pause = np.maximum(thresholds.SPIN_GAP_S, thresholds.SPIN_GAP_SHARE * length[:-1])
    tight = events.start[1:] - events.end[:-1] <= pause
    waits = polls | (events.kind == Kind.BLOCKING)
    # After many polls, a pause before the next one is a preemption. Before another call it is work.
    again = polls[1:] | (length <= thresholds.SPIN_GAP_S)[1:]
    spun = (events.count[:-1] >= thresholds.SPIN_POLLS) & again
    absorbed = np.append(polls[:-1] & waits[1:] & (tight | spun), False)
    absorbed[:-1] &= events.thread[1:] == events.thread[:-1]
    kept = np.flatnonzero(~absorbed)
    merged = events.take(kept)
    merged.start = events.start[np.append(0, kept[:-1] + 1)]
    moved = np.append(np.cumsum(~absorbed) - ~absorbed, -1)
    return merged, replace(links, post=moved[links.post], done=moved[links.done])


def weight_at(weights: tuple[Array, Array] | None, end: Array) -> Array:
    """How much the events that end then count, by a rank's `weights`."""
    return weights[1][np.searchsorted(weights[0], end)] if weights else np.ones(len(end))


def _weights(rank: Rank, events: Events) -> Array:
    weight = weight_at(rank.weights, events.end) * (events.kind != Kind.HOLE)
    return np.asarray(weight, np.float32)


@dataclass
class Timeline:
    job: Job
    events: Events
    links: Links
    lane: Array  # of each event
    lane_rank: Array  # index into job.ranks
    lane_bounds: Array  # lane k holds events lane_bounds[k] to lane_bounds[k + 1]
    sampled: Array | None = None  # each event's weight in a sample

    @classmethod
    def of(cls, job: Job) -> Timeline:
        parts = [absorb_spins(rank) for rank in job.ranks]
        sizes = [len(events) for events, _ in parts]
        links = Links.join([links for _, links in parts])
        offset = np.repeat(np.cumsum(sizes) - sizes, [len(links) for _, links in parts])
        links.post = links.post + offset
        links.done = np.where(links.done < 0, -1, links.done + offset)
        events = Events.join([events for events, _ in parts])
        rank = np.repeat(np.arange(len(parts)), sizes)
        first = run_starts(rank) | run_starts(events.thread)
        bounds = np.append(np.flatnonzero(first), len(events))
        lane = np.cumsum(first, dtype=np.int32) - 1
        timeline = cls(job, events, links, lane, rank[first], bounds)
        if job.sample:
            pairs = zip(job.ranks, parts, strict=True)
            timeline.sampled = np.concatenate([_weights(rank, own) for rank, (own, _) in pairs])
        return timeline

    @property
    def lanes(self) -> int:
        return len(self.lane_rank)

    @property
    def is_recounted(self) -> bool:
        """Whether holes break the count by which sends and receives are paired."""
        whole_steps = self.job.sample and self.job.sample.whole_steps
        return not whole_steps and bool(np.any(self.events.kind == Kind.HOLE))

    def rank_of(self, lane: int) -> Rank:
        return self.job.ranks[int(self.lane_rank[lane])]

    def rank_at(self, piece: Array) -> Array:
        """Indices into the job's ranks."""
        return np.asarray(self.lane_rank[self.piece_lane[piece]])

    def pieces_of(self, lane: int) -> slice:
        return slice(2 * self.lane_bounds[lane], 2 * self.lane_bounds[lane + 1])

    # What follows depends on aligned clocks, and is first read after the alignment.

    @cached_property
    def wall(self) -> float:
        return float(self.events.end.max())

    def on_axis(self, lane: Array, time: Array) -> Array:
        """Lay the lanes end to end, so that one search or interpolation serves them all."""
        return np.asarray(np.clip(time, 0, self.wall) + lane * (self.wall * 1.01 + 1e-9))

    @cached_property
    def piece_lane(self) -> Array:
        return np.repeat(self.lane, 2)

    @cached_property
    def piece_start(self) -> Array:
        before = np.roll(self.events.end, 1)
        before[self.lane_bounds[:-1]] = self.events.start[self.lane_bounds[:-1]]
        return interleave(np.minimum(before, self.events.start), self.events.start)

    @cached_property
    def piece_end(self) -> Array:
        return interleave(self.events.start, self.events.end)

    @cached_property
    def piece_length(self) -> Array:
        return np.asarray(self.piece_end - self.piece_start)

    @cached_property
    def category(self) -> Array:
        return interleave(COMPUTE, CATEGORY_OF_KIND[self.events.kind])

    @cached_property
    def state(self) -> Array:
        """A key for each piece's edge or vertex in the state transition graph."""
        site = self.events.site + 1
        before = np.roll(site, 1)
        before[self.lane_bounds[:-1]] = 0
        return interleave(mix(before, site), mix(site))

    @cached_property
    def active(self) -> Array:
        """The lanes that drive their rank. The time between a helper's calls is mostly idle."""
        kind = self.events.kind
        weight = np.where(CATEGORY_OF_KIND[kind] == IO, 1e-9, 1.0)
        calls = group_sum(self.lane, weight, self.lanes)
        for lane, thread in enumerate(self.events.thread[self.lane_bounds[:-1]]):
            drivers = self.rank_of(lane).drivers
            calls[lane] *= not drivers or thread in drivers
        busiest = np.zeros(len(self.job.ranks))
        np.maximum.at(busiest, self.lane_rank, calls)
        return np.asarray(calls >= thresholds.ACTIVE_THREAD_SHARE * busiest[self.lane_rank])

    @cached_property
    def in_scope(self) -> Array:
        """The pieces between initialisation and finalisation."""
        kind = self.events.kind
        over = latest(kind == Kind.FINISH) >= self.lane_bounds[self.lane]
        ended_before = over & (kind != Kind.FINISH)
        last_start = latest(kind == Kind.START)[self.lane_bounds[1:] - 1]
        begun = np.arange(len(kind)) > last_start[self.lane]
        return interleave(self.active[self.lane] & ~ended_before & begun, ~over & begun)

    @cached_property
    def on_device(self) -> Array:
        """The lanes whose times are a GPU's."""
        return np.array([self.rank_of(lane).device is not None for lane in range(self.lanes)])

    @cached_property
    def weight(self) -> Array:
        """How much time each event stands for: more than its own where a hole follows."""
        if self.sampled is not None:
            return self.sampled
        holes = self.events.kind == Kind.HOLE
        if not holes.any():
            return np.ones(len(holes), np.float32)
        length = self.piece_length[0::2] + self.piece_length[1::2]
        stretch = np.cumsum(np.roll(holes, 1) | run_starts(self.lane)) - 1
        hole, seen = group_sum(stretch, length * holes), group_sum(stretch, length * ~holes)
        # Only the end of a long stretch speaks for the hole after it.
        sample = np.minimum(seen, np.maximum(hole, 1.0))[stretch]
        hole_start = group_sum(stretch, self.events.start * holes)[stretch]
        near = self.events.end >= hole_start - sample
        return np.asarray(1 + near * hole[stretch] / np.maximum(sample, 1e-9), np.float32)
