"""Turns one rank's file into the engine's tables."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vapro_analysis import thresholds
from vapro_analysis.columns import Array, latest, run_starts
from vapro_analysis.job import UNRECORDED_SITE, Ending, Events, Kind, OpenCall, Rank
from vapro_analysis.timeline import weight_at

from .chunks import RankFile
from .device import retime
from .links import find_links, memberships, open_link
from .phases import Phases, Rows, take
from .ticks import Clock, added_up, after_loss, clock_name, each_row
from .windows import LAST_ROWS, Windows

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
POLLS = re.compile(r"MPI_(Test\w*|Im?probe|Win_test|Parrived|Request_get_status)")
LOGS = ("pauses", "workers", "gpu")
DETAILS = ("program", "cpu", "kernel", "affinity", "mpi", "torch", "environment")


@dataclass
class Catalogue:
    """One rank's sites and paths, numbered as they are met. Site 0 is a hole's."""

    sites: dict[tuple[str, str], int] = field(default_factory=lambda: {(UNRECORDED_SITE, "{}"): 0})
    paths: dict[str, int] = field(default_factory=dict)
    phases: Counter[str] = field(default_factory=Counter)  # seconds

    def site(self, file: RankFile, note: dict[str, Any]) -> int:
        """Its operation, and its place as JSON."""
        place = json.dumps({key: note[key] for key in note if key not in ("site", "op")})
        return self.sites.setdefault(
            (str(file.facts["operations"][note["op"]][0]), place), len(self.sites)
        )

    def path(self, note: dict[str, Any]) -> int:
        return self.paths.setdefault(str(note["path"]), len(self.paths)) if "path" in note else -1


def _kind(operation: list[str]) -> Kind:
    _, role, mode = operation
    return KINDS.get(role, Kind.BLOCKING if mode == "blocking" else Kind.LOCAL)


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


def _samples(file: RankFile, clock: Clock, windows: Windows | None) -> dict[str, Array]:
    pieces, columns = file.table("samples")
    samples = _in_seconds(columns)
    samples["thread"] = each_row(pieces, "thread")
    samples["time"] = time = clock.seconds(added_up(pieces, columns["time"]))
    unknown = run_starts(samples["thread"]) | after_loss(pieces)
    samples["elapsed_s"] = np.where(unknown, 0, np.diff(time, prepend=0))
    if not file.facts["has_runqueue"]:
        del samples["runqueue_s"]
    for name in list(columns)[len(columns) - file.facts.get("deep_counters", 0) :]:
        counted = samples.pop(name)
        if counted.any():
            samples[name] = np.where(samples["deep"], counted, np.nan)
    return take(samples, windows.meet(time - samples["elapsed_s"], time)) if windows else samples


def _log(file: RankFile, name: str, clock: Clock) -> dict[str, Array]:
    pieces, columns = file.table(name)
    ticks = added_up(pieces, columns["time"])
    log = _in_seconds(columns) | {"time": clock.seconds(ticks), "ticks": ticks}
    if name == "gpu":
        log["allocator_retries"] = np.diff(log["allocator_retries"], prepend=0)
    return take(log, np.argsort(ticks, kind="stable"))


def _decode(file: RankFile, clock: Clock) -> Rows:
    """All rows, by thread and time."""
    pieces, rows = file.table("calls")
    end = added_up(pieces, rows.pop("gap") + rows["duration"])
    begin = end - rows.pop("duration")
    rows["start"], rows["end"] = clock.seconds(begin), clock.seconds(end)
    rows["thread"], rows["after_loss"] = each_row(pieces, "thread"), after_loss(pieces)
    if file.serves:
        # Autograd's threads run a backward pass while the thread that asked for it sleeps.
        served = _lookup(file.serves, rows["thread"], -1)
        rows["thread"] = np.where(served < 0, rows["thread"], served)
        order = np.lexsort((begin, rows["thread"]))
        rows, begin, end = take(rows, order), begin[order], end[order]
    if file.has("device") or file.serves:
        retime(rows, _log(file, "device", clock), (begin, end))
    return rows


def _rows(file: RankFile, clock: Clock, windows: Windows | None) -> Rows:
    rows, operations = _decode(file, clock), file.facts["operations"]
    lost = rows.pop("after_loss")
    call = latest((rows["site"] > 0) | lost | run_starts(rows["thread"]))
    site_ops = {number: note["op"] for number, note in file.sites.items()}
    rows["op"] = op = _lookup(site_ops, rows["site"][call], -1)
    rows["kind"] = np.array(list(map(_kind, operations)), np.int8)[op]
    kept = op >= 0
    if windows:
        start, end = rows["start"][call], rows["end"][call]
        lasting = [
            each[2] == "persistent" or each[1] in ("init", "finalize") for each in operations
        ]
        is_last = np.roll(rows["thread"], -LAST_ROWS)[call] != rows["thread"]
        is_last |= call >= len(call) - LAST_ROWS
        moves = np.flatnonzero((rows["count"] == 0) | (rows["kind"] == Kind.FILE))
        last_moves = call[moves[np.roll(run_starts(rows["thread"][moves]), -1)]]
        is_last |= np.isin(call, np.append(last_moves, last_moves + 1))
        is_long = end - start > thresholds.HANG_S / 2
        kept &= windows.meet(start, end) | np.array(lasting)[op] | is_long | is_last
    rows["holes"] = np.cumsum(lost | ~kept)
    rows = rows if kept.all() else take(rows, np.flatnonzero(kept))
    kind = rows["kind"]
    kind[(rows["count"] > 0) & (kind != Kind.FILE)] = Kind.POLL
    rows["work"] = np.where(kind == Kind.POLL, 0.0, rows["bytes"])
    marks = kind == Kind.MARK
    rows["work"][marks] = rows["bytes"][marks].astype(np.uint32).view(np.float32)
    rows["step"] = np.full(len(kind), np.nan, np.float32)
    return rows


def _make_holes(events: Events, holes: Array, ends: Array) -> None:
    events.start[holes], events.end[holes] = events.end[holes - 1], ends
    events.kind[holes], events.site[holes], events.path[holes] = Kind.HOLE, 0, -1
    events.work[holes] = events.count[holes] = 0


def _events(file: RankFile, rows: dict[str, Array], catalogue: Catalogue) -> Events:
    """One event for each call, and one for each hole. Also notes each row's event."""
    is_call = rows["site"] > 0
    calls = np.flatnonzero(is_call)
    call = {name: column[calls] for name, column in rows.items()}
    sites = {n: catalogue.site(file, note) for n, note in file.sites.items()}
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


