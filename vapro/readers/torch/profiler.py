"""Reads PyTorch profiler traces: Chrome's trace format, in one file for each rank."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from vapro_analysis.model.job import Job, Kind

from ...errors import InputError
from ..catalog import Catalog
from ..missing import note_missing
from ..progress import each_file
from ..reader import Head, Reader, Request
from ..tables.columns import MAX_RANKS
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
            f"{path}: nested more deeply than any trace; check what wrote it"
        ) from None
    except (msgspec.ValidationError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path}: not a profiler trace ({error}); export it again") from None


def _ranks(paths: list[Path], given: list[int | None], warnings: list[str]) -> list[int]:
    unknown = [path for path, rank in zip(paths, given, strict=True) if rank is None]
    named = ranks_from_names(unknown) if unknown else []
    if named is None and len(paths) > 1:
        raise InputError(
            f"{unknown[0]}: neither it nor its name gives the rank; name the files like rank3.json"
        )
    if named is None:
        warnings.append(f"{paths[0].name} records no rank, and is shown as one series, rank 0.")
    others = iter(named or [0])
    return [next(others) if rank is None else rank for rank in given]


def read_profiles(paths: list[Path], warnings: list[str]) -> Job:
    tables, given, size, epoch_ns = [], [], 0, None
    longest = np.zeros((0, 2))
    for path in each_file(paths):
        # Only the fragments outlive this turn of the loop, so one file is in memory at a time.
        profile = _parse(path, warnings)
        table, steps = fragments(profile.events)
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
        size, longest = max(size, distributed.world_size or 0), max(longest, steps, key=len)
        del profile
    ranks = _ranks(paths, given, warnings)
    table = pd.concat(
        [t.assign(rank=r) for t, r in zip(tables, ranks, strict=True)], ignore_index=True
    )
    if (copies := table.duplicated(["rank", "start", "name", "tag"])).any():
        warnings.append(f"{copies.sum():,} events are in more than one file, and count once.")
        table = table[~copies]
    job = Job()
    if len(table):
        talks, alone = table.kind == "communication", len(set(ranks)) == 1
        # With nobody to match, a transfer is better shown whole, beside the computation.
        table["thread"] = np.where(talks & alone, "communication " + table.stream, "")
        if alone:
            table["group_size"] = table.group_size.fillna(size or 1)
        job = read_table(table, str(paths[0]), nested=False, size=size)
        job.gaps_are_waits, (job.step_numbers, job.step_times) = True, longest.T
        for rank in job.ranks:
            rank.drivers = tuple(
                np.unique(rank.events.thread[rank.events.kind == Kind.WORK]).tolist()
            )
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
