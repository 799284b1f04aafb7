"""Charges a slow transfer to the thread that was off its core while the transfer needed it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.channels import OFF_CPU, Channel
from ..model.columns import Array, group_argmax, ratio
from ..model.job import Kind, Table
from ..model.timeline import Timeline, of_events
from .calls import Waiting
from .matching import Collectives
from .off_cpu import Tracks


@dataclass
class Stalls(Table):
    """Time off the core that held up the `waiter`'s transfer, most of it `thread`'s."""

    waiter: Array
    thread: Array
    lost: Array  # a column for each of OFF_CPU


def _longest(stalls: Stalls, events: int) -> Stalls:
    rows = group_argmax(stalls.waiter, stalls.lost.sum(axis=1), events)
    return stalls.take(rows[rows >= 0])


def _needed_partners(
    timeline: Timeline, waiting: Waiting, collectives: Collectives, own_loss: Array
) -> tuple[Array, Array, Array]:
    """Calls, a partner's thread that may have held each up, and until when it could."""
    events, links, thread = timeline.events, timeline.links, timeline.thread
    near, far = waiting.message_ends
    released = np.where(links.done[far] < 0, np.inf, events.end[links.done[far]])

    member, instance = links.done[collectives.link], collectives.instance
    disturbed = np.zeros(collectives.count, bool)
    disturbed[instance[(member >= 0) & (own_loss[member] > 0)]] = True
    rows = np.flatnonzero((member >= 0) & disturbed[instance])
    member, instance = member[rows], instance[rows]
    worst = group_argmax(instance, own_loss[member], collectives.count)[instance]
    # The member that was absent longest is itself held up by the next longest.
    is_worst = worst == np.arange(len(member))
    second = group_argmax(instance, np.where(is_worst, -1, own_loss[member]), collectives.count)
    other = member[np.where(is_worst, second[instance], worst)]
    return (
        np.append(links.done[near], member),
        np.append(thread[links.post[far]], thread[other]),
        np.append(released, events.end[other]),
    )


def find_stalls(
    timeline: Timeline,
    waiting: Waiting,
    collectives: Collectives,
    tracks: Tracks,
    lost_in_pieces: dict[Channel, Array],
) -> Stalls:
    """For each call, its own absence and the longest among the threads that its transfer needed."""
    events, thread, ready = timeline.events, timeline.thread, waiting.ready
    is_call = (events.kind == Kind.LOCAL) | (events.kind == Kind.BLOCKING)
    channels = list(lost_in_pieces)
    if sleep := tracks.get(Channel.BLOCKED):
        asleep = of_events(sleep.in_pieces(timeline, timeline.piece_start, timeline.piece_end))
        # Where a library sleeps while it waits, sleep is the transfer and not a cause of it.
        if asleep @ is_call >= 0.5 * ((events.end - events.start) @ is_call):
            channels.remove(Channel.BLOCKED)

    def during(waiter: Array, needed: Array, until: Array) -> Stalls:
        start, end = ready[waiter], np.minimum(until, events.end[waiter])
        lost = np.zeros((len(waiter), len(OFF_CPU)))
        for channel in channels:
            lost[:, OFF_CPU.index(channel)] = tracks[channel].between(timeline, needed, start, end)
        # Transfers go on without the interpreter, and on a GPU without the host.
        lost[:, OFF_CPU.index(Channel.GC)] *= needed == thread[waiter]
        lost[timeline.on_device[needed]] = 0
        return Stalls(waiter, needed, lost).take(np.flatnonzero(lost.any(axis=1)))

    own_loss = np.zeros(len(events))
    for channel in channels:
        own_loss += of_events(lost_in_pieces[channel])
    calls = np.flatnonzero(is_call & (own_loss > 0))
    own = during(calls, thread[calls], events.end[calls])
    waiter, needed, until = _needed_partners(timeline, waiting, collectives, own_loss)
    apart = needed != thread[waiter]
    partners = _longest(during(waiter[apart], needed[apart], until[apart]), len(events))

    # Two ranks that share their cores take turns, so that each waits out both absences.
    both = Stalls.join([own, partners])
    stalls = _longest(both, len(events))
    stalls.lost[:] = 0
    np.add.at(stalls.lost, np.searchsorted(stalls.waiter, both.waiter), both.lost)
    # On cores of their own they can be absent together, which costs the call only once.
    length, total = events.end[stalls.waiter] - ready[stalls.waiter], stalls.lost.sum(axis=1)
    stalls.lost *= np.minimum(ratio(length, total), 1)[:, None]
    return stalls
