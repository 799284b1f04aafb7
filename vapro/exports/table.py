"""A job as an event table, with enough beside the events to analyse it again."""

from __future__ import annotations

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, run_starts
from vapro_analysis.model.job import CATEGORIES, CATEGORY_OF_KIND, Job, Kind, Pattern, Rank

from ..readers.tables.exported import JOB, RANK, SAME_CALL, SIGHTINGS, VERSION, WAIT
from ..readers.tables.exported_sightings import as_cells

TEXTS = ["host", "name", "kind", "function", "location", "path", "role", "op", "group"]
TEXTS += ["event", "details"]
WHOLE = ["rank", "thread", "count", "step", "peer", "tag", "request", "group_size", "group_rank"]
WHOLE += ["shape"]
FIRST = ["rank", "host", "thread", "start", "end", "duration", "name", "kind", "step", "work"]
COLUMNS = list(dict.fromkeys([*FIRST, *TEXTS, *WHOLE, "bytes", "lag_s"]))
# What a spreadsheet would take for a formula, a number, a date or a truth value.
NOT_TEXT = re.compile(r"[=+\-@'\s]|[\d.,:/ eE%-]+$|(?i:true|false)$|#")


def _calls(job: Job, rank: Rank) -> pd.DataFrame:
    """A row for each event, and one more for each further message or request of the same call."""
    events, links = rank.events, rank.links
    apart = links.post != links.done
    request = np.where(apart, np.arange(len(links)), np.nan)
    ended = apart & (links.done >= 0)
    posts = {
        "at": links.post,
        "op": np.array([each.name.lower() for each in Pattern])[links.pattern],
        "group": np.char.mod("g%x", links.group),
        "group_size": links.members,
        "group_rank": links.me,
        "peer": np.where(links.peer < 0, np.nan, links.peer),
        "tag": links.tag,
        "bytes": links.size,
        "request": request,
    }
    waits = {"at": links.done[ended], "op": WAIT, "request": request[ended]}
    bare = {"at": np.setdiff1d(np.arange(len(events)), np.append(links.post, links.done))}
    table = pd.concat([pd.DataFrame(each) for each in (posts, waits, bare)], ignore_index=True)
    table = table.sort_values("at", kind="stable")
    at = table.pop("at").to_numpy(np.int64)
    first = run_starts(at)

    def of_site(part: str) -> Array:
        return np.asarray(np.array([getattr(s, part) for s in job.sites], object)[events.site[at]])

    return table.assign(
        thread=events.thread[at],
        start=np.where(first, events.start[at], events.end[at]),
        end=events.end[at],
        name=np.where(first, of_site("operation"), f"({SAME_CALL})"),
        kind=np.array(CATEGORIES)[CATEGORY_OF_KIND[events.kind[at]]],
        step=events.step[at].astype(float),
        work=events.work[at] * first,
        count=events.count[at] * first,
        function=of_site("function"),
        location=of_site("location"),
        path=np.array([*job.paths, ""], object)[events.path[at]],
        role=rank.role,
        shape=np.where(events.shape[at] > 0, events.shape[at], np.nan),
        lag_s=np.where(events.lag[at] > 0, events.lag[at].astype(float), np.nan),
        event=np.where(
            first, np.array([each.name.lower() for each in Kind])[events.kind[at]], SAME_CALL
        ),
    )


def _aside(event: str, time: Array, **columns: Any) -> pd.DataFrame:
    fixed = {"name": f"({event})", "kind": "compute", "count": 0, "event": event}
    return pd.DataFrame({"start": time, "end": time, **fixed, **columns})


def _rank_rows(job: Job, rank: Rank) -> pd.DataFrame:
    facts = {
        "clock": rank.clock,
        "drivers": rank.drivers,
        "device": rank.device,
        "pid": rank.pid,
        "logs": list(rank.logs),
    }
    parts = [
        _calls(job, rank),
        _aside(RANK, rank.events.start[:1], details=json.dumps(rank.details | facts)),
    ]
    if sighted := job.sightings.get(rank.number):
        cells = as_cells(sighted.read())
        parts.append(_aside(SIGHTINGS, np.repeat(rank.events.start[:1], len(cells)), details=cells))
    for name, table in {"sample": rank.samples, "gauge": rank.gauges, **rank.logs}.items():
        if len(table.get("time", ())):
            columns = {
                f"{name}.{key}": each for key, each in table.items() if key not in ("time", "ticks")
            }
            parts.append(_aside(name, table["time"], **columns))
    return pd.concat(parts, ignore_index=True).assign(rank=rank.number, host=rank.host or "")


def left_out(job: Job) -> list[str]:
    """A warning, if an export of the job lacks what its findings rest on."""
    if not job.needs_summaries:
        return []
    return [
        "Only parts of this run were recorded call by call, and the export holds only those "
        "parts. To get findings for the whole run, analyse the recording itself."
    ]


def event_table(job: Job) -> pd.DataFrame:
    facts: dict[str, Any] = {"version": VERSION}
    facts |= {name: getattr(job, name) for name in Job.PLAIN_FIELDS}
    facts["warnings"] = job.warnings + left_out(job)
    facts["ranks"] = [rank.number for rank in job.ranks]
    facts["steps"], facts["issued"] = (
        [job.step_numbers.tolist(), job.step_times.tolist()],
        [asdict(each) for each in job.issued],
    )
    facts["totals"] = None if job.totals is None else job.totals.drop(columns="id").to_dict("list")
    first = job.ranks[0] if job.ranks else None
    head = _aside(JOB, first.events.start[:1] if first else np.zeros(1), details=json.dumps(facts))
    parts = [
        head.assign(rank=first.number if first else 0),
        *(_rank_rows(job, r) for r in job.ranks),
    ]
    table = pd.concat(parts, ignore_index=True)
    table = table.reindex(columns=COLUMNS + [name for name in table if name not in COLUMNS])
    table = table.assign(duration=table.end - table.start, order=np.arange(len(table)))
    whole = [name for name in WHOLE if not (table[name] % 1 > 0).any()]
    return table.astype(dict.fromkeys(whole, "Int64") | dict.fromkeys(TEXTS, "string"))


def write_parquet(job: Job, path: Path) -> None:
    event_table(job).to_parquet(path, index=False)


def write_csv(job: Job, path: Path) -> None:
    table = event_table(job)
    for name in TEXTS:
        risky = [each for each in table[name].dropna().unique() if NOT_TEXT.match(each)]
        table[name] = table[name].mask(table[name].isin(risky), "'" + table[name])
    table.to_csv(path, index=False, errors="backslashreplace")
