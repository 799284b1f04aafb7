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


def table_links(events: Events, columns: dict[str, Array], operations: list[str]) -> Links:
    """Also marks the events that only post a request."""
    rank, peer, root, request = (columns[name] for name in ("rank", "peer", "root", "request"))
    talks = events.kind == Kind.BLOCKING
    pattern = np.array([pattern_of(name) for name in operations])[columns["op"]]
    waits = talks & (pattern == WAIT)
    posts = talks & ~waits & (request >= 0)
    done = np.where(posts, _completions(rank, request, waits), np.arange(len(rank)))
    # A request that nothing waits for was only a label.
    posts &= done >= 0
    done = np.where(posts, done, np.arange(len(rank)))
    events.kind[posts] = Kind.LOCAL

    # A row that names a partner and no direction is an exchange with it.
    pattern = np.where((pattern == Pattern.ALL) & (peer >= 0), EXCHANGE, pattern)
    root = np.where(root >= 0, root, peer)
    pattern = np.where((pattern >= Pattern.FROM_ROOT) & (root < 0), Pattern.SOME, pattern)
    rows, both = np.flatnonzero(talks & ~waits), np.flatnonzero(talks & (pattern == EXCHANGE))
    pattern = np.append(
        np.where(pattern == EXCHANGE, Pattern.SEND, pattern)[rows], np.full(len(both), Pattern.RECV)
    )
    rows = np.append(rows, both)
    group, collective = columns["group"][rows], pattern >= Pattern.ALL
    member = np.unique(group[collective] << 32 | rank[rows][collective])
    present = np.bincount(member >> 32, minlength=group.max(initial=0) + 1)[group]
    return Links(
        pattern.astype(np.int8),
        rows,
        done[rows],
        group,
        np.maximum(present, columns["group_size"][rows]),
        rank[rows],
        np.where(collective, root[rows], peer[rows]),
        columns["tag"][rows],
        events.work[rows],
    )
