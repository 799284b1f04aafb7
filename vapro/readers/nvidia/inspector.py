"""Reads the files of NCCL's Inspector plugin, which times collectives even inside CUDA graphs.

The time between a rank's collectives is taken for its computation.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, occurrence
from vapro_analysis.model.job import Job

from ...errors import InputError
from ..catalog import Catalog
from ..collectives import ends_before, even_ends, meetings
from ..progress import each_file
from ..reader import Head, Reader, Request
from ..tables.job import read_table
from ..torch.operations import torch_name
from .inspector_records import read_records
from .launches import launches_of

# If more of the records than this share follow a gap in their numbers, a warning says so.
MISSING_SHARE = 0.1
# Times are too coarse to use if this share of the records was written along with the one before,
# or if the ranks' times for one collective differ by this share of the time between two.
BATCHED_SHARE, ROUGH_SHARE = 0.1, 0.1
EXACT_TIMES = "Set NCCL_INSPECTOR_DUMP_VERBOSE=1, which records when each collective ended."


@dataclass
class Worker:
    """One GPU's records, in the order in which they were written."""

    rows: pd.DataFrame
    span: tuple[float, float]  # that of its communicators, so that their members stay together


def _workers(records: pd.DataFrame) -> list[Worker]:
    """A process with several GPUs has several places in each of its communicators."""
    by_group = records.groupby(["host", "pid", "group"])
    records = records.assign(gpu=by_group["place"].rank("dense"))
    spans = records.groupby("group").noticed.agg(["min", "max"])
    workers = []
    for _, rows in records.groupby(["host", "pid", "gpu"]):
        own = spans.loc[rows.group.unique()]
        workers.append(Worker(rows, (float(own["min"].min()), float(own["max"].max()))))
    return workers


def _ranks(workers: list[Worker], warnings: list[str]) -> tuple[list[int], int]:
    """Their places in the largest communicator that they all use, and its size."""
    places = [each.rows.groupby("group")[["place", "group_size"]].first() for each in workers]
    common = sorted(set.intersection(*(set(each.index) for each in places)))
    if common:
        world = str(places[0].group_size[common].idxmax())
        ranks = [int(each.place[world]) for each in places]
        if len(set(ranks)) == len(workers):
            return ranks, int(places[0].group_size[world])
    warnings.append(
        "No communicator contains all ranks, so the ranks are numbered by host and process."
    )
    return list(range(len(workers))), len(workers)


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """One rank's rows by time, each with the number of calls that were `skipped` before it."""
    rows = rows.sort_values("noticed", kind="stable")
    previous = rows.groupby(["group", "op", "is_message"]).number.shift()
    skipped = (rows.number - previous - 1).fillna(0).clip(lower=0).astype(int)
    # A replayed graph may repeat its numbers.
    repeat = occurrence(rows.groupby(["group", "op", "number"]).ngroup().to_numpy())
    tag = rows.number.astype(str) + " " + repeat.astype(str)
    return rows.assign(skipped=skipped, tag=tag.where(~rows.is_message, ""))


def _computation(calls: pd.DataFrame) -> pd.DataFrame:
    """A row for the time before each call. Only stretches with equal neighbours are alike."""
    reached = (calls.start + calls.duration).groupby(calls["rank"]).cummax()
    begin = reached.groupby(calls["rank"]).shift()
    size = 2 ** np.round(np.log2(calls.work.clip(lower=1)))
    name = "up to " + calls["name"] + size.map({n: f" of about {n:,.0f} bytes" for n in set(size)})
    unseen = ", past " + calls.skipped.astype(str) + " more"
    rows = calls[["rank", "host"]].assign(
        name=name.where(calls.skipped == 0, name + unseen),
        kind="compute",
        start=begin,
        duration=calls.start - begin,
    )
    return rows[rows.duration > 0]


def _is_coarse(calls: pd.DataFrame, meeting: Array) -> bool:
    """Whether the times are mostly those at which a thread woke up to write."""
    since = calls.groupby(["rank", "group"]).noticed.diff()
    is_batched = (since < calls.duration / 2) & ~calls.is_message
    late = calls.noticed - calls.noticed.groupby(meeting).transform("mean")
    unsteady = (late - late.groupby([calls["rank"], calls.group]).transform("median")).abs()
    is_rough = unsteady.mean() > ROUGH_SHARE * since.mean() / 2
    return bool(calls.is_written.any() and (is_batched.mean() > BATCHED_SHARE or is_rough))


