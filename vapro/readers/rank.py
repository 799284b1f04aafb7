"""Turns one rank's file into the engine's tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vapro_analysis.columns import Array, latest, run_starts
from vapro_analysis.job import Events, Kind, Rank, Site

from .chunks import Piece, RankFile
from .device import retime
from .links import find_links
from .phases import Phases, Rows, take

KINDS = {
    "init": Kind.START,
    "finalize": Kind.FINISH,
    "abort": Kind.FINISH,
    "mark": Kind.MARK,
    "phase": Kind.MARK,
    "io": Kind.FILE,
    "shared_io": Kind.FILE,
    "start": Kind.LOCAL,
}
LOGS = ("pauses", "workers", "gpu")
DETAILS = ("program", "cpu", "kernel", "affinity", "mpi", "torch", "environment")


@dataclass
class Catalogue:
    """The sites and paths of a whole job, numbered as they are met."""

    describe: Callable[[str, dict[str, Any]], Site]
    sites: dict[Site, int] = field(default_factory=lambda: {Site("(not recorded)"): 0})
    paths: dict[str, int] = field(default_factory=dict)
    phases: Counter[str] = field(default_factory=Counter)  # seconds, summed over the ranks

    def site(self, operation: str, note: dict[str, Any]) -> int:
        return self.sites.setdefault(self.describe(operation, note), len(self.sites))

    def path(self, note: dict[str, Any]) -> int:
        return self.paths.setdefault(str(note["path"]), len(self.paths)) if "path" in note else -1


class Clock:
    """Converts a file's ticks to seconds, at the pace of its host's monotonic clock."""

    def __init__(self, file: RankFile) -> None:
        pieces, columns = file.table("clock")
        ticks, monotonic = _times(pieces, columns["time"]), columns["monotonic_ns"]
        self.unix_lead_ns = int(columns["realtime_ns"][0] - monotonic[0])
        self.start_ns = int(monotonic[0])
        if file.heartbeat and file.heartbeat["time"] > ticks[-1]:
            ticks = np.append(ticks, file.heartbeat["time"])
            monotonic = np.append(monotonic, file.heartbeat["monotonic_ns"])
        self.end_ns = int(monotonic[-1])
        self._first, self._ticks = ticks[0], ticks - ticks[0]
        elapsed = (monotonic - monotonic[0]) / 1e9
        self._rate = elapsed[-1] / self._ticks[-1] if elapsed[-1] > 0.01 else None
        self._rate = self._rate or 1e-3 / file.facts["ticks_per_ms"]
        self._correction = elapsed - self._ticks * self._rate

    def seconds(self, ticks: Array, start: float) -> Array:
        """Seconds on a clock that reads `start` when the recording begins."""
        ticks = (ticks - self._first).astype(float)
        return np.asarray(
            start + ticks * self._rate + np.interp(ticks, self._ticks, self._correction)
        )


def _each_row(pieces: list[Piece], name: str) -> Array:
    values = np.array([getattr(piece, name) for piece in pieces], np.int64)
    return np.repeat(values, [piece.rows for piece in pieces])


def _firsts(pieces: list[Piece]) -> Array:
    rows = np.array([piece.rows for piece in pieces], np.int64)
    return np.cumsum(rows) - rows


def _times(pieces: list[Piece], steps: Array) -> Array:
    """Steps from each chunk's origin, added up."""
    total = np.cumsum(steps)
    before = np.repeat((total - steps)[_firsts(pieces)], [piece.rows for piece in pieces])
    return np.asarray(_each_row(pieces, "origin") + total - before)


def _after_loss(pieces: list[Piece]) -> Array:
    after = np.zeros(sum(piece.rows for piece in pieces), bool)
    after[_firsts(pieces)] = [piece.lost_rows > 0 for piece in pieces]
    return after


def _lookup(table: dict[int, int], keys: Array, default: int) -> Array:
    known = np.array(sorted(table), np.int64)
    values = np.array([*(table[key] for key in known), default], np.int32)
    if len(known) and 0 <= known[0] <= known[-1] < 1 << 20:
        dense = np.full(known[-1] + 2, default, np.int32)
        dense[known] = values[:-1]
        return np.asarray(dense[np.clip(keys, -1, known[-1] + 1)])
    position = np.searchsorted(known, keys)
    return values[np.where(np.append(known, -1)[position] == keys, position, -1)]


def _in_seconds(columns: dict[str, Array]) -> dict[str, Array]:
    return {
        name[:-2] + "s" if name.endswith("_ns") else name: (
            column / 1e9 if name.endswith("_ns") else column
        )
        for name, column in columns.items()
    }


def _samples(file: RankFile, clock: Clock, start: float) -> dict[str, Array]:
    pieces, columns = file.table("samples")
    samples = _in_seconds(columns)
    samples["thread"] = _each_row(pieces, "thread")
    samples["time"] = clock.seconds(_times(pieces, columns["time"]), start)
    unknown = run_starts(samples["thread"]) | _after_loss(pieces)
    samples["elapsed_s"] = np.where(unknown, 0, np.diff(samples["time"], prepend=0))
    if not file.facts["has_runqueue"]:
        del samples["runqueue_s"]
    return samples


def _log(file: RankFile, name: str, clock: Clock, start: float) -> dict[str, Array]:
    pieces, columns = file.table(name)
    ticks = _times(pieces, columns["time"])
    log = _in_seconds(columns) | {"time": clock.seconds(ticks, start), "ticks": ticks}
    if name == "gpu":
        log["allocator_retries"] = np.diff(log["allocator_retries"], prepend=0)
    return take(log, np.argsort(ticks, kind="stable"))


