"""Reads Darshan logs: each rank's totals for each file, and with DXT each of its calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from darshan.backend import cffi_backend as backend

from vapro_analysis.model.job import Job

from ..tables.job import read_table

# MPI-IO's calls are made of POSIX ones, so they count only where there are no others.
LAYERS = (("POSIX", "STDIO"), ("MPI-IO",))
CALLS = {"READS": "read", "WRITES": "write", "OPENS": "open", "FSYNCS": "fsync"}
STREAMS = ("<STDIN>", "<STDOUT>", "<STDERR>")


def _records(log: Any, module: str) -> Iterator[dict[str, Any]]:
    while module in backend.log_get_modules(log) and (
        record := backend.log_get_record(log, module, dtype="dict")
    ):
        yield record


def _totals(log: Any, module: str, calls: Counter[str]) -> Iterator[dict[str, Any]]:
    for record in _records(log, module):
        values = {
            n.partition("_")[2]: v for n, v in (record["counters"] | record["fcounters"]).items()
        }
        for counter, name in CALLS.items():
            calls["f" * (module == "STDIO") + name] += max(int(values.get(counter, 0)), 0)
        began = [values.get(f"F_{each}_START_TIMESTAMP", 0) for each in ("OPEN", "READ", "WRITE")]
        yield {
            "id": str(record["id"]),
            "rank": record["rank"],
            "bytes": values["BYTES_READ"] + values["BYTES_WRITTEN"],
            "seconds": sum(values[f"F_{each}_TIME"] for each in ("READ", "WRITE", "META")),
            "start": min([each for each in began if each > 0], default=0),
            "end": max(values.get(f"F_{e}_END_TIMESTAMP", 0) for e in ("READ", "WRITE", "CLOSE")),
        }


def _segments(log: Any, module: str) -> pd.DataFrame:
    rows = [
        (
            str(r["id"]),
            r["rank"],
            r["hostname"],
            name,
            each["length"],
            each["start_time"],
            each["end_time"],
        )
        for r in _records(log, module)
        for name in ("read", "write")
        for each in r[f"{name}_segments"]
    ]
    table = pd.DataFrame(rows, columns=["id", "rank", "host", "name", "work", "start", "end"])
    return table.assign(duration=(table.end - table.start).clip(lower=0), kind="io")


def _targets(log: Any) -> dict[str, tuple[int, ...]]:
    found = {}
    for record in _records(log, "LUSTRE"):
        parts = record.get("components", [record])
        found[str(record["id"])] = tuple(
            sorted({int(n) for part in parts for n in part["ost_ids"] if n >= 0})
        )
    return found


def read(path: Path) -> Job:
    log = backend.log_open(str(path))
    if not log["handle"]:
        raise ValueError("its header is damaged, or of a version that this package does not know")
    facts = backend.log_get_job(log)
    # As text, since a table would round 64-bit numbers.
    names = {str(number): name for number, name in backend.log_get_name_records(log).items()}
    modules, calls = backend.log_get_modules(log), Counter[str]()
    layer = next((each for each in LAYERS if each[0] in modules), LAYERS[0])
    rows = [row for module in layer for row in _totals(log, module, calls)]
    totals = pd.DataFrame(rows, columns=["id", "rank", "bytes", "seconds", "start", "end"])
    totals = totals[~totals["id"].map(names).isin(STREAMS)]
    segments = _segments(log, "DXT_POSIX" if "DXT_POSIX" in modules else "DXT_MPIIO")

    job, shared = Job(), totals[totals["rank"] < 0]
    if len(segments):
        segments["path"] = segments["id"].map(names).fillna("")
        job = read_table(segments.drop(columns="end"), str(path), size=None)
        # For a file that all ranks share, only DXT says what each did.
        parts = segments[segments["id"].isin(shared["id"])].groupby(["id", "rank"], as_index=False)
        sums = {"bytes": ("work", "sum"), "seconds": ("duration", "sum")}
        totals = pd.concat([totals, parts.agg(**sums, start=("start", "min"), end=("end", "max"))])
    totals, targets = totals[totals["rank"] >= 0], _targets(log)
    hosts = dict(zip(segments["rank"], segments.host, strict=True))
    job.totals = totals.assign(
        path=[names.get(each, "") for each in totals["id"]],
        targets=totals["id"].map(lambda each: targets.get(each, ())),
        host=totals["rank"].map(hosts),
    ).reset_index(drop=True)
    job.size, job.gaps_are_waits = int(facts["nprocs"]), True
    job.calls = {name: count for name, count in calls.items() if count}
    job.epoch = facts["start_time_sec"] + facts["start_time_nsec"] / 1e9
    job.run_s = float(np.max([facts["run_time"], *totals.end]))
    job.warnings.append(
        "A Darshan log holds only IO, so computation and communication are not judged."
    )
    if (
        summed := shared[~shared["id"].isin(segments["id"])]
    ).seconds.sum() > totals.seconds.sum() / 10:
        job.warnings.append(
            f"For {len(summed):,} shared files it has only the sum over all ranks. Record with "
            "DXT_ENABLE_IO_TRACE=1 or DARSHAN_DISABLE_SHARED_REDUCTION=1 to tell them apart."
        )
    if partial := [name for name, module in modules.items() if module["partial_flag"]]:
        job.warnings.append(
            f"Darshan ran out of memory for {', '.join(partial)}, and left some IO out."
        )
    return job
