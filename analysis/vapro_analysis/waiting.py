"""Splits each call into waiting for a partner and the transfer itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import thresholds
from .absence import BLOCKED, PAUSED, REASONS, Absence
from .clocks import Alignment
from .matching import Collectives, Messages
from .model.columns import Array, group_argmax, group_sum, label, ratio
from .model.job import Kind, Pattern, Table
from .timeline import Timeline, interleave


@dataclass
class Dependencies(Table):
    """The `waiter` could not end before its `partner` event began."""

    waiter: Array
    partner: Array


@dataclass
class Meetings(Table):
    """The `waiter` could not end before every event that arrives at its `instance` began."""

    waiter: Array
    instance: Array


@dataclass
class Stalls(Table):
    """Time off the core that held up the `waiter`'s transfer, most of it `lane`'s."""

    waiter: Array
    lane: Array
    absent: Array  # by reason


@dataclass
class Waiting:
    # For each event:
    ready: Array  # when the transfer could begin
    explained: Array  # whether all that it waited for is known
    size: Array  # bytes moved
    peer: Array  # the lane at the other end of its last message, or -1
    posted: Array  # the latest earlier event that began what it completes, or -1
    remote: Array  # whether that lane is on another host

    dependencies: Dependencies
    meetings: Meetings
    arrivals: Meetings
    last_arrival: Array  # at each collective
    stalls: Stalls
    comparable: bool  # whether the clocks agree well enough to compare ranks' transfers


def _last_entry(timeline: Timeline, waiter: Array, post: Array, done: Array) -> Array:
    """The partner's call that got a transfer going.

    Large messages move only while both sides are inside MPI. If the partner posted and then went
    off to compute, the waiter waited for its return.
    """
    events, lane = timeline.events, timeline.lane
    starts = timeline.on_axis(lane, events.start)
    entry = np.searchsorted(starts, timeline.on_axis(lane[post], events.end[waiter]), "right") - 1
    entry = np.clip(entry, post, np.where(lane[done] == lane[post], np.maximum(done, post), post))
    outside = interleave(True, np.isin(events.kind, (Kind.WORK, Kind.FILE, Kind.INPUT)))
    busy = np.cumsum(timeline.piece_length * outside)
    since = np.maximum(events.start[waiter], events.start[post])
    ends = timeline.on_axis(timeline.piece_lane, timeline.piece_end)
    elsewhere = busy[2 * entry] - np.interp(timeline.on_axis(lane[post], since), ends, busy)
    span = events.start[entry] - since
    return np.where((span > 0) & (elsewhere > span / 2), entry, post)


def _message_ends(timeline: Timeline, messages: Messages, error: float) -> tuple[Array, Array]:
    """Each completed end of a message, and its other end."""
    events, links = timeline.events, timeline.links
    received = links.done[messages.recv]
    # A receive that ended well before its send began was matched wrongly, as after a cancellation.
    lead = events.start[links.post[messages.send]] - events.end[received]
    spacing = timeline.wall * timeline.lanes / len(events)
    sound = (received < 0) | (lead <= 10 * error + max(1e-3, spacing / 4))
    send, recv = messages.send[sound], messages.recv[sound]
    taken = links.pattern[recv] == Pattern.RECV
    own, other = np.append(recv, send[taken]), np.append(send, recv[taken])
    completed = links.done[own] >= 0
    return own[completed], other[completed]


def _message_dependencies(timeline: Timeline, own: Array, other: Array) -> Dependencies:
    events, links = timeline.events, timeline.links
    waiter, post = links.done[own], links.post[other]
    partner = _last_entry(timeline, waiter, post, links.done[other])
    arrival = events.start[partner]
    held = (arrival > events.start[waiter]) | (links.size[own] >= thresholds.EAGER_BYTES)
    binding = (links.pattern[own] != Pattern.SEND) | (held & (arrival <= events.end[waiter]))
    return Dependencies(waiter[binding], partner[binding])


def _collective_dependencies(
    timeline: Timeline, collectives: Collectives, error: float
) -> tuple[Dependencies, Meetings, Array]:
    """Also returns the last arrival at each collective."""
    events, links = timeline.events, timeline.links
    link, instance = collectives.link, collectives.instance
    post, done, pattern = links.post[link], links.done[link], links.pattern[link]
    is_root = links.me[link] == links.peer[link]
    last = events.start[post[group_argmax(instance, events.start[post], collectives.count)]]
    root = np.full(collectives.count, -1)
    root[instance[is_root]] = post[is_root]

    completed = done >= 0
    deadline = events.end[done] + error
    meets = (pattern == Pattern.ALL) | (pattern == Pattern.TO_ROOT) & is_root
    meets = completed & (meets | (pattern == Pattern.SOME) & (last[instance] <= deadline))
    fed = completed & (pattern == Pattern.FROM_ROOT) & ~is_root & (root[instance] >= 0)
    fed &= events.start[root[instance]] <= deadline
    # In a tree or among neighbours, a member may have waited for whoever came during its call.
    rest = np.flatnonzero(completed & ~meets)
    arrivals = instance + 1j * events.start[post]
    order = np.argsort(arrivals) if len(rest) else rest
    found = np.searchsorted(arrivals[order], instance[rest] + 1j * deadline[rest], "right") - 1
    latest = post[order[found]]
    during = events.start[latest] > events.start[done[rest]]
    dependencies = Dependencies(
        np.append(done[fed], done[rest][during]), np.append(root[instance][fed], latest[during])
    )
    return dependencies, Meetings(done[meets], instance[meets]), last


def _stalls(
    timeline: Timeline,
    absence: Absence,
    ready: Array,
    ends: tuple[Array, Array],
    collectives: Collectives,
) -> Stalls:
    """For each call, its own absence and the longest among the lanes that its transfer needed."""
    events, links, lane = timeline.events, timeline.links, timeline.lane
    calls = np.flatnonzero(np.isin(events.kind, (Kind.LOCAL, Kind.BLOCKING)))
    if not absence.tracks:
        return Stalls(calls[:0], calls[:0], np.zeros((0, REASONS)))
    asleep = absence.between(lane[calls], events.start[calls], events.end[calls])[:, BLOCKED]
    # Where a library sleeps while it waits, sleep is the transfer and not a cause of it.
    spins = asleep.sum() < 0.5 * (events.end[calls] - events.start[calls]).sum()

    def during(waiter: Array, needed: Array, until: Array) -> Stalls:
        absent = absence.between(needed, ready[waiter], np.minimum(until, events.end[waiter]))
        absent[:, BLOCKED] *= spins
        # Transfers go on without the interpreter, and on a GPU without the host.
        absent[:, PAUSED] *= needed == lane[waiter]
        absent[timeline.on_device[needed]] = 0
        return Stalls(waiter, needed, absent).take(np.flatnonzero(absent.any(axis=1)))

    def longest(stalls: Stalls) -> Stalls:
        rows = group_argmax(stalls.waiter, stalls.absent.sum(axis=1), len(events))
        return stalls.take(rows[rows >= 0])

    own = during(calls, lane[calls], events.end[calls])
    own_total = group_sum(own.waiter, own.absent.sum(axis=1), len(events))
    near, far = ends
    released = np.where(links.done[far] < 0, np.inf, events.end[links.done[far]])
    completed = links.done[collectives.link] >= 0
    member, instance = links.done[collectives.link][completed], collectives.instance[completed]
    worst = group_argmax(instance, own_total[member], collectives.count)[instance]
    # The member that was absent longest is itself held up by the next longest.
    is_worst = worst == np.arange(len(member))
    second = group_argmax(instance, np.where(is_worst, -1, own_total[member]), collectives.count)
    other = member[np.where(is_worst, second[instance], worst)]
    partners = Stalls.join(
        [
            during(links.done[near], lane[links.post[far]], released),
            during(member, lane[other], events.end[other]),
        ]
    )
    partners = longest(partners.take(np.flatnonzero(partners.lane != lane[partners.waiter])))
    # Two ranks that share their cores take turns, so that each waits out both absences.
    both = Stalls.join([own, partners])
    stalls = longest(both)
    stalls.absent[:] = 0
    np.add.at(stalls.absent, np.searchsorted(stalls.waiter, both.waiter), both.absent)
    # On cores of their own they can be absent together, which costs the call only once.
    length, total = (events.end - ready)[stalls.waiter], stalls.absent.sum(axis=1)
    stalls.absent *= np.minimum(ratio(length, total), 1)[:, None]
    return stalls


def split_waiting(
    timeline: Timeline,
    messages: Messages,
    collectives: Collectives,
    absence: Absence,
    alignment: Alignment,
) -> Waiting:
    error = alignment.error
    events, links, lane = timeline.events, timeline.links, timeline.lane
    own, other = _message_ends(timeline, messages, error)
    dependencies, meetings, last = _collective_dependencies(timeline, collectives, error)
    dependencies = Dependencies.join([dependencies, _message_dependencies(timeline, own, other)])

    ready = events.start.copy()
    np.maximum.at(ready, dependencies.waiter, events.start[dependencies.partner])
    np.maximum.at(ready, meetings.waiter, last[meetings.instance])
    np.minimum(ready, events.end, out=ready)

    matched = np.zeros(len(links), bool)
    matched[own] = matched[collectives.link] = True
    completed = links.done >= 0
    explained = events.kind != Kind.BLOCKING
    explained[links.done[completed & matched]] = True
    explained[links.done[completed & ~matched]] = False
    explained &= events.kind != Kind.POLL

    # A receive names only the size of its buffer.
    sent = links.size.copy()
    sent[own] = np.where(links.pattern[own] == Pattern.RECV, links.size[other], sent[own])
    size = group_sum(links.done[matched & completed], sent[matched & completed], len(events))
    size = np.where(size > 0, size, events.work)

    peer = np.full(len(events), -1, np.int32)
    waiter, posted = links.done[own], links.post[other]
    newest = group_argmax(waiter, events.start[posted], len(events))
    peer[newest >= 0] = lane[posted[newest[newest >= 0]]]
    host = label(np.array([str(rank.host) for rank in timeline.job.ranks], object))
    remote = np.zeros(len(events), bool)
    lane_host = host[timeline.lane_rank]
    remote[waiter[lane_host[lane[waiter]] != lane_host[lane[posted]]]] = True

    own_post, apart = np.full(len(events), -1), completed & (links.post < links.done)
    np.maximum.at(own_post, links.done[apart], links.post[apart])
    own_post[links.done[links.post == links.done]] = -1

    arrivals = Meetings(links.post[collectives.link], collectives.instance)
    stalls = _stalls(timeline, absence, ready, (own, other), collectives)
    return Waiting(
        ready,
        explained,
        size,
        peer,
        own_post,
        remote,
        dependencies,
        meetings,
        arrivals,
        last,
        stalls,
        not alignment.rough,
    )
