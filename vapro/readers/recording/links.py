"""Turns recorded rows into ends of messages and collectives, tying completions to requests."""

from __future__ import annotations

from typing import Any

import numpy as np

from vapro_analysis.model.columns import Array, group_order, latest, run_starts
from vapro_analysis.model.job import Links, Pattern

from .notes import SIDE, Notes, group_of

NOBODY, ANYBODY, FIRST_PEER = 0, 1, 2
# An operation's traits, as bits.
LINKS, BLOCKS, CREATES, POSTS, STARTS, COMPLETES, EXCHANGES = (1 << bit for bit in range(7))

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
    """For each row, the rows that set up its persistent request and that completed it, or -1."""
    creator, completer = np.full((2, len(creates)), -1, np.int32)
    used = np.flatnonzero(rows["request"] > 0)
    if not len(used):
        return creator, completer
    handle, threads = (
        rows["request"][used].astype(np.int64),
        np.count_nonzero(run_starts(rows["thread"][used])),
    )
    ranks = 1
    if "rank" in rows:
        rank = rows["rank"][used]
        ranks = int(np.count_nonzero(run_starts(rank)))
        handle = handle + rank * (handle.max() + 1)
    if threads > ranks:
        # A handle exists from the end of the call that makes it, and may be reused at once.
        time = np.where(creates[used], rows["end"][used], rows["start"][used])
        by_time = np.argsort(time, kind="stable")
        used, handle = used[by_time], handle[by_time]
    by_handle = group_order(handle)
    used = used[by_handle]
    opens = run_starts(handle[by_handle])
    fresh, completes = (posts & creates)[used], completes[used]
    is_plain = fresh | completes
    is_plain[1:] &= ~(fresh[1:] & fresh[:-1]) | opens[1:]
    if is_plain.all():  # each request is made and posted by one call, and has its handle to itself
        begins = np.flatnonzero(fresh[:-1] & ~opens[1:])
        begun, ended = used[begins], used[begins + 1]
    else:
        first = latest(opens)
        made, posted = latest(creates[used]), latest(posts[used])
        creator[used] = np.where(made >= first, used[made], -1)
        ends = np.flatnonzero(completes & (posted >= np.maximum(first, made)))
        # Requests that are complete at once may all get one handle. As many completions as posts
        # in a row are then taken in turn.
        last, leads = posted[ends], run_starts(posted[ends])
        turn = np.arange(len(ends)) - latest(leads)
        count = np.bincount(last, minlength=len(used))[last]
        in_a_row = last - np.maximum(latest(~fresh), first - 1)[last]
        shared = count == in_a_row
        begun = used[np.where(shared, last - count + 1 + turn, last)][shared | leads]
        ended = used[ends][shared | leads]
    if rows["holes"].any():
        unbroken = rows["holes"][begun] == rows["holes"][ended]
        unbroken |= rows["thread"][begun] != rows["thread"][ended]
        begun, ended = begun[unbroken], ended[unbroken]
    completer[begun] = ended
    return creator, completer


def memberships(objects: dict[int, dict[str, Any]]) -> dict[int, tuple[int, int]]:
    groups = (group_of(note) for note in objects.values() if "group" in note)
    return {identity: (me, size) for identity, size, me, _ in groups}


def open_link(
    operation: list[str], note: dict[str, Any], peer: int, tag: int, version: int
) -> tuple[int, ...]:
    """The `link` of an `OpenCall`, in a file of that format version."""
    _, role, _ = operation
    if role not in PATTERNS or "group" not in note:
        return ()
    identity, _, _, offset = group_of(note)
    partner = int(peer - FIRST_PEER + offset) if peer >= FIRST_PEER else -1
    if role != "exchange":
        return PATTERNS[role], identity, partner, int(tag)
    if version == 1 or peer == NOBODY:  # it names no source
        return Pattern.SEND, identity, -1, int(tag)
    return Pattern.RECV, identity, -1, int(tag), partner


def _traits(operation: list[str]) -> int:
    _, role, mode = operation
    found = {
        LINKS: role in PATTERNS and mode in ("blocking", "nonblocking"),
        BLOCKS: mode == "blocking" and role != "start",
        CREATES: mode != "blocking",
        POSTS: mode == "nonblocking" or role == "start",
        STARTS: role == "start",
        COMPLETES: role == "complete",
        EXCHANGES: role == "exchange",
    }
    return sum(trait for trait, has_it in found.items() if has_it)


def _ends(rows: dict[str, Array], traits: Array) -> tuple[Array, Array, Array]:
    """For each link, the rows that posted it, that describe it, and that completed it or -1."""
    begins = (traits & (LINKS | STARTS) > 0) & (rows["count"] == 0)
    post = np.flatnonzero(begins)
    if not np.any(begins & (traits & BLOCKS == 0)):
        return post, post, post
    roles = (traits & trait > 0 for trait in (CREATES, POSTS, COMPLETES))
    creator, completer = _requests(rows, *roles)
    if len(second_halves := np.flatnonzero((traits & EXCHANGES > 0) & ~rows["is_call"])):
        completer[second_halves - 1] = completer[second_halves]
    source = post
    if np.any(traits & STARTS):
        source = np.where(traits[post] & STARTS, creator[post], post)
        post, source = post[source >= 0], source[source >= 0]
    return post, source, np.where(traits[post] & BLOCKS, post, completer[post])


def find_links(rows: dict[str, Array], notes: Notes) -> tuple[Links, Array]:
    """The links, and which of them learned their partner or tag only when they completed.

    The rows are classified, and have their `event`. Those of several ranks have their `rank`.
    """
    operations, objects = notes.operations, notes.objects
    traits = np.array([*map(_traits, operations), 0], np.uint8)[notes.site_op][rows["call_site"]]
    post, source, done = _ends(rows, traits)
    patterns = np.array([*(PATTERNS.get(role, -1) for _, role, _ in operations), -1], np.int8)
    pattern = patterns[notes.site_op][rows["call_site"][source]]
    if np.any(traits & EXCHANGES):
        pattern[(traits[source] & EXCHANGES > 0) & ~rows["is_call"][source]] = Pattern.RECV
    peer, tag, number = rows["peer"][source], rows["tag"][source], rows["object"][source]
    members, me = objects.members[number], objects.me[number]
    message = pattern <= int(Pattern.PROBE)
    real = (pattern >= 0) & (members > 0) & ((message & (peer != NOBODY)) | (~message & (tag > 0)))

    wild = message & ((peer == ANYBODY) | (tag == 0))
    if wild.any():
        matched = done[wild]
        peer[wild] = np.where(matched >= 0, rows["peer"][matched], ANYBODY)
        tag[wild] = np.where(matched >= 0, rows["tag"][matched], 0)
    peer = np.maximum(peer.astype(np.int32) - FIRST_PEER, -1)
    if objects.offset.any() or objects.me.max() >= SIDE:
        offset = objects.offset[number]
        peer += offset * (peer >= 0)
        # Between two groups, a collective's members wait only for the other side.
        pattern[~message & ((offset > 0) | (me >= SIDE))] = Pattern.SOME
    begun = rows["event"][post]
    ended = begun.copy() if done is post else np.append(rows["event"], -1)[done]
    size = rows["bytes"][source].astype(float)
    links = Links(
        pattern, begun, ended, objects.group[number], members, me, peer, tag.astype(np.int64), size
    )
    return (links, wild) if real.all() else (links.take(np.flatnonzero(real)), wild[real])