def _decode(file: RankFile, clock: Clock, start: float) -> Rows:
    """All rows, by thread and time."""
    pieces, rows = file.table("calls")
    end = _times(pieces, rows.pop("gap") + rows["duration"])
    begin = end - rows.pop("duration")
    rows["start"], rows["end"] = clock.seconds(begin, start), clock.seconds(end, start)
    rows["thread"], rows["after_loss"] = _each_row(pieces, "thread"), _after_loss(pieces)
    if file.serves:
        # Autograd's threads run a backward pass while the thread that asked for it sleeps.
        served = _lookup(file.serves, rows["thread"], -1)
        rows["thread"] = np.where(served < 0, rows["thread"], served)
        order = np.lexsort((begin, rows["thread"]))
        rows, begin, end = take(rows, order), begin[order], end[order]
    if file.has("device") or file.serves:
        retime(rows, _log(file, "device", clock, start), (begin, end))
    return rows


def _rows(
    file: RankFile, clock: Clock, start: float, keep: Callable[[Array], Array] | None
) -> Rows:
    rows, operations = _decode(file, clock, start), file.facts["operations"]
    after_loss = rows.pop("after_loss")
    call = latest((rows["site"] > 0) | after_loss | run_starts(rows["thread"]))
    site_ops = {number: note["op"] for number, note in file.sites.items()}
    rows["op"] = _lookup(site_ops, rows["site"][call], -1)
    kinds = [
        KINDS.get(role, Kind.BLOCKING if mode == "blocking" else Kind.LOCAL)
        for _, role, mode in operations
    ]
    rows["kind"] = kind = np.array(kinds, np.int8)[rows["op"]]
    kind[(rows["count"] > 0) & (kind != Kind.FILE)] = Kind.POLL
    rows["work"] = np.where(kind == Kind.POLL, 0.0, rows["bytes"])
    marks = kind == Kind.MARK
    rows["work"][marks] = rows["bytes"][marks].astype(np.uint32).view(np.float32)
    rows["step"] = np.full(len(kind), np.nan, np.float32)
    kept = rows["op"] >= 0
    if keep is not None:
        persistent = np.array([mode == "persistent" for _, _, mode in operations])[rows["op"]]
        kept &= keep(rows["start"][call]) | persistent | np.isin(kind, (Kind.START, Kind.FINISH))
    rows["holes"] = np.cumsum(after_loss | ~kept)
    return rows if kept.all() else take(rows, kept)


def _make_holes(events: Events, holes: Array, ends: Array) -> None:
    events.start[holes], events.end[holes] = events.end[holes - 1], ends
    events.kind[holes], events.site[holes], events.path[holes] = Kind.HOLE, 0, -1
    events.work[holes] = events.count[holes] = 0


def _events(file: RankFile, rows: dict[str, Array], catalogue: Catalogue) -> Events:
    """One event for each call, and one for each hole. Also notes each row's event."""
    operations = file.facts["operations"]
    is_call = rows["site"] > 0
    calls = np.flatnonzero(is_call)
    call = {name: column[calls] for name, column in rows.items()}
    sites = {n: catalogue.site(operations[note["op"]][0], note) for n, note in file.sites.items()}
    paths = {number: catalogue.path(note) for number, note in file.objects.items()}

    follows_hole = run_starts(call["holes"]) & ~run_starts(call["thread"])
    position = np.arange(len(calls)) + np.cumsum(follows_hole)
    rows["event"] = position[np.cumsum(is_call) - 1]
    events = Events(
        call["thread"].astype(np.int32),
        call["start"],
        call["end"],
        _lookup(sites, call["site"], 0),
        call["kind"],
        call["work"],
        np.where(call["count"] < 0, 0, np.maximum(call["count"], 1)),
        _lookup(paths, call["object"], -1),
        call["step"],
        (call["peer"] * (call["kind"] == Kind.MARK)).astype(np.uint32),
        call.get("lag", np.zeros(len(calls))).astype(np.float32),
    )
    if follows_hole.any():
        events = events.take(np.repeat(np.arange(len(calls)), 1 + follows_hole))
        hole = position[follows_hole] - 1
        _make_holes(events, hole, events.start[hole + 1])
    return events


def read_rank(
    file: RankFile, start: float, catalogue: Catalogue, keep: Callable[[Array], Array] | None
) -> Rank:
    """`start` is the job's time when this recording began. `keep` selects calls by their time."""
    clock, facts = Clock(file), file.facts
    rows = _rows(file, clock, start, keep)
    drivers: tuple[int, ...] = ()
    if "torch" in facts and len(rows["site"]):
        phases = Phases(file)
        rows = phases.with_steps(phases.with_spans(rows))
        drivers = phases.drivers(rows)
        catalogue.phases.update(phases.times(rows))
    events = _events(file, rows, catalogue)
    marked = sum(piece.lost_rows for piece in file.pieces.get(0, []))
    if len(events) and file.heartbeat.get("dropped_rows", 0) > marked:
        # The end of the timeline was dropped, and the job went on until the last heartbeat.
        events = events.take(np.append(np.arange(len(events)), -1))
        end = start + (clock.end_ns - clock.start_ns) / 1e9
        _make_holes(events, np.array([-1]), np.maximum([end], events.end[-1]))
    return Rank(
        int(facts["world_rank"]),
        str(facts["host"]),
        clock_name(file),
        events,
        find_links(rows, facts["operations"], file.objects),
        _samples(file, clock, start),
        _log(file, "host", clock, start),
        {name: facts[name] for name in DETAILS if name in facts},
        {name: _log(file, name, clock, start) for name in LOGS if file.has(name)},
        drivers,
        str(facts.get("gpu", "GPU")) if file.has("device") else None,
    )


def clock_name(file: RankFile) -> str:
    facts = file.facts
    return f"{facts.get('boot_id', facts['host'])} {facts.get('time_namespace')}"