def _free_s(calls: pd.DataFrame, meeting: Array) -> float:
    """The mean time from a collective's end until the first rank reaches the next, or NaN."""
    calls = calls.assign(longest=calls.duration.groupby(meeting).transform("max"))
    free = []
    for _, own in calls.groupby("rank"):
        batch = (own.noticed.diff() > own.noticed.diff().mean() / 2).cumsum()
        # When the first batch began is not known, and the last may be cut short.
        full = own[(batch > 0) & (batch < max(batch.max(), 2))]
        if len(full) and np.ptp(own.noticed) > own.duration.max():
            span_s = full.noticed.max() - own.noticed[batch == 0].max()
            free.append((span_s - full.longest.sum()) / len(full))
    return float(np.median(free)) if free and np.median(free) > 0 else np.nan


def _ends(calls: pd.DataFrame, warnings: list[str]) -> Array | None:
    meeting = meetings(calls.op, calls.group, calls.tag)
    columns = calls.noticed.to_numpy(), calls.duration.to_numpy(), calls["rank"].to_numpy(), meeting
    if not _is_coarse(calls, meeting):
        return ends_before(*columns)
    if np.isnan(free_s := _free_s(calls, meeting)):
        warnings.append(f"The records do not say when their collectives ran. {EXACT_TIMES}")
        return None
    warnings.append(
        "The records were written in batches, so vapro cannot see computation that is equally "
        f"slow on all ranks. {EXACT_TIMES}"
    )
    return even_ends(*columns, free_s)


def _job(source: str, workers: list[Worker]) -> Job:
    warnings: list[str] = []
    ranks, size = _ranks(workers, warnings)
    own = [_in_order(each.rows).assign(rank=n) for each, n in zip(workers, ranks, strict=True)]
    calls = pd.concat(own, ignore_index=True)
    names = calls.op.map({each: torch_name(each) for each in calls.op.unique()})
    # Messages are not matched: the two ends number them apart.
    calls = calls.assign(name=names, op=names.mask(calls.is_message, "send"), kind="communication")
    epoch = float(calls.noticed.min())
    calls["noticed"] -= epoch
    if (ends := _ends(calls, warnings)) is None:
        return Job(calls=dict(Counter(names)), warnings=warnings, size=size)
    calls["start"] = ends - calls.duration
    calls = calls.sort_values(["rank", "start"], kind="stable")
    columns = ["rank", "host", "name", "kind", "op", "start", "duration", "work", "group"]
    table = calls[[*columns, "group_size"]].assign(tag=calls.op + " " + calls.tag)
    table = pd.concat([table, _computation(calls)], ignore_index=True)
    job = read_table(table, source, nested=False, size=size)
    job.epoch, job.gaps_are_waits, job.calls = epoch, True, dict(Counter(names))
    if np.mean(calls.skipped > 0) > MISSING_SHARE:
        warnings.append(
            "Many collectives were not written, and waiting in those counts as computation. Lower "
            "NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS and "
            "NCCL_INSPECTOR_DUMP_MIN_SIZE_BYTES."
        )
    job.warnings[:0] = warnings
    return job


def _open(paths: list[Path], request: Request) -> Catalog:
    tables = [read_records(path, request.warnings) for path in each_file(paths)]
    if not (tables := [table for table in tables if len(table)]):
        raise InputError(
            f"{paths[0]}: the file has no readable collective; check that the job ran one"
        )
    records = pd.concat(tables, ignore_index=True).drop_duplicates()
    return launches_of(_workers(records), partial(_job, str(paths[0])))


def _is_inspectors(head: Head) -> bool:
    marks = ('"inspector_output_format_version"', '"coll_exec_time_us"')
    # A job's own log may quote a record, far down.
    return any(mark in head.text[:4000] for mark in marks)


INSPECTOR_FILES = Reader(
    "a file of NCCL Inspector", _is_inspectors, _open, has_launches=True, gives_way=True
)
