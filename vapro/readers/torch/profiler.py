"""Reads PyTorch profiler traces: Chrome's trace format, in one file for each rank."""

from __future__ import annotations

import itertools
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import Job, Kind

from ...errors import InputError
from ..catalog import Catalog
from ..missing import note_missing
from ..progress import each_file
from ..reader import MAX_RANKS, Head, Reader, Request
from ..tables.files import ranks_from_names
from ..tables.job import read_table
from ..text import decode, read_bytes
from .profiler_steps import Event, fragments


class Distributed(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None


class Profile(msgspec.Struct):
    events: list[Event] = msgspec.field(name="traceEvents")
    distributed: Distributed | None = msgspec.field(name="distributedInfo", default=None)
    base_ns: int = msgspec.field(name="baseTimeNanoseconds", default=0)
    host_name: str = ""


def _tolerantly(path: Path, data: bytes, warnings: list[str]) -> Any:
    """The profiler does not escape all names, and a job may end while it writes."""
    text = re.sub(r'\\\\|\\(?![/"bfnrtu])', r"\\\\", decode(data))
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        cut, line = error.pos, error.lineno
    ending = "]" if text.lstrip().startswith("[") else "]}"
    for _ in range(4):  # an event ends within a few braces
        cut = text.rfind("}", 0, cut)
        try:
            found = json.loads(text[: cut + 1] + ending, strict=False)
        except json.JSONDecodeError:
            continue
        warnings.append(
            f"{path.name} is cut short or damaged at line {line:,}, and was read up to there."
        )
        return found
    raise InputError(f"{path}: not valid JSON at line {line:,}; export the trace again")


def _parse(path: Path, warnings: list[str]) -> Profile:
    data = read_bytes(path, warnings)
    try:
        try:
            return msgspec.json.decode(data, type=Profile, strict=False)
        except (msgspec.DecodeError, UnicodeError):
            found = _tolerantly(path, data, warnings)
            found = {"traceEvents": found} if isinstance(found, list) else found
            return msgspec.convert(found, Profile, strict=False)
    except RecursionError:
        raise InputError(
            f"{path}: the JSON is nested too deeply to be a trace; check which program wrote it"
        ) from None
    except (msgspec.ValidationError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path}: not a profiler trace ({error}); export it again") from None


def _worker(path: Path) -> Path:
    """The profiler's handler for TensorBoard names each of a worker's traces after its time."""
    return path.with_name(re.sub(r"\.\d{10,}\.pt\.trace\.json.*", "", path.name) or path.name)


def _ranks(paths: list[Path], given: list[int | None], warnings: list[str]) -> list[int]:
    unknown = [path for path, rank in zip(paths, given, strict=True) if rank is None]
    workers = list(dict.fromkeys(map(_worker, unknown)))
    named = ranks_from_names(workers) if workers else []
    if named is None and (len(workers) > 1 or len(unknown) < len(paths)):
        raise InputError(
            f"{unknown[0]}: neither the trace nor its file name gives the rank; name the files "
            "like rank3.json"
        )
    if named is None:
        warnings.append(f"{paths[0].name} records no rank, so it is shown as rank 0.")
    found = dict(zip(workers, named or [0], strict=False))
    return [
        found[_worker(path)] if rank is None else rank
        for path, rank in zip(paths, given, strict=True)
    ]


def job_of_fragments(table: pd.DataFrame, steps: Array, size: int, source: str) -> Job:
    """`table` has the `fragments` of all ranks, and `steps` are those of one."""
    talks, alone = table.kind == "communication", table["rank"].nunique() == 1
    # With nobody to match, a transfer is better shown whole, beside the computation.
    table = table.assign(thread=np.where(talks & alone, "communication " + table.stream, ""))
    if alone:
        table["group_size"] = table.group_size.fillna(size or 1)
    job = read_table(table, source, nested=False, size=size)
    job.gaps_are_waits, (job.step_numbers, job.step_times) = True, steps.T
    for rank in job.ranks:
        rank.drivers = tuple(np.unique(rank.events.thread[rank.events.kind == Kind.WORK]).tolist())
    return job


def _longest_series(steps: list[Array], ranks: list[int]) -> Array:
    """The steps of the rank that has most. Those in several of its files count once."""
    series: dict[int, list[Array]] = defaultdict(list)
    for own, rank in zip(steps, ranks, strict=True):
        series[rank].append(own)
    joined = (pd.DataFrame(np.concatenate(own)).drop_duplicates() for own in series.values())
    return np.asarray(max(joined, key=len).to_numpy())


def _close_pauses(tables: list[pd.DataFrame], ranks: list[int], warnings: list[str]) -> None:
    """Leave out the time between the stretches for which each rank was profiled."""
    windows: dict[int, list[pd.DataFrame]] = defaultdict(list)
    for table, rank in zip(tables, ranks, strict=True):
        if len(table):
            windows[rank].append(table)
    in_order = [sorted(own, key=lambda table: table.start.min()) for own in windows.values()]
    if len({len(own) for own in in_order}) != 1:
        return
    paused_s = 0.0
    for earlier, later in itertools.pairwise(zip(*in_order, strict=True)):
        # The same for all ranks, whose clocks then agree as well as they did.
        pause_s = min(
            after.start.min() - (before.start + before.duration).max()
            for before, after in zip(earlier, later, strict=True)
        )
        if pause_s > 0:
            paused_s = pause_s  # the earlier stretch has been moved already
            for table in later:
                table["start"] -= pause_s
    if paused_s:
        warnings.append(
            f"The job was profiled {len(in_order[0]):,} times. The {paused_s:,.1f} s between "
            "those stretches are left out of all times."
        )


def read_profiles(paths: list[Path], warnings: list[str]) -> Job:
    tables, given, size, epoch_ns = [], [], 0, None
    steps = []
    for path in each_file(paths):
        # Only the fragments outlive this turn of the loop, so one file is in memory at a time.
        profile = _parse(path, warnings)
        table, own_steps = fragments(profile.events)
        distributed = profile.distributed or Distributed()
        if (
            not 0 <= (distributed.rank or 0) < MAX_RANKS
            or (distributed.world_size or 0) > MAX_RANKS
        ):
            raise InputError(f"{path}: its rank or world size is impossible; export it again")
        epoch_ns = profile.base_ns if epoch_ns is None else epoch_ns
        table["start"] += (profile.base_ns - epoch_ns) / 1e9
        tables.append(table.assign(host=profile.host_name))
        given.append(distributed.rank)
        steps.append(own_steps)
        size = max(size, distributed.world_size or 0)
        del profile
    ranks = _ranks(paths, given, warnings)
    _close_pauses(tables, ranks, warnings)
    table = pd.concat(
        [t.assign(rank=r) for t, r in zip(tables, ranks, strict=True)], ignore_index=True
    )
    if (copies := table.duplicated(["rank", "start", "name", "tag"])).any():
        warnings.append(
            f"{copies.sum():,} events are in more than one file. Each was counted once."
        )
        table = table[~copies]
    job = Job()
    if len(table):
        job = job_of_fragments(table, _longest_series(steps, ranks), size, str(paths[0]))
        # Without a base, times may count from the epoch or from the boot.
        job.epoch = epoch_ns / 1e9 if epoch_ns else 0.0 if table.start.min() > 1e9 else None
    else:
        note_missing(job, size)
    return job


def _is_profile(head: Head) -> bool:
    return head.is_json and bool(
        re.search(r'"(traceEvents|deviceProperties)"|"ph" *: *"', head.text)
    )


def _open(paths: list[Path], request: Request) -> Catalog:
    return Catalog.of(read_profiles(paths, request.warnings))


PROFILES = Reader("a profiler trace", _is_profile, _open)
