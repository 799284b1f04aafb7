"""Reads a rank's summaries, which cover all of the run whatever became of its timeline."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array, group_sum, look_up, mix
from vapro_analysis.model.intervals import Activity, Intervals, Outliers, PieceSums, RankSummary
from vapro_analysis.model.job import Kind

from ..rows import Rows, take
from .chunks import RankFile, reading
from .measurements import in_seconds
from .notes import Catalogue, FileNotes
from .rank_file import FilePart, ScannedFile
from .ticks import Clock, added_up, each_row

TABLES = ("intervals", "states", "outliers", "host")
STALLED = 1 << 15
SPANS = {"input": Activity.INPUT, "checkpoint": Activity.FILES, "compilation": Activity.COMPILING}
PLACES = ("gap_", "call_", "elsewhere_")
NOT_USAGE = {"time", "length", "width_ns", "untimed", "unlisted", "late", "thread", "origin"}


def missing_share(file: RankFile, clock: Clock) -> float:
    """How much of the rank's run is not in its timeline."""
    missing_s = float(file.heartbeat.get("missing_ns", 0)) / 1e9
    return min(missing_s / max(clock.end - clock.start, 1e-9), 1.0)


def has_summaries(file: RankFile) -> bool:
    return any(table["name"] == "intervals" for table in file.facts["tables"])


@dataclass
class _Source:
    file: RankFile
    clock: Clock
    own: FileNotes
    # With each row's `thread` and its chunk's `origin`. A `time` is in ticks.
    tables: dict[str, Rows]
    first_ticks: Array  # of the first call, if there is one


def _scanned_table(scanned: ScannedFile, name: str) -> Rows:
    number = scanned.file.table_number(name)
    names = scanned.file.facts["tables"][number]["columns"]
    parts = [dict.fromkeys([*names, "thread", "origin"], np.zeros(0, np.int64))]
    for _, decoder in scanned.decoders(scanned.chunks.take(scanned.chunks.table == number), number):
        part = {each: decoder.ticks() if each == "time" else decoder.column(each) for each in names}
        for each in ("thread", "origin"):
            part[each] = np.repeat(getattr(decoder.chunks, each), decoder.chunks.rows)
        parts.append(part)
    return {each: np.concatenate([part[each] for part in parts]) for each in parts[0]}


def _held_table(file: RankFile, name: str) -> Rows:
    pieces, rows = file.table(name)
    if "time" in rows:
        rows["time"] = added_up(pieces, rows["time"])
    return rows | {each: each_row(pieces, each) for each in ("thread", "origin")}


def _driver(source: _Source, states: Rows) -> int:
    """The thread that runs the main loop: the one with the most phases, or else with most calls."""
    notes, site = source.own.notes, source.own.sites(states["site"])
    weight = np.where(notes.site_kind == Kind.FILE, 1e-9, 1 + 1e9 * notes.sites_with(("phase",)))
    calls = group_sum(states["thread"], weight[site] * states["count"], 1)
    return int(np.argmax(calls))


def _usage(rows: Rows, source: _Source) -> Rows:
    usage = {
        name: column.astype(float)
        for name, column in rows.items()
        if name not in NOT_USAGE and not name.startswith(PLACES)
    }
    usage = in_seconds(usage)
    usage["elapsed_s"] = usage.pop("sampled") * source.clock.rate
    usage["core.rows"] = (usage["elapsed_s"] > 0).astype(float)
    usage["core"] = usage.pop("cpu") * usage["core.rows"]
    usage["pauses.rows"] = usage.pop("collections")
    usage["pauses.full"] = usage.pop("full_collections")
    if not source.file.facts["has_runqueue"]:
        del usage["runqueue_s"]
    return usage


def _steps(source: _Source, states: Rows, intervals: int) -> Array:
    """By the optimizer that steps most often."""
    sites, steps = source.own.notes.sites, np.full(intervals, np.nan)
    ends_step = np.array([(s.operation, s.phase) == ("phase_end", "optimizer") for s in sites])
    own = ends_step[source.own.sites(states["site"])]
    np.fmax.at(steps, states["interval"][own], states["tag"][own])
    return steps


def _start_up_ticks(source: _Source, states: Rows) -> int:
    """When a torch rank ended its first step, or 0. Imports repeat too, but are no loop."""
    sites, site = source.own.notes.sites, source.own.sites(states["site"])
    for phases in (("backward", "optimizer"), ("forward",)):
        ends_phase = np.array([s.operation == "phase_end" and s.phase in phases for s in sites])
        if ends_phase[site].any():
            return int(states["origin"][ends_phase[site]].min())
    return 0


def _activities(source: _Source, states: Rows) -> tuple[Array, Array]:
    """Of the states' gaps, and of their calls. -1 for calls that are not part of the run."""
    notes, site = source.own.notes, source.own.sites(states["site"])
    spans = [SPANS.get(s.phase, -1) if s.operation == "phase_begin" else -1 for s in notes.sites]
    span = np.array(spans)[source.own.sites(states["section"])]
    kind = notes.site_kind[site]
    calls = np.select(
        [
            notes.sites_with(("shared_io",))[site],
            kind == Kind.FILE,
            np.isin(kind, (Kind.LOCAL, Kind.BLOCKING)),
        ],
        [Activity.SHARED_FILES, np.maximum(span, Activity.FILES), Activity.MESSAGES],
        -1,
    )
    return np.maximum(span, Activity.COMPUTING), calls


