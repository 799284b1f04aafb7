"""Turns the rows of a recording's `calls` table into events.

The rows come by thread and time, from one rank or from several whose threads are numbered apart.
They have the table's columns, with `site` and `object` as places in a `Notes`. They also have
`start` and `end` in seconds, `ticks` at the end, `thread` and `after_loss`.
"""

from __future__ import annotations

import numpy as np

from vapro_analysis.model.columns import Array, latest, run_starts
from vapro_analysis.model.job import Events, Kind

from ..rows import Rows, take
from .notes import SAME_CALL, Notes

MAX_COUNT = np.iinfo(np.int32).max


def call_of(rows: Rows) -> Array:
    """For each row, the first row of its call."""
    return latest((rows["site"] != SAME_CALL) | rows["after_loss"] | run_starts(rows["thread"]))


def classify(rows: Rows, notes: Notes, wanted: Array | None = None) -> Rows:
    """Add `call_site`, `kind`, `work`, `step`, and the number of `holes` before each row.

    Rows of unknown sites are dropped, and so are those that are not `wanted`.
    """
    site = rows["site"]
    rows["is_call"] = site != SAME_CALL
    rows["call_site"] = site if rows["is_call"].all() else site[call_of(rows)]
    rows["kind"] = notes.site_kind[rows["call_site"]]
    kept = rows["kind"] >= 0 if wanted is None else (rows["kind"] >= 0) & wanted
    breaks = rows.pop("after_loss") | ~kept
    rows["holes"] = np.cumsum(breaks, dtype=np.int32) if breaks.any() else breaks.view(np.int8)
    if not kept.all():
        rows = take(rows, np.flatnonzero(kept))
    kind = rows["kind"]
    rows["work"] = work = rows["bytes"].astype(float)
    if rows["count"].any():
        polls = (rows["count"] > 0) & (kind != Kind.FILE)
        kind[polls], work[polls] = Kind.POLL, 0
    marks = np.flatnonzero(kind == int(Kind.MARK))
    work[marks] = rows["bytes"][marks].astype(np.uint32).view(np.float32)
    rows["step"] = np.full(len(kind), np.nan, np.float32)
    return rows


def _make_holes(events: Events, holes: Array, ends: Array) -> None:
    events.start[holes], events.end[holes] = events.end[holes - 1], ends
    events.kind[holes], events.site[holes], events.path[holes] = Kind.HOLE, 0, -1
    events.work[holes] = events.count[holes] = 0


def with_holes_after(events: Events, lasts: Array, ends: Array) -> Events:
    """A hole follows each of the events `lasts`, which are in order, and lasts until its end."""
    ends = np.maximum(ends, events.end[lasts])
    events = events.take(np.insert(np.arange(len(events)), lasts + 1, lasts))
    _make_holes(events, lasts + np.arange(1, len(lasts) + 1), ends)
    return events


def to_events(rows: Rows, notes: Notes) -> Events:
    """One event for each call, and one for each hole. Also notes each row's `event`."""
    if rows["is_call"].all():
        calls: Array | slice = slice(None)
        rows["event"] = np.arange(len(rows["site"]))
    else:
        calls = np.flatnonzero(rows["is_call"])
        rows["event"] = np.cumsum(rows["is_call"]) - 1
    kind, count = rows["kind"][calls], rows["count"][calls]
    events = Events(
        rows["thread"][calls].astype(np.int32, copy=False),
        rows["start"][calls],
        rows["end"][calls],
        notes.site_number[rows["site"][calls]],
        kind,
        rows["work"][calls],
        np.ones(len(kind), np.int32),
        notes.objects.path[rows["object"][calls]],
        rows["step"][calls],
        np.zeros(len(kind), np.uint32),
        rows["lag"][calls].astype(np.float32) if "lag" in rows else np.zeros(len(kind), np.float32),
    )
    if count.any():
        events.count[:] = np.where(count < 0, 0, count.astype(np.int64).clip(1, MAX_COUNT))
    if len(marks := np.flatnonzero(kind == int(Kind.MARK))):
        events.shape[marks] = rows["peer"][calls][marks]
    if rows["holes"].any():
        follows_hole = run_starts(rows["holes"][calls]) & ~run_starts(events.thread)
        rows["event"] += np.cumsum(follows_hole)[rows["event"]]
        events = events.take(np.repeat(np.arange(len(events)), 1 + follows_hole))
        holes = np.flatnonzero(follows_hole) + np.arange(np.count_nonzero(follows_hole))
        _make_holes(events, holes, events.start[holes + 1])
    return events
