"""Turns one rank's file into the engine's tables, all at once."""

from __future__ import annotations

import re

import numpy as np

from vapro_analysis.model.columns import Array, run_starts
from vapro_analysis.model.job import Ending, Events, Kind, Links, OpenCall, Rank
from vapro_analysis.settings import HANG_S

from ..rows import Rows, take
from .calls import call_of, classify, to_events, with_holes_after
from .chunks import RankFile
from .device import on_device, until_stall
from .links import find_links, memberships, open_link
from .measurements import LOGS, as_log, as_samples
from .notes import Catalogue, FileNotes, Notes, has_phases, kind_of
from .phases import Phases, StepRule
from .ticks import Clock, added_up, after_loss, clock_name, each_row
from .windows import LAST_ROWS, Windows

POLLS = re.compile(r"MPI_(Test\w*|Im?probe|Win_test|Parrived|Request_get_status)")
DETAILS = (
    *("program", "cpu", "kernel", "affinity", "mpi", "torch", "environment", "user", "uid"),
    "captured_collectives",
)


def _measured(file: RankFile, name: str, clock: Clock) -> Rows:
    pieces, rows = file.table(name)
    rows["ticks"] = added_up(pieces, rows["time"])
    rows["time"] = clock.seconds(rows["ticks"])
    rows["thread"], rows["after_loss"] = each_row(pieces, "thread"), after_loss(pieces)
    return rows


def _samples(file: RankFile, clock: Clock, windows: Windows | None) -> Rows:
    samples = as_samples(_measured(file, "samples", clock), file.facts)
    time = samples["time"]
    return take(samples, windows.meet(time - samples["elapsed_s"], time)) if windows else samples


def _log(file: RankFile, name: str, clock: Clock) -> Rows:
    return as_log(name, _measured(file, name, clock))


def _decode(file: RankFile, clock: Clock, own: FileNotes) -> Rows:
    """All rows, by thread and time."""
    pieces, rows = file.table("calls")
    rows["ticks"] = added_up(pieces, rows.pop("gap") + rows["duration"])
    rows["start"] = clock.seconds(rows["ticks"] - rows["duration"])
    rows["end"] = clock.seconds(rows["ticks"])
    rows["thread"], rows["after_loss"] = each_row(pieces, "thread"), after_loss(pieces)
    rows["site"], rows["object"] = own.sites(rows["site"]), own.objects(rows["object"])
    if file.has("device") or file.serves:
        rows = on_device(rows, file.serves, _log(file, "device", clock))
    return rows


def _remembered(rows: Rows, notes: Notes, windows: Windows) -> Array:
    """The rows in the windows, and those that requests and the search for hangs need."""
    call = call_of(rows)
    op = notes.site_op[rows["site"][call]]
    start, end = rows["start"][call], rows["end"][call]
    lasting = [
        mode == "persistent" or role in ("init", "finalize") for _, role, mode in notes.operations
    ]
    is_last = np.roll(rows["thread"], -LAST_ROWS)[call] != rows["thread"]
    is_last |= call >= len(call) - LAST_ROWS
    moves = np.flatnonzero(
        (rows["count"] == 0) | (notes.site_kind[rows["site"][call]] == Kind.FILE)
    )
    last_moves = call[moves[np.roll(run_starts(rows["thread"][moves]), -1)]]
    is_last |= np.isin(call, np.append(last_moves, last_moves + 1))
    is_long = end - start > HANG_S / 2
    return np.asarray(windows.meet(start, end) | np.array(lasting)[op] | is_long | is_last)


def read_rows(file: RankFile, clock: Clock, own: FileNotes, windows: Windows | None) -> Rows:
    rows = _decode(file, clock, own)
    return classify(rows, own.notes, _remembered(rows, own.notes, windows) if windows else None)


