"""Finds what an event table's communication rows pair with."""

from __future__ import annotations

import re

import numpy as np

from vapro_analysis.model.columns import Array, group_order, label, latest, run_starts
from vapro_analysis.model.job import Events, Kind, Links, Pattern

WAIT, EXCHANGE = -1, -2
# The first that is found in an operation's name decides.
OPERATIONS = (
    ("wait|test", WAIT),
    ("sendrecv", EXCHANGE),
    ("send", Pattern.SEND),
    ("recv|receive", Pattern.RECV),
    ("all|reducescatter|barrier", Pattern.ALL),
    ("bcast|broadcast|scatter", Pattern.FROM_ROOT),
    ("reduce|gather", Pattern.TO_ROOT),
)


def pattern_of(name: str) -> int:
    letters = re.sub(r"[^a-z]", "", name.lower())
    return next((int(kind) for words, kind in OPERATIONS if re.search(words, letters)), Pattern.ALL)


def _completions(rank: Array, request: Array, waits: Array) -> Array:
    """For each row with a request, the wait that follows it, or -1."""
    done = np.full(len(rank), -1)
    used = np.flatnonzero(request >= 0)
    key = label(rank[used], request[used])
    order = group_order(key)[::-1]
    used, key = used[order], key[order]
    wait = latest(waits[used])
    done[used] = np.where(wait >= latest(run_starts(key)), used[wait], -1)
    return done


def is_collective(rows: dict[str, Array]) -> Array:
    is_exchange = (rows["pattern"] == int(Pattern.ALL)) & ("peer" in rows and rows["peer"] >= 0)
    talks = rows["kind"] == int(Kind.BLOCKING)
    return np.asarray(talks & (rows["pattern"] >= int(Pattern.ALL)) & ~is_exchange)


def table_links(events: Events, rows: dict[str, Array], members: Array | None) -> Links:
    """Also marks the events that only post a request.

    `members` has the number of ranks in each group. Without it, they are counted in the rows.
    """
    talks = np.flatnonzero(events.kind == int(Kind.BLOCKING))

    def of_talks(name: str, default: int) -> Array:
        return rows[name][talks] if name in rows else np.full(len(talks), default, np.int32)

    rank, pattern, peer = of_talks("rank", 0), rows["pattern"][talks], of_talks("peer", -1)
    waits, done = pattern == WAIT, talks
    if "request" in rows:
        request = of_talks("request", -1)
        completion = _completions(rank, request, waits)
        # A request that nothing waits for was only a label.
        posts = ~waits & (completion >= 0)
        done = np.where(posts, talks[completion], talks)
        events.kind[talks[posts]] = Kind.LOCAL

    # A row that names a partner and no direction is an exchange with it.
    pattern[(pattern == int(Pattern.ALL)) & (peer >= 0)] = EXCHANGE
    root = of_talks("root", -1)
    root = np.where(root >= 0, root, peer)
    pattern[(pattern >= int(Pattern.FROM_ROOT)) & (root < 0)] = Pattern.SOME
    collective, group = pattern >= int(Pattern.ALL), of_talks("group", 0).astype(np.int64)
    if members is None:
        pairs = np.unique(group[collective] << 32 | rank[collective])
        members = np.bincount(pairs >> 32, minlength=group.max(initial=0) + 1)
    links = Links(
        np.where(pattern == EXCHANGE, int(Pattern.SEND), pattern).astype(np.int8),
        talks,
        done,
        group,
        np.maximum(members[group], of_talks("group_size", -1)),
        rank,
        np.where(collective, root, peer),
        of_talks("tag", 0),
        events.work[talks],
    )
    if not np.any(pattern < 0):
        return links
    own = np.flatnonzero(~waits)
    links = links.take(np.append(own, np.flatnonzero(pattern == EXCHANGE)))
    links.pattern[len(own) :] = Pattern.RECV
    return links
