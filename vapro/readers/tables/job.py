"""Reads an event table: any tool's timings, one row for each thing that a rank did."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, each_group, label
from vapro_analysis.model.job import Events, Job, Links, Rank, Site

from ...errors import InputError
from ..missing import note_missing
from ..rows import Rows
from .clocks import zero_as_unix_time
from .events import BLOCKING, STEP_WAIT, LaidOut, in_order, lay_rows, with_step_waits
from .evidence import readings_of
from .rows import EVIDENCE, Coded, check_span, column

# A rank's number beyond this says nothing about how many ranks there are.
MAX_MISSING = 1 << 20


def table_rank(
    number: int, host: str, role: str, has_starts: bool, events: Events, links: Links
) -> Rank:
    # Without a start, or without a host, every rank keeps its own time.
    clock = host if host and has_starts else f"rank {number}"
    return Rank(number, host or None, clock, events, links, role=role)


def _add_ranks(rows: Rows, values: dict[str, list[Any]], laid: LaidOut, job: Job) -> None:
    rank, host, role = (column(rows, name)[laid.row] for name in ("rank", "host", "role"))
    evidence = {name: rows[name][laid.row] for name in EVIDENCE if name in rows}
    by_rank = dict(each_group(rank[laid.links.post]))
    for number, own in each_group(rank):
        links = laid.links.take(by_rank.get(number, own[:0]))
        links.post -= own[0]
        links.done -= own[0]
        texts = values["host"][host[own[0]]], values["role"][role[own[0]]]
        found = table_rank(number, *texts, "start" in rows, laid.events.take(own), links)
        given = readings_of(found.events, {name: each[own] for name, each in evidence.items()})
        found.samples, found.gauges, found.logs = given.samples, given.gauges, given.logs
        job.ranks.append(found)


def add_totals(job: Job, calls: Array, enclosing: int, gaps_s: float, timed_s: float) -> None:
    """The arguments are as in `LaidOut`, for the whole job."""
    for site, total in zip(job.sites, calls.tolist(), strict=False):
        if total and site.operation != STEP_WAIT:
            job.calls[site.operation] = job.calls.get(site.operation, 0) + int(total)
    if enclosing:
        job.warnings.append(
            f"{enclosing:,} rows enclose others in time, and were left out. Only the inner rows "
            "were analysed."
        )
    elif len(job.ranks) > 1:
        # A source that times its computation has more likely left out waiting than work.
        job.gaps_are_waits |= gaps_s < timed_s


def read_table(
    table: pd.DataFrame, source: str, *, nested: bool = True, size: int | None = 0
) -> Job:
    """The table is one that `tidy` gave. `size` is the number of ranks, if it is known, and
    None where a rank may rightly have no rows."""
    if table.empty:
        raise InputError(f"{source}: it has no rows; add one for each timed piece of code")
    job, coded = Job(), Coded.of(table, source)
    rows, sites = coded.rows, [*coded.values["site"], (STEP_WAIT, BLOCKING)]
    if "start" in rows and rows["start"].dtype.kind == "i":
        job.epoch = int(rows["start"].min()) / 1e9
        rows["start"] = (rows["start"] - rows["start"].min()) / 1e9
    elif "start" in rows:
        job.epoch = zero_as_unix_time(rows["start"].min())
    check_span(rows["duration"].max(), np.ptp(rows["start"]) if "start" in rows else 0, source)
    if np.ptp(rows["rank"]) and not np.any(rows["kind"] == BLOCKING):
        rows, job.gaps_are_waits = with_step_waits(rows, len(sites) - 1), True
    rows, thread = in_order(rows)
    # Numbered in order of rank and time, these do not depend on the order of the table's rows.
    rows["site"], used = pd.factorize(rows["site"])
    rows |= {name: label(rows[name]) for name in ("thread", "group", "tag") if name in rows}
    job.sites, job.paths = [Site(sites[each][0]) for each in used], coded.values["path"]
    laid = lay_rows(rows, thread, job.paths.index(""), nested=nested)
    _add_ranks(rows, coded.values, laid, job)
    add_totals(job, laid.calls, laid.enclosing, laid.gaps_s, laid.timed_s)
    if size is not None:
        note_missing(job, max(size, min(job.ranks[-1].number, MAX_MISSING)))
    return job
