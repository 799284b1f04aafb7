"""A job in the JSON trace format that Perfetto opens: all ranks on one clock, with the findings."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vapro_analysis.engine import aligned, analyse
from vapro_analysis.findings import Finding, site_name
from vapro_analysis.model.job import CATEGORIES, Job, Kind
from vapro_analysis.timeline import Timeline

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


def _lanes(timeline: Timeline) -> Iterator[Record]:
    job, events = timeline.job, timeline.events
    names: dict[int, str] = {}
    for lane in range(timeline.lanes):
        rank, (first, stop) = timeline.rank_of(lane), timeline.lane_bounds[lane : lane + 2]
        pid, tid = FIRST_RANK + rank.number, lane + 1
        yield _title(
            "process", pid, 0, f"rank {rank.number}" + (f" on {rank.host}" if rank.host else "")
        )
        yield _title("thread", pid, tid, f"thread {events.thread[first]}")
        gaps_are_work = timeline.active[lane] and not job.gaps_are_waits
        for piece in range(2 * first, 2 * stop):
            event, start, end = piece // 2, timeline.piece_start[piece], timeline.piece_end[piece]
            if piece % 2 == 0 and not (gaps_are_work and end > start):
                continue
            if piece % 2 and (events.kind[event] == Kind.MARK or not events.count[event]):
                continue
            state, site = int(timeline.state[piece]), job.sites[events.site[event]]
            where = names.get(state) or names.setdefault(state, site_name(timeline, piece))
            named = piece % 2 and site.operation != "phase_end"
            category = CATEGORIES[timeline.category[piece]]
            record = _span(
                site.operation if named else where, category, pid, tid, float(start), float(end)
            )
            if piece % 2:
                record["args"] = {"site": where, "work": float(events.work[event])}
            yield record


def write_perfetto(job: Job, path: Path) -> None:
    result = analyse(job)
    with path.open("w") as file:
        file.write('{"displayTimeUnit":"ms","traceEvents":[\n')
        file.write(",\n".join(map(json.dumps, _findings(result.findings))))
        if job.ranks:
            timeline = result.study.timeline if result.study else aligned(job)[0]
            file.writelines(f",\n{json.dumps(record)}" for record in _lanes(timeline))
        file.write("\n]}\n")
