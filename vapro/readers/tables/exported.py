"""Reads the tables that `vapro export` writes, which hold all that a job's analysis needs."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, each_group, label
from vapro_analysis.model.job import Events, Issued, Job, Kind, Links, Pattern, Rank, Site

from ...errors import InputError
from .columns import Cells
from .exported_sightings import from_cells

# The values of `event` in rows that are no event of their own.
SAME_CALL, RANK, JOB = "same call", "rank", "job"
WAIT = "wait"
# Changes only if an older reader would misread a table.
SIGHTINGS = "sightings"
VERSION = 1


def is_exported(headers: Iterable[object]) -> bool:
    return {"event", "order", "details"} <= {str(name).strip().lower() for name in headers}


def what_is_lacking(headers: Iterable[object]) -> list[str]:
    """A warning for a table that came from `Trace.events`, which has a row for each call."""
    names = {str(name).strip().lower() for name in headers}
    if not {"count", "function", "location"} <= names or names & {"event", "peer", "group"}:
        return []
    return [
        "This table looks like Trace.events, which lacks the calls' partners and groups, the "
        "evidence of causes, and a long job's summaries. Findings may differ, so analyse the Trace "
        "or a table from `vapro export`."
    ]


class Reader:
    def __init__(self, frame: pd.DataFrame, cells: Cells) -> None:
        frame = frame.rename(columns=lambda name: str(name).strip().lower()).dropna(how="all")
        cells.learn_decimal([frame["start"], frame["end"]])
        self.frame, self.cells = (
            frame.iloc[np.argsort(cells.numbers(frame["order"], required=True))],
            cells,
        )
        self._numbers: dict[str, Array] = {}
        self._texts: dict[str, Array] = {}

    def numbers(self, name: str) -> Array:
        if name not in self._numbers:
            self._numbers[name] = self.cells.numbers(self.frame[name])
        return self._numbers[name]

    def whole(self, name: str, rows: Array, default: int = -1) -> Array:
        return np.asarray(np.nan_to_num(self.numbers(name)[rows], nan=default), np.int64)

    def texts(self, name: str) -> Array:
        if name not in self._texts:
            codes, values = pd.factorize(self.frame[name])
            # In a text file, a quote keeps a spreadsheet from taking a name for a formula.
            quoted = "'" * (self.cells.place == "line")
            self._texts[name] = np.array(
                [*(str(v).removeprefix(quoted) for v in values), ""], object
            )[codes]
        return self._texts[name]

    def side_table(self, name: str, rows: Array) -> dict[str, Array]:
        rows = rows[self.texts("event")[rows] == name]
        table = {"time": self.numbers("start")[rows]}
        for column in (str(each) for each in self.frame if str(each).startswith(f"{name}.")):
            if not np.isnan(values := self.numbers(column)[rows]).any():
                is_time = column.endswith("_s")
                table[column.partition(".")[2]] = values if is_time else values.astype(np.int64)
        return table if len(rows) else {}

    def links(self, rows: Array, event: Array, group: Array) -> Links:
        """`event` is the event of each of the rows."""
        op, request = self.texts("op")[rows], self.whole("request", rows)
        own = np.flatnonzero((op != "") & (op != WAIT))
        ended = pd.Series(event[op == WAIT], request[op == WAIT]).reindex(request[own]).fillna(-1)
        pattern = np.array([Pattern[each.upper()] for each in op[own]], np.int8)
        at = rows[own]
        return Links(
            pattern,
            event[own],
            np.where(request[own] < 0, event[own], ended.to_numpy(np.int64)),
            group[at],
            self.whole("group_size", at),
            self.whole("group_rank", at),
            self.whole("peer", at),
            self.whole("tag", at),
            self.numbers("bytes")[at],
        )

    def read(self) -> Job:
        kinds = (
            pd.Series(self.texts("event"))
            .map({each.name.lower(): each for each in Kind})
            .to_numpy(float)
        )
        is_event, what = ~np.isnan(kinds), self.texts("event")
        facts = json.loads(self.texts("details")[what == JOB][0])
        if facts.get("version", 1) > VERSION:
            raise InputError(
                f"{self.cells.source}: a newer version of vapro exported it; upgrade vapro"
            )
        job = _job(facts)
        places = list(
            zip(*(self.texts(name) for name in ("name", "function", "location")), strict=True)
        )
        site, sites = pd.factorize(pd.Series(places, dtype=object))
        job.sites = [Site(name, function, line, ".py:" in line) for name, function, line in sites]
        path, paths = pd.factorize(pd.Series(self.texts("path")).mask(self.texts("path") == ""))
        job.paths, group = list(paths), label(self.texts("group"))
        for number, rows in each_group(self.whole("rank", np.arange(len(what)), 0).clip(min=0)):
            own, calls = rows[is_event[rows]], rows[is_event[rows] | (what[rows] == SAME_CALL)]
            if not len(own):
                continue
            events = Events(
                self.whole("thread", own),
                self.numbers("start")[own],
                self.numbers("end")[own],
                site[own],
                kinds[own].astype(np.int8),
                np.nan_to_num(self.numbers("work")[own]),
                self.whole("count", own, 1),
                path[own],
                self.numbers("step")[own],
                self.whole("shape", own, 0).astype(np.uint32),
                np.nan_to_num(self.numbers("lag_s")[own]).astype(np.float32),
            )
            if not np.all(events.end >= events.start):
                raise ValueError("an event ends before it starts")
            details = json.loads(self.texts("details")[rows[what[rows] == RANK][0]])
            logs = {name: self.side_table(name, rows) for name in details.pop("logs")}
            job.ranks.append(
                Rank(
                    number,
                    self.texts("host")[own[0]] or None,
                    details.pop("clock"),
                    events,
                    self.links(calls, np.cumsum(is_event[calls]) - 1, group),
                    self.side_table("sample", rows),
                    self.side_table("gauge", rows),
                    logs=logs,
                    drivers=tuple(details.pop("drivers")),
                    device=details.pop("device"),
                    pid=details.pop("pid", 0),
                    role=self.texts("role")[own[0]],
                    details=details,
                )
            )
            if len(sighted := rows[what[rows] == SIGHTINGS]):
                job.sightings[number] = from_cells(self.texts("details")[sighted])
        job.missing_ranks = sorted(
            {*job.missing_ranks, *facts["ranks"]} - {r.number for r in job.ranks}
        )
        return job


def _job(facts: dict[str, Any]) -> Job:
    job = Job(**{name: facts[name] for name in Job.PLAIN_FIELDS if name in facts})
    job.step_numbers, job.step_times = np.array(facts["steps"], float)
    job.issued = [Issued(**each) for each in facts["issued"]]
    if facts["totals"]:
        job.totals = pd.DataFrame(facts["totals"])
    return job


def read_exported(frame: pd.DataFrame, cells: Cells) -> Job:
    try:
        return Reader(frame, cells).read()
    except InputError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"{cells.source}: parts of this exported table are missing ({error!r}); export it "
            "again, or remove its `event` column to read it as a plain table"
        ) from None
