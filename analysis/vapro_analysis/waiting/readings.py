"""Gathers all ranks' samples, gauges and logs into one table each, on the aligned clock.

Each table has a `thread` and a `time`, and is in their order. A column that a rank lacks is NaN.
"""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, run_starts
from ..model.timeline import Timeline
from .clocks import Alignment

Table = dict[str, Array]


def _joined(tables: list[Table], alignment: Alignment) -> tuple[Table, Array]:
    """One table of those of all ranks, and each row's rank."""
    ranks = [rank for rank, table in enumerate(tables) if len(table.get("time", ()))]
    if not ranks:
        return {}, np.zeros(0, np.int64)
    own = [tables[rank] for rank in ranks]
    sizes = [len(table["time"]) for table in own]
    joined = {}
    for name in set().union(*own) - {"time"}:
        pairs = zip(own, sizes, strict=True)
        parts = [table[name] if name in table else np.full(size, np.nan) for table, size in pairs]
        joined[name] = np.concatenate(parts)
    joined["time"] = alignment.convert_all(ranks, [table["time"] for table in own])
    return joined, np.repeat(ranks, sizes)


def _by_thread(table: Table, thread: Array) -> Table:
    """Leaves out the rows whose thread is -1."""
    table = table | {"thread": thread}
    if thread.min() >= 0 and np.all(thread[1:] >= thread[:-1]):
        return table
    rows = np.flatnonzero(thread >= 0)
    rows = rows[np.argsort(thread[rows], kind="stable")]
    return {name: column[rows] for name, column in table.items()} if len(rows) else {}


def main_threads(timeline: Timeline) -> Array:
    """Each rank's first active thread, or -1."""
    active = np.flatnonzero(timeline.active)
    first = active[run_starts(timeline.thread_rank[active])]
    main = np.full(len(timeline.job.ranks), -1)
    main[timeline.thread_rank[first]] = first
    return main


def gather_samples(timeline: Timeline, alignment: Alignment) -> Table:
    samples, rank = _joined([each.samples for each in timeline.readings], alignment)
    if not samples:
        return {}
    own_number = timeline.events.thread[timeline.first_events]
    known = (timeline.thread_rank << 32) + own_number
    order = np.argsort(known)
    wanted = (rank << 32) + samples["thread"].astype(np.int64)
    thread = order[np.searchsorted(known[order], wanted).clip(max=len(known) - 1)]
    return _by_thread(samples, np.where(known[thread] == wanted, thread, -1))


def _of_main_threads(timeline: Timeline, tables: list[Table], alignment: Alignment) -> Table:
    table, rank = _joined(tables, alignment)
    return _by_thread(table, main_threads(timeline)[rank]) if table else {}


def gather_gauges(timeline: Timeline, alignment: Alignment) -> Table:
    return _of_main_threads(timeline, [each.gauges for each in timeline.readings], alignment)


def gather_logs(timeline: Timeline, alignment: Alignment) -> dict[str, Table]:
    logs = {}
    for name in set().union(*(each.logs for each in timeline.readings)):
        tables = [each.logs.get(name, {}) for each in timeline.readings]
        if table := _of_main_threads(timeline, tables, alignment):
            logs[name] = table
    return logs
