"""A job in the JSON trace format that Perfetto opens: all ranks on one clock, with the findings."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import CATEGORIES, Job, Kind
from vapro_analysis.model.timeline import Timeline, event_of, is_event
from vapro_analysis.pipeline import analyze
from vapro_analysis.waiting.observation import aligned

from ..workers import spread

Record = dict[str, Any]
# Process 0 and thread 0 mean the kernel's idle task there.
FINDINGS, FIRST_RANK, FIRST_FINDING = 1, 2, 1 << 20


def _title(what: str, pid: int, tid: int, name: str) -> Record:
    return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _span(name: str, category: str, pid: int, tid: int, start: float, end: float) -> Record:
    begin = round(start * 1e6, 3)
    times = {"ts": begin, "dur": round(round(end * 1e6, 3) - begin, 3)}
    return {"ph": "X", "name": name, "cat": category, "pid": pid, "tid": tid, **times}


def _findings(findings: list[Finding]) -> Iterator[Record]:
    yield _title("process", FINDINGS, 0, "findings")
    for tid, finding in enumerate(findings, FIRST_FINDING):
        name = f"{finding.category} {finding.kind}: {finding.cause}"
        # Each is drawn above the job, and again beside its culprits.
        for pid in (FINDINGS, *(FIRST_RANK + rank for rank in finding.ranks[:64])):
            yield _title("thread", pid, tid, f"finding {tid - FIRST_FINDING + 1}")
            span = _span(name, "finding", pid, tid, finding.start_s, finding.end_s)
            yield span | {"args": asdict(finding)}


def _timelines(job: Job) -> Iterator[Timeline]:
    """One window at a time, all on the first one's clock."""
    origin = None
    for source in job.windows:
        timeline, _, _, alignment = aligned(job, source.read(), origin)
        origin = alignment.origin
        yield timeline
    if not job.windows and any(len(rank.events) for rank in job.ranks):
        yield aligned(job)[0]


def _pieces(timeline: Timeline, thread: int, pid: int, tid: int) -> Iterator[Record]:
    job, events, own = timeline.job, timeline.events, timeline.pieces_of(thread)
    gaps_are_work = timeline.active[thread] and not job.gaps_are_waits
    names: dict[int, str] = {}
    for piece in range(own.start, own.stop):
        event, start, end = event_of(piece), timeline.piece_start[piece], timeline.piece_end[piece]
        if not is_event(piece) and not (gaps_are_work and end > start):
            continue
        if is_event(piece) and (events.kind[event] == Kind.MARK or not events.count[event]):
            continue
        state, site = int(timeline.states.index[piece]), job.sites[events.site[event]]
        where = names.get(state) or names.setdefault(state, timeline.name_of(piece))
        name = site.operation if is_event(piece) and not site.is_mark else where
        record = _span(
            name, CATEGORIES[timeline.category[piece]], pid, tid, float(start), float(end)
        )
        if is_event(piece):
            record["args"] = {"site": where, "work": float(events.work[event])}
        yield record


def _threads(job: Job) -> Iterator[Record]:
    tids: dict[tuple[int, int], int] = {}
    for timeline in _timelines(job):
        for thread, number in enumerate(timeline.events.thread[timeline.first_events].tolist()):
            rank = timeline.rank_of(thread)
            pid = FIRST_RANK + rank.number
            if (pid, number) not in tids:
                tids[pid, number] = len(tids) + 1
                host = f" on {rank.host}" if rank.host else ""
                yield _title("process", pid, 0, f"rank {rank.number}{host}")
                yield _title("thread", pid, len(tids), f"thread {number}")
            yield from _pieces(timeline, thread, pid, tids[pid, number])


def write_perfetto(job: Job, path: Path) -> None:
    result = analyze(job, spread=spread)
    with path.open("w") as file:
        file.write('{"displayTimeUnit":"ms","traceEvents":[\n')
        file.write(",\n".join(map(json.dumps, _findings(result.findings))))
        file.writelines(f",\n{json.dumps(record)}" for record in _threads(job))
        file.write("\n]}\n")
