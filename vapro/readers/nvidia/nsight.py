"""Reads SQLite exports of Nsight Systems. Each process's GPU is a rank."""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import Job

from ...errors import InputError
from ..catalog import Catalog
from ..progress import each_file
from ..reader import MAX_RANKS, Head, Reader, Request
from ..tables.files import ranks_from_names
from ..torch.profiler import job_of_fragments
from ..torch.profiler_steps import fragments
from ..unpacked import unpacked
from .launches import launches_of
from .nsight_export import Export, Gpu

SQLITE = b"SQLite format 3\0"
REPORT_ENDINGS = (".nsys-rep", ".qdrep", ".qdstrm")
# A process with fewer kernels than this share of the busiest one's only touched the device.
STRAY_SHARE = 0.01


@dataclass
class Worker:
    path: Path
    gpu: Gpu
    epoch: float | None
    table: pd.DataFrame  # of `fragments`
    steps: Array
    has_steps: bool

    @property
    def span(self) -> tuple[float, float]:
        """Sessions at unknown times are taken to be simultaneous."""
        if self.epoch is None:
            return 0.0, float(self.table.duration.sum())
        ends = self.table.start + self.table.duration
        return self.epoch + self.table.start.min(), self.epoch + ends.max()


def _workers(path: Path, export: Export, warnings: list[str]) -> list[Worker]:
    gpus, workers = export.gpus(), []
    most = max((gpu.kernels for gpu in gpus), default=0)
    for gpu in (gpu for gpu in gpus if gpu.kernels >= STRAY_SHARE * most):
        if gpu.rank is not None and not 0 <= gpu.rank < MAX_RANKS:
            raise ValueError(f"rank {gpu.rank} is impossible")
        events = export.events(gpu)
        has_steps = any(re.match("ProfilerStep#|Optimizer", each.name or "") for each in events)
        table, steps = fragments(events, has_steps=has_steps)
        if len(table):
            table["host"] = export.host
            workers.append(Worker(path, gpu, export.epoch, table, steps, has_steps))
    note = (
        "Collectives inside CUDA graphs count as computation, so a slow GPU and a slow network "
        "look alike. Record with --cuda-graph-trace=node."
    )
    if export.hides_graphs and note not in warnings:
        warnings.append(note)
    return workers


def _read_file(path: Path, warnings: list[str]) -> list[Worker]:
    if path.suffix in REPORT_ENDINGS:
        raise InputError(
            f"{path}: this is a report of Nsight Systems; run `nsys export --type sqlite` on it "
            "first"
        )
    with unpacked(path, warnings) as plain:
        address = f"{plain.resolve().as_uri()}?mode=ro&immutable=1"
        try:
            with closing(sqlite3.connect(address, uri=True)) as database:
                export = Export(database)
                is_export, workers = "StringIds" in export.tables, _workers(path, export, warnings)
        except (sqlite3.Error, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{path}: a damaged SQLite file ({str(error)[:100]}); export it again"
            ) from None
    if not (workers or is_export):
        raise InputError(
            f"{path}: this SQLite file is not an export of Nsight Systems; check the path"
        )
    if not workers:
        warnings.append(f"{path.name} holds no CUDA kernels, and was left out.")
    return workers


def _known_ranks(workers: list[Worker]) -> list[int] | None:
    """From MPI, or from the names of files that hold one GPU each."""
    stated = [each.gpu.rank for each in workers if each.gpu.rank is not None]
    named = ranks_from_names([each.path for each in workers]) or []
    return next((ranks for ranks in (stated, named) if len(set(ranks)) == len(workers)), None)


def _pair_by_time(tables: list[pd.DataFrame]) -> None:
    """Without steps, collectives pair by their order. A trace may begin or end inside one."""
    for operation in sorted({each for table in tables for each in table.op.unique()} - {""}):
        calls = [own for table in tables if len(own := table[table.op == operation])]
        if len({len(own) for own in calls}) == 1:
            continue
        ends = [(own.start + own.duration).to_numpy() for own in calls]
        fewest = min(ends, key=len)
        shared_end = fewest[len(fewest) // 2]
        for table in tables:
            own = table[table.op == operation]
            if len(own):
                at = int(np.argmin(np.abs(own.start + own.duration - shared_end)))
                table.loc[own.index, "tag"] = [f"{operation} {n - at}" for n in range(len(own))]


def _job(workers: list[Worker]) -> Job:
    warnings: list[str] = []
    epoch = min((each.epoch for each in workers if each.epoch is not None), default=None)
    if not (ranks := _known_ranks(workers)):
        ranks = list(range(len(workers)))
        if workers[1:]:
            warnings.append("The export records no ranks, so they are numbered by file and by GPU.")
    tables = [
        each.table.assign(rank=rank, start=each.table.start + ((each.epoch or 0) - (epoch or 0)))
        for each, rank in zip(workers, ranks, strict=True)
    ]
    if not any(each.has_steps for each in workers):
        _pair_by_time(tables)
        kernels = sum(each.gpu.kernels for each in workers)
        warnings.append(
            f"No NVTX range marks the steps, so the {kernels:,} kernels are grouped by the "
            "collectives between them. Put a range named `step` around each iteration."
        )
    steps = max((each.steps for each in workers), key=len)
    table = pd.concat(tables, ignore_index=True)
    job = job_of_fragments(table, steps, max(ranks) + 1, str(workers[0].path))
    job.epoch = epoch
    job.warnings[:0] = warnings
    return job


def _by_number(path: Path) -> list[str]:
    return [part.zfill(20) for part in re.split(r"(\d+)", str(path))]


def _open(paths: list[Path], request: Request) -> Catalog:
    paths = sorted(paths, key=_by_number)
    workers = [each for path in each_file(paths) for each in _read_file(path, request.warnings)]
    if not workers:
        raise InputError(
            f"{paths[0]}: the export has no CUDA kernels; record with `--trace=cuda,nvtx`"
        )
    # Numbered files may be several runs on one host, but clocks alone must not part a job.
    if len({each.path for each in workers}) == len({each.table.host.iloc[0] for each in workers}):
        return Catalog.of(_job(workers))
    return launches_of(workers, _job)


def _is_export(head: Head) -> bool:
    return head.data.startswith(SQLITE) and bool(re.search(b"StringIds|CUPTI_ACTIVITY", head.data))


def _may_be_nsights(head: Head) -> bool:
    return head.data.startswith(SQLITE) or head.path.suffix in REPORT_ENDINGS


NSIGHT_EXPORTS = Reader(
    "an export of Nsight Systems", _is_export, _open, has_launches=True, gives_way=True
)
# These are tried last, mostly to say what they are.
OTHER_DATABASES = Reader("a database", _may_be_nsights, _open, has_launches=True, gives_way=True)
