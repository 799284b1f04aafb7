"""Pairs sends with receives, and gathers the members of each collective."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, group_order, label, latest, occurrence, run_starts
from ..model.job import Kind, Pattern
from ..model.timeline import Timeline


@dataclass
class Messages:
    """Rows of Timeline.links, in pairs."""

    send: Array
    recv: Array


@dataclass
class Collectives:
    """The members of collectives whose every member was recorded."""

    link: Array
    instance: Array
    count: int


def _in_posting_order(timeline: Timeline, mask: Array) -> Array:
    rows = np.flatnonzero(mask)
    if timeline.threads == len(timeline.job.ranks):
        return rows[np.argsort(timeline.links.post[rows], kind="stable")]
    return rows[np.argsort(timeline.events.start[timeline.links.post[rows]], kind="stable")]


def match_collectives(timeline: Timeline) -> Collectives:
    links = timeline.links
    rows = _in_posting_order(timeline, links.pattern >= Pattern.ALL)
    call = label(links.group[rows], links.tag[rows])
    instance = label(call, occurrence(label(call, links.me[rows])))
    whole = np.bincount(instance)[instance] == links.members[rows]
    instance = label(instance[whole])
    return Collectives(rows[whole], instance, int(instance.max(initial=-1)) + 1)


def _across_holes(
    timeline: Timeline, sends: Array, channels: tuple[Array, Array], recvs: Array, turn: Array
) -> Array:
    """Recount each recorded stretch: take the latest sends that still precede every receive."""
    events, links = timeline.events, timeline.links
    send_channel, recv_channel = channels
    posted = send_channel + 1j * events.start[links.post[sends]]
    done = links.done[recvs]
    received = recv_channel + 1j * np.where(done < 0, np.inf, events.end[done]).clip(max=1e18)
    newest = np.searchsorted(posted, received, side="right") - 1
    hole = events.kind == Kind.HOLE
    stretch = label(recv_channel, np.cumsum(hole)[links.post[recvs]])
    shift = np.full(stretch.max() + 1, len(sends))
    np.minimum.at(shift, stretch, newest - turn)
    position = turn + shift[stretch]
    # A send from before the sender's own hole is not the one that was received.
    send = links.post[sends[position.clip(0, len(sends) - 1)]]
    next_hole = np.append(np.flatnonzero(hole), len(hole) - 1)[np.cumsum(hole)[send]]
    cut = hole[next_hole] & (timeline.thread[next_hole] == timeline.thread[send])
    return np.where(cut & (events.start[next_hole] < received.imag), -1, position)


def match_messages(timeline: Timeline, *, by_time: bool = False) -> Messages:
    """Messages on one channel arrive in the order they were sent.

    Holes break the count. With aligned clocks, `by_time` finds it again.
    """
    links = timeline.links
    rows = _in_posting_order(timeline, (links.pattern <= Pattern.PROBE) & (links.peer >= 0))
    sending = links.pattern[rows] == Pattern.SEND
    if sending.all() or not sending.any():
        return Messages(rows[:0], rows[:0])
    me, peer = links.me[rows], links.peer[rows]
    source, target = np.where(sending, me, peer), np.where(sending, peer, me)
    channel = label(links.group[rows], source, target, links.tag[rows])
    order = group_order(channel)
    rows, channel, sending = rows[order], channel[order], sending[order]
    sends, recvs = rows[sending], rows[~sending]
    send_channel, recv_channel = channel[sending], channel[~sending]

    takes = links.pattern[recvs] == Pattern.RECV
    taken = np.cumsum(takes) - takes
    turn = taken - taken[latest(run_starts(recv_channel))]
    if by_time:
        position = _across_holes(timeline, sends, (send_channel, recv_channel), recvs, turn)
    else:
        position = np.searchsorted(send_channel, recv_channel) + turn
    found = (position >= 0) & (position < len(sends))
    found[found] = send_channel[position[found]] == recv_channel[found]
    return Messages(sends[position[found]], recvs[found])
