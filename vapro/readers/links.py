"""Turns recorded rows into ends of messages and collectives, tying completions to requests."""

from __future__ import annotations

from typing import Any

import numpy as np

from vapro_analysis.model.columns import Array, group_order, latest, run_starts
from vapro_analysis.model.job import Links, Pattern

from .notes import SIDE, Notes, group_of

NOBODY, ANYBODY, FIRST_PEER = 0, 1, 2

PATTERNS = {
    "send": Pattern.SEND,
    "exchange": Pattern.SEND,
    "recv": Pattern.RECV,
    "probe": Pattern.PROBE,
    "all": Pattern.ALL,
    "some": Pattern.SOME,
    "shared_io": Pattern.SOME,
    "from_root": Pattern.FROM_ROOT,
    "to_root": Pattern.TO_ROOT,
}


def _requests(
    rows: dict[str, Array], creates: Array, posts: Array, completes: Array
) -> tuple[Array, Array]:
    """For each row, the row that created its request and the row that completed it, or -1."""
    creator, completer = np.full((2, len(creates)), -1)
    used = np.flatnonzero(rows["request"] > 0)
    if not len(used):
        return creator, completer
    handle, threads = rows["request"][used], np.count_nonzero(run_starts(rows["thread"][used]))
    ranks = 1
    if "rank" in rows:
        rank = rows["rank"][used]
        ranks = np.count_nonzero(run_starts(rank))
        handle = handle + rank * (handle.max() + 1)
    if threads > ranks:
        # A handle exists from the end of the call that makes it, and may be reused at once.
        time = np.where(creates[used], rows["end"][used], rows["start"][used])
        by_time = np.argsort(time, kind="stable")
        used, handle = used[by_time], handle[by_time]
    by_handle = group_order(handle)
    used = used[by_handle]
    first = latest(run_starts(handle[by_handle]))
    made, posted = latest(creates[used]), latest(posts[used])
    creator[used] = np.where(made >= first, used[made], -1)
    ends = np.flatnonzero(completes[used] & (posted >= np.maximum(first, made)))
    # Requests that are complete at once may all get one handle. As many completions as posts in a
    # row are then taken in turn.
    last, opens = posted[ends], run_starts(posted[ends])
    turn = np.arange(len(ends)) - latest(opens)
    count = np.bincount(last, minlength=len(used))[last]
    fresh = (posts & creates)[used]
    in_a_row = last - np.maximum(latest(~fresh), first - 1)[last]
    shared = count == in_a_row
    begun = used[np.where(shared, last - count + 1 + turn, last)][shared | opens]
    ended = used[ends][shared | opens]
    unbroken = (rows["holes"][begun] == rows["holes"][ended]) | (
        rows["thread"][begun] != rows["thread"][ended]
    )
    completer[begun[unbroken]] = ended[unbroken]
    return creator, completer


def memberships(objects: dict[int, dict[str, Any]]) -> dict[int, tuple[int, int]]:
    groups = (group_of(note) for note in objects.values() if "group" in note)
    return {identity: (me, size) for identity, size, me, _ in groups}


def open_link(operation: list[str], note: dict[str, Any], peer: int, tag: int) -> tuple[int, ...]:
    """The pattern, group, peer and tag of a call in progress, if it names whom it waits for."""
    _, role, _ = operation
    if role not in PATTERNS or "group" not in note:
        return ()
    identity, _, _, offset = group_of(note)
    # An exchange names only the rank that it sends to.
    known = peer >= FIRST_PEER and role != "exchange"
    return PATTERNS[role], identity, int(peer - FIRST_PEER + offset) if known else -1, int(tag)


def find_links(rows: dict[str, Array], notes: Notes) -> tuple[Links, Array]:
    """The links, and which of them learned their partner or tag only when they completed.

    `rows` also needs each row's `op`, `event`, and the number of `holes` before it. If they are
    from several ranks, it needs their `rank`.
    """
    operations, objects = notes.operations, notes.objects

    def having(field: int, *values: str) -> Array:
        return np.asarray(np.array([op[field] in values for op in operations])[rows["op"]])

    succeeded = rows["count"] == 0
    blocking, immediate = having(2, "blocking"), having(2, "nonblocking")
    starts, exchange = having(1, "start"), having(1, "exchange")
    creator, completer = _requests(rows, ~blocking, immediate | starts, having(1, "complete"))
    second_half = exchange & (rows["site"] == 0)
    first_half = np.roll(second_half, -1)
    completer[first_half] = completer[second_half]

    pattern = np.array([PATTERNS.get(op[1], -1) for op in operations], np.int8)[rows["op"]]
    pattern[second_half] = Pattern.RECV
    post = np.flatnonzero(
        succeeded & np.where(starts, creator >= 0, (blocking | immediate) & (pattern >= 0))
    )
    source = np.where(starts[post], creator[post], post)
    done = np.where(blocking[post] & ~starts[post], post, completer[post])
    pattern, peer, tag = pattern[source], rows["peer"][source], rows["tag"][source]
    number = rows["object"][source]
    group, members = objects.group[number], objects.members[number]
    me, offset = objects.me[number], objects.offset[number]
    message = pattern <= Pattern.PROBE
    real = (pattern >= 0) & (members > 0) & np.where(message, peer != NOBODY, tag > 0)

    wild = message & ((peer == ANYBODY) | (tag == 0))
    peer = np.where(wild, np.where(done >= 0, rows["peer"][done], ANYBODY), peer)
    tag = np.where(wild, rows["tag"][done], tag)
    # Between two groups, a collective's members wait only for the other side.
    between = ~message & ((offset > 0) | (me >= SIDE))
    links = Links(
        np.where(between, Pattern.SOME, pattern).astype(np.int8),
        rows["event"][post],
        np.where(done >= 0, rows["event"][done], -1),
        group,
        members,
        me,
        np.where(peer >= FIRST_PEER, peer - FIRST_PEER + offset, -1).astype(np.int32),
        tag,
        rows["bytes"][source].astype(float),
    )
    return (links, wild) if real.all() else (links.take(real), wild[real])
