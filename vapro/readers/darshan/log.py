"""Reads Darshan logs: each rank's totals for each file, and with DXT each of its calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from darshan.backend import cffi_backend as backend

from ..reader import MAX_RANKS
from ..unpacked import unpacked
from .job import EXTREMES, SHARED, TOTALS, Log

# MPI-IO's calls are made of POSIX ones, so they count only where there are no others.
LAYERS = (("POSIX", "STDIO"), ("MPI-IO",))
CALLS = {"READS": "read", "WRITES": "write", "OPENS": "open", "FSYNCS": "fsync"}
EXTREME_COUNTERS = {"rank": "{}_RANK", "bytes": "{}_RANK_BYTES", "seconds": "F_{}_RANK_TIME"}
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
        extremes = {
            f"{who}_{what}": values[counter.format(who.upper())]
            for who in EXTREMES
            for what, counter in EXTREME_COUNTERS.items()
        }
        yield {
            **extremes,
            "variance": values["F_VARIANCE_RANK_TIME"],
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


def _read(path: Path, log: Any, warnings: list[str]) -> Log:
    facts, modules, calls = backend.log_get_job(log), backend.log_get_modules(log), Counter[str]()
    if not 0 < facts["nprocs"] <= MAX_RANKS:
        raise ValueError("its number of processes is impossible")
    names = {str(number): name for number, name in backend.log_get_name_records(log).items()}
    layer = next((each for each in LAYERS if each[0] in modules), LAYERS[0])
    rows = [row for module in layer for row in _totals(log, module, calls)]
    records = pd.DataFrame(rows, columns=[*TOTALS, *SHARED])
    if facts["nprocs"] == 1:  # it calls the files of a lone process shared
        records["rank"] = 0
    return Log(
        path=path,
        job_id=int(facts["jobid"]),
        size=int(facts["nprocs"]),
        epoch=facts["start_time_sec"] + facts["start_time_nsec"] / 1e9,
        run_s=float(facts["run_time"]),
        names=names,
        records=records[~records["id"].map(names).isin(STREAMS)],
        segments=_segments(log, "DXT_POSIX" if "DXT_POSIX" in modules else "DXT_MPIIO"),
        targets=_targets(log),
        calls=calls,
        partial_modules=[name for name, module in modules.items() if module["partial_flag"]],
        warnings=warnings,
    )


def read(path: Path) -> Log:
    warnings: list[str] = []
    with unpacked(path, warnings) as plain:
        log = backend.log_open(str(plain))
        if not log["handle"]:
            raise ValueError(
                "its header is damaged, or of a version that this package does not know"
            )
        found = _read(path, log, warnings)
        backend.log_close(log)
    return found