def _pieces(source: _Source, states: Rows, sites: Array, paths: Array) -> PieceSums:
    notes, own, rate = source.own.notes, source.own, source.clock.rate
    site, before, section = (
        sites[notes.site_number[own.sites(states[name])]]
        for name in ("site", "site_before", "section")
    )
    sizes, nothing = states["sizes"] & ~STALLED, np.zeros(len(site))
    gap_activity, call_activity = _activities(source, states)
    both = {
        "interval": states["interval"],
        "site": site,
        "section": section,
        "count": states["count"].astype(float),
        "is_stall": states["sizes"] & STALLED > 0,
        "is_in_span": gap_activity != Activity.COMPUTING,
    }
    gaps = PieceSums(
        site_before=before,
        variant=mix(sizes, states["work"], gap_activity),
        activity=gap_activity,
        timed=states["timed_gaps"].astype(float),
        seconds=states["gap"] * rate,
        asleep=states["asleep"] * rate,
        earlier_timed=states["earlier_timed_gaps"].astype(float),
        earlier_seconds=states["earlier_gap"] * rate,
        size=nothing,
        path=np.full(len(site), -1),
        is_declared=states["work"] > 0,
        is_shaped=states["work"] & 1 > 0,
        **both,
    )
    calls = PieceSums(
        site_before=np.full(len(site), -1),
        variant=mix(sizes, call_activity + 1),
        activity=call_activity,
        timed=states["timed_calls"].astype(float),
        seconds=states["duration"] * rate,
        asleep=nothing,
        earlier_timed=states["earlier_timed_calls"].astype(float),
        earlier_seconds=states["earlier_duration"] * rate,
        size=states["bytes"].astype(float),
        path=paths[notes.objects.path[own.objects(states["object"])]],
        is_declared=nothing > 0,
        is_shaped=nothing > 0,
        **both,
    )
    return PieceSums.join([gaps, calls.take(call_activity >= 0)])


def _summary(source: _Source, sites: Array, paths: Array) -> RankSummary:
    clock, thread = source.clock, _driver(source, source.tables["states"])
    sums, states, outliers = (
        take(source.tables[name], source.tables[name]["thread"] == thread)
        for name in ("intervals", "states", "outliers")
    )
    if np.any(np.diff(sums["time"]) <= 0):
        raise ValueError("its intervals are out of order")
    if sums["time"].max(initial=0) > (start_up := _start_up_ticks(source, states)):
        sums, outliers = (take(each, each["time"] > start_up) for each in (sums, outliers))
    states["interval"] = look_up(sums["time"], states["origin"])
    states = take(states, states["interval"] >= 0)
    length, untimed, unlisted, late = (
        sums[name] * clock.rate for name in ("length", "untimed", "unlisted", "late")
    )
    end, steps = clock.seconds(sums["time"]), _steps(source, states, len(length))
    gauges = in_seconds(source.tables["host"])
    gauges["time"] = clock.seconds(gauges["time"])
    return RankSummary(
        float(clock.seconds(source.first_ticks).min(initial=clock.start)),
        Intervals(end, length, sums["width_ns"] / 1e9, untimed, unlisted, late, steps),
        _pieces(source, states, sites, paths),
        Outliers(
            clock.seconds(outliers["time"]),
            outliers["length"] * clock.rate,
            outliers["usual"] * clock.rate,
            outliers["site_before"] > 0,
        ),
        {name: sums[name] * clock.rate for name in sums if name.startswith(PLACES)},
        _usage(sums, source),
        gauges if len(gauges["time"]) else {},
    )


@dataclass
class RecordedSummary:
    """All of a file's summaries."""

    part: FilePart
    # The job's numbers for the sites and paths, in the order in which the file defines them:
    sites: Array
    paths: Array

    def read(self) -> RankSummary:
        with reading(self.part.path):
            scanned = ScannedFile(self.part)
            tables = {name: _scanned_table(scanned, name) for name in TABLES}
            first_ticks = scanned.calls.origin[:1]
            source = _Source(scanned.file, scanned.clock, scanned.own, tables, first_ticks)
            return _summary(source, self.sites, self.paths)


@dataclass
class RecentSummary:
    """The summaries that a watcher holds of a growing file."""

    file: RankFile
    clock: Clock
    since_s: float  # all intervals that end after this are there
    sites: Array
    paths: Array

    def read(self) -> RankSummary:
        with reading(self.file.path):
            since = self.clock.ticks(np.array([self.since_s]))
            tables = {name: _held_table(self.file, name) for name in TABLES}
            for name in ("intervals", "outliers"):
                tables[name] = take(tables[name], tables[name]["time"] > since)
            own = FileNotes(self.file, Catalogue())
            source = _Source(self.file, self.clock, own, tables, since)
            return _summary(source, self.sites, self.paths)
