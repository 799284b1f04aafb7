"""Makes one job of a Darshan log, or of the logs that its processes wrote one each."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.job import Job

from ..tables.job import read_table

TOTALS = ["id", "rank", "bytes", "seconds", "start", "end"]
# For a file that all ranks share, a record also has these.
EXTREMES = ("slowest", "fastest")
SHARED = [f"{who}_{what}" for who in EXTREMES for what in ("rank", "bytes", "seconds")]
SHARED += ["variance"]


@dataclass
class Log:
    path: Path
    job_id: int
    size: int
    epoch: float
    run_s: float
    # By record id, which is text, since a table would round 64-bit numbers:
    names: dict[str, str]
    targets: dict[str, tuple[int, ...]]
    records: pd.DataFrame  # TOTALS and SHARED. A shared file's rank is negative.
    segments: pd.DataFrame  # each call, with DXT
    calls: Counter[str]
    partial_modules: list[str]
    warnings: list[str]


def joined(logs: list[Log]) -> Log:
    """For logs of one process each. These become ranks, in the order in which they started."""
    logs = sorted(logs, key=lambda log: log.epoch)
    epoch = logs[0].epoch

    def moved(table: pd.DataFrame, rank: int) -> pd.DataFrame:
        delay = logs[rank].epoch - epoch
        return table.assign(rank=rank, start=table.start + delay, end=table.end + delay)

    def together(tables: list[pd.DataFrame]) -> pd.DataFrame:
        parts = [moved(table, rank) for rank, table in enumerate(tables) if len(table)]
        return pd.concat(parts or tables[:1], ignore_index=True)

    note = (
        f"Each of the {len(logs):,} logs of job {logs[0].job_id} is one rank. The ranks are "
        "numbered in the order in which they started."
    )
    return replace(
        logs[0],
        size=len(logs),
        run_s=max(log.epoch - epoch + log.run_s for log in logs),
        names={key: name for log in logs for key, name in log.names.items()},
        targets={key: each for log in logs for key, each in log.targets.items()},
        records=together([log.records for log in logs]),
        segments=together([log.segments for log in logs]),
        calls=sum((log.calls for log in logs), Counter[str]()),
        partial_modules=sorted({name for log in logs for name in log.partial_modules}),
        warnings=[note, *(warning for log in logs for warning in log.warnings)],
    )


def _from_segments(segments: pd.DataFrame) -> pd.DataFrame:
    return segments.groupby(["id", "rank"], as_index=False).agg(
        bytes=("work", "sum"),
        seconds=("duration", "sum"),
        start=("start", "min"),
        end=("end", "max"),
    )


def _from_extremes(shared: pd.DataFrame, size: int) -> list[pd.DataFrame]:
    """The slowest and the fastest rank's own part of each file, and the others' mean part.

    The others' parts of all files are one row for each rank, whose `spread_s` is its uncertainty.
    """
    known = []
    for who in EXTREMES:
        own = {what: shared[f"{who}_{what}"] for what in ("rank", "bytes", "seconds")}
        known.append(shared[TOTALS].assign(**own))
    known[1] = known[1][known[1]["rank"] != known[0]["rank"]]
    named = pd.concat(known)
    named = named[named["rank"].between(0, size - 1)]
    sums = named.assign(count=1, squares=named.seconds**2).groupby(level=0)
    taken = sums[["count", "bytes", "seconds", "squares"]].sum().reindex(shared.index, fill_value=0)
    others = (size - taken["count"]).clip(lower=1)
    rest = (shared[["bytes", "seconds"]] - taken[["bytes", "seconds"]]).clip(lower=0)
    rest = rest.div(others, axis=0)
    squares = size * (shared.variance + (shared.seconds / size) ** 2) - taken.squares
    # A rank that is slow on one file tends to be so on all, so the deviations add up.
    rest["spread_s"] = np.sqrt((squares / others - rest.seconds**2).clip(lower=0))
    not_theirs = rest.loc[named.index].groupby(named["rank"].to_numpy()).sum()
    means = (rest.sum() - not_theirs.reindex(range(size), fill_value=0)).clip(lower=0)
    largest = shared.iloc[int(np.argmax(rest.seconds.to_numpy()))]
    means = means.assign(rank=means.index, id=largest["id"], start=largest.start, end=largest.end)
    return [named, means]


def _totals(log: Log, warnings: list[str]) -> pd.DataFrame:
    records, segments = log.records, log.segments
    shared, parts = records[records["rank"] < 0], [records.loc[records["rank"] >= 0, TOTALS]]
    if len(segments):
        parts.append(_from_segments(segments[segments["id"].isin(shared["id"])]))
    summed = shared[~shared["id"].isin(segments["id"])]
    if len(summed):
        parts += _from_extremes(summed, log.size)
    if summed.seconds.sum() > records.seconds.sum() / 10:
        warnings.append(
            f"For {len(summed):,} shared files, the log has only the slowest rank, the fastest "
            "rank and the total. To see every rank, record with DXT_ENABLE_IO_TRACE=1 or "
            "DARSHAN_DISABLE_SHARED_REDUCTION=1."
        )
    totals = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    hosts = dict(zip(segments["rank"], segments.host, strict=True))
    return totals.assign(
        spread_s=totals["spread_s"].fillna(0) if "spread_s" in totals else 0.0,
        path=[log.names.get(each, "") for each in totals["id"]],
        targets=totals["id"].map(lambda each: log.targets.get(each, ())),
        host=totals["rank"].map(hosts),
    )


def job_of(log: Log) -> Job:
    job, segments = Job(), log.segments
    if len(segments):
        rows = segments.assign(path=segments["id"].map(log.names).fillna(""))
        job = read_table(rows.drop(columns="end"), str(log.path), size=None)
    job.warnings += log.warnings
    job.warnings.append(
        "A Darshan log holds only IO, so computation and communication are not judged."
    )
    job.totals = _totals(log, job.warnings)
    job.size, job.gaps_are_waits, job.epoch = log.size, True, log.epoch
    job.calls = {name: count for name, count in log.calls.items() if count}
    job.run_s = float(np.max([log.run_s, *job.totals.end]))
    if log.partial_modules:
        job.warnings.append(
            f"Darshan ran out of memory for {', '.join(log.partial_modules)}, so some IO is "
            "missing from the log."
        )
    return job
