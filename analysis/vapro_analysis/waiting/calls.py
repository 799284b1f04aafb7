"""Splits each call into waiting for a partner and the transfer itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, group_argmax, group_sum, label
from ..model.job import Kind, Pattern, Table
from ..model.timeline import Timeline, gap_before, interleave
from .clocks import Alignment
from .matching import Collectives, Messages

# MPI libraries send less than this without waiting for the receiver.
EAGER_BYTES = 65536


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
class Waiting:
    # For each event:
    ready: Array  # when the transfer could begin
    explained: Array  # whether all that it waited for is known
    size: Array  # bytes moved
    peer: Array  # the thread at the other end of its last message, or -1
    posted: Array  # the latest earlier event that began what it completes, or -1
    remote: Array  # whether that thread is on another host

    dependencies: Dependencies
    meetings: Meetings
    arrivals: Meetings
    last_arrival: Array  # at each collective
    message_ends: tuple[Array, Array]  # each completed link of a message, and its other end
    comparable: bool  # whether the clocks agree well enough to compare ranks' transfers


def _last_entry(timeline: Timeline, waiter: Array, post: Array, done: Array) -> Array:
    """The partner's call that got a transfer going.

    Large messages move only while both sides are inside MPI. If the partner posted and then went
    off to compute, the waiter waited for its return.
    """
    events, thread = timeline.events, timeline.thread
    starts = timeline.on_axis(thread, events.start)
    entry = np.searchsorted(starts, timeline.on_axis(thread[post], events.end[waiter]), "right") - 1
    entry = np.clip(
        entry, post, np.where(thread[done] == thread[post], np.maximum(done, post), post)
    )
    outside = interleave(True, np.isin(events.kind, (Kind.WORK, Kind.FILE, Kind.INPUT)))
    busy = np.cumsum(timeline.piece_length * outside)
    since = np.maximum(events.start[waiter], events.start[post])
    ends = timeline.end_on_axis
    elsewhere = busy[gap_before(entry)] - np.interp(
        timeline.on_axis(thread[post], since), ends, busy
    )
    span = events.start[entry] - since
    return np.where((span > 0) & (elsewhere > span / 2), entry, post)


def _message_ends(timeline: Timeline, messages: Messages, error: float) -> tuple[Array, Array]:
    """Each completed end of a message, and its other end."""
    events, links = timeline.events, timeline.links
    received = links.done[messages.recv]
    # A receive that ended well before its send began was matched wrongly, as after a cancellation.
    lead = events.start[links.post[messages.send]] - events.end[received]
    spacing = timeline.length * timeline.threads / len(events)
    sound = (received < 0) | (lead <= 10 * error + max(1e-3, spacing / 4))
    send, recv = messages.send[sound], messages.recv[sound]
    taken = links.pattern[recv] == Pattern.RECV
    own, other = np.append(recv, send[taken]), np.append(send, recv[taken])
    completed = links.done[own] >= 0
    return own[completed], other[completed]


def _message_dependencies(timeline: Timeline, own: Array, other: Array) -> Dependencies:
    events, links = timeline.events, timeline.links
    waiter, post = links.done[own], links.post[other]
    if not len(waiter):
        return Dependencies(waiter, post)
    partner = _last_entry(timeline, waiter, post, links.done[other])
    arrival = events.start[partner]
    held = (arrival > events.start[waiter]) | (links.size[own] >= EAGER_BYTES)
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


def split_waiting(
    timeline: Timeline,
    messages: Messages,
    collectives: Collectives,
    alignment: Alignment,
) -> Waiting:
    error = alignment.error
    events, links, thread = timeline.events, timeline.links, timeline.thread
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
    peer[newest >= 0] = thread[posted[newest[newest >= 0]]]
    host = label(np.array([str(rank.host) for rank in timeline.job.ranks], object))
    remote = np.zeros(len(events), bool)
    thread_host = host[timeline.thread_rank]
    remote[waiter[thread_host[thread[waiter]] != thread_host[thread[posted]]]] = True

    own_post, apart = np.full(len(events), -1), completed & (links.post < links.done)
    np.maximum.at(own_post, links.done[apart], links.post[apart])
    own_post[links.done[links.post == links.done]] = -1

    arrivals = Meetings(links.post[collectives.link], collectives.instance)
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
        (own, other),
        not alignment.rough,
    )