def _ending(file: RankFile, clock: Clock, catalogue: Catalogue) -> Ending | None:
    beat, calls = file.heartbeat, {}
    # In a file that is cut short, the heartbeat is from another time than the last rows.
    if not beat or "error" in beat or file.length < beat["length"]:
        return None
    for thread, site, start, number, peer, tag in beat["open_calls"]:
        if note := file.sites.get(site):
            operation = file.facts["operations"][note["op"]]
            link = open_link(operation, file.objects.get(number, {}), peer, tag)
            began = float(clock.seconds(np.array([start]))[0])
            # A failed poll stays the open call until the next, however long the rank computes.
            if not POLLS.fullmatch(operation[0]):
                call = OpenCall(began, catalogue.site(file, note), _kind(operation), link)
                calls[file.serves.get(thread, thread)] = call
    # Near the disk budget the collector's notes of the time are dropped too.
    has_gaps = bool(beat.get("dropped_rows"))
    frozen, groups = None if has_gaps else clock.frozen, memberships(file.objects)
    return Ending(clock.end, bool(beat["complete"]), frozen, calls, groups, has_gaps)


def read_rank(file: RankFile, clock: Clock, catalogue: Catalogue, windows: Windows | None) -> Rank:
    facts, rows = file.facts, _rows(file, clock, windows)
    weights = windows.weights if windows else None
    drivers: tuple[int, ...] = ()
    if "torch" in facts and len(rows["site"]):
        if file.ignores_mpi:  # then MPI_Init and MPI_Finalize do not bound the run
            rows = take(rows, ~np.isin(rows["kind"], (Kind.START, Kind.FINISH)))
        phases = Phases(file)
        rows = phases.with_steps(phases.with_spans(rows))
        drivers = phases.drivers(rows)
        weight = weight_at(weights, rows["end"])
        catalogue.phases.update(phases.times(rows | {"weight": weight}))
    events = _events(file, rows, catalogue)
    if len(events) and file.heartbeat.get("dropped_rows", 0) > file.marked_as_lost:
        # The end of the timeline was dropped, and the job went on until the last heartbeat.
        events = events.take(np.append(np.arange(len(events)), -1))
        _make_holes(events, np.array([-1]), np.maximum([clock.end], events.end[-1]))
    return Rank(
        int(facts["world_rank"]),
        str(facts["host"]),
        clock_name(file),
        events,
        find_links(rows, facts["operations"], file.objects),
        _samples(file, clock, windows),
        _log(file, "host", clock),
        {name: facts[name] for name in DETAILS if name in facts},
        {name: _log(file, name, clock) for name in LOGS if file.has(name)},
        drivers,
        str(facts.get("gpu", "GPU")) if file.has("device") else None,
        weights=weights,
        ending=_ending(file, clock, catalogue),
    )