def _ending(file: RankFile, clock: Clock, catalogue: Catalogue) -> Ending | None:
    beat, calls = file.heartbeat, {}
    # In a file that is cut short, the heartbeat is from another time than the last rows.
    if not beat or "error" in beat or file.length < beat["length"]:
        return None
    for thread, site, start, number, peer, tag in beat["open_calls"]:
        if note := file.sites.get(site):
            operation = file.facts["operations"][note["op"]]
            link = open_link(operation, file.objects.get(number, {}), peer, tag, file.version)
            began = float(clock.seconds(np.array([start]))[0])
            # A failed poll stays the open call until the next, however long the rank computes.
            if not POLLS.fullmatch(operation[0]):
                call = OpenCall(began, catalogue.site(file, note), kind_of(operation), link)
                calls[file.serves.get(thread, thread)] = call
    # Near the disk budget the collector's notes of the time are dropped too.
    frozen = None if beat.get("dropped_rows") else clock.frozen
    groups = memberships(file.objects)
    if "frozen" in beat:
        since, until = clock.seconds(np.array(beat["frozen"])).tolist()
        frozen = since, until
    return Ending(clock.end, bool(beat["complete"]), frozen, calls, groups, lost_its_end(file))


def lost_its_end(file: RankFile) -> bool:
    """Whether the last rows were dropped, so that the job went on until the last heartbeat."""
    in_heartbeat = sum(piece.lost_rows + piece.rows for piece in file.last_calls())
    return bool(file.heartbeat.get("dropped_rows", 0) > file.marked_as_lost + in_heartbeat)


def bare_rank(
    file: RankFile, clock: Clock, catalogue: Catalogue, events: Events, links: Links
) -> Rank:
    """Without samples, gauges and logs."""
    facts = file.facts
    return Rank(
        int(facts["world_rank"]),
        str(facts["host"]),
        clock_name(file),
        events,
        links,
        details={name: facts[name] for name in DETAILS if name in facts},
        pid=int(facts["process"]),
        ending=_ending(file, clock, catalogue),
    )


def _as_far_as_the_device(
    file: RankFile, clock: Clock, own: FileNotes, rows: Rows
) -> tuple[Rows, dict[int, OpenCall] | None]:
    """If the GPU is stuck: the rows that it reached, and by thread the call that it is in."""
    unreached = file.facts.get("gpu_unreached")
    if not unreached or file.heartbeat.get("complete") or not file.has("device"):
        return rows, None
    if _log(file, "device", clock)["ticks"].max(initial=0) >= unreached:  # it went on
        return rows, None
    return until_stall(rows, own.notes, int(unreached))


def read_rank(
    file: RankFile,
    clock: Clock,
    catalogue: Catalogue,
    windows: Windows | None,
    rule: StepRule | None = None,
) -> Rank:
    """With `windows`, a thinned rank. The `rule` is learned from the rows unless it is given."""
    own = FileNotes(file, catalogue)
    rows = read_rows(file, clock, own, windows)
    drivers: tuple[int, ...] = ()
    rows, device_calls = _as_far_as_the_device(file, clock, own, rows)
    if has_phases(file) and len(rows["site"]):
        phases = Phases(own.notes)
        rows = phases.with_spans(rows)
        if "torch" in file.facts:
            rule = rule or phases.learn(rows)
            rows = phases.with_steps(rows, rule)
            drivers = phases.drivers(rows)
            catalogue.phases.update(
                phases.times(rows | {"weight": np.ones(len(rows["end"]))}, rule)
            )
    events = to_events(rows, own.notes)
    if len(events) and lost_its_end(file):
        events = with_holes_after(events, np.array([len(events) - 1]), np.array([clock.end]))
    rank = bare_rank(file, clock, catalogue, events, find_links(rows, own.notes)[0])
    rank.samples, rank.gauges = _samples(file, clock, windows), _log(file, "host", clock)
    rank.logs = {name: _log(file, name, clock) for name in LOGS if file.has(name)}
    rank.drivers = drivers
    if rank.ending and device_calls is not None:
        rank.ending.calls = device_calls
    rank.device = str(file.facts.get("gpu", "GPU")) if file.has("device") else None
    return rank
