"""Reads dumps of PyTorch's flight recorder, as pickles or JSON. Loading one never runs its code."""

from __future__ import annotations

import io
import json
import math
import pickle
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from vapro_analysis.model.job import Issued, Job

from ...errors import InputError
from ...words import rank_list
from ..catalog import Catalog
from ..collectives import ends_after, meetings
from ..progress import each_file
from ..reader import MAX_RANKS, Head, Reader, Request
from ..tables.files import ranks_from_names
from ..tables.job import read_table
from ..tables.rows import LONGEST_S
from ..text import decode, read_bytes
from .operations import torch_name


# The C unpickler allocates whatever a file's memo index asks for.
class _DataOnly(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it refers to the code {module}.{name}")


def _load(path: Path, warnings: list[str]) -> dict[str, Any]:
    data = read_bytes(path, warnings)
    dump = _DataOnly(io.BytesIO(data)).load() if data[:1] == b"\x80" else json.loads(decode(data))
    if not isinstance(dump, dict) or not {"entries", "pg_config"} & set(dump):
        raise ValueError("it has no entries")
    return dump


def _members(config: dict[str, Any]) -> list[int]:
    ranks = config.get("ranks", "")
    found = [int(each) for each in (re.findall(r"\d+", ranks) if isinstance(ranks, str) else ranks)]
    return [rank for rank in found if 0 <= rank < MAX_RANKS]


def _text(value: Any, depth: int = 2) -> str:
    """Bounded, since a pickle can share one list a billion times over."""
    if isinstance(value, list | tuple) and depth:
        return (", " if depth == 2 else "x").join(_text(each, depth - 1) for each in value[:16])
    return str(value)[:200] if isinstance(value, str | int | float) else ""


def _issued(rank: int, entry: dict[str, Any], members: dict[str, list[int]]) -> Issued:
    group = _text(entry["process_group"][0] if "process_group" in entry else entry["pg_id"])
    title = _text(entry.get("profiling_name", ""))
    name, ends = torch_name(title), re.search(r"(\d+) *(?:->|<-) *(\d+)", title)
    is_message = bool(entry.get("is_p2p")) or name in ("send", "recv")
    among = members.get(group, [])
    partners = [among[n] for n in map(int, ends.groups()) if n < len(among)] if ends else []
    # Only these need the same size on every rank.
    alike = name in ("all_reduce", "broadcast", "reduce")
    frames = [
        each
        for each in (entry.get("frames") or [])[:200]
        if "/torch/" not in _text(each.get("filename"))
    ]
    return Issued(
        rank=rank,
        group=group,
        number=None if is_message else int(entry.get("collective_seq_id", entry.get("seq_id", 0))),
        operation=name,
        arguments=f"{_text(entry.get('input_sizes'))} {_text(entry.get('input_dtypes'))}".strip()
        * alike,
        time=float(entry.get("time_created_ns") or 0) / 1e9,
        is_open=not entry.get("retired") and entry.get("state") != "completed",
        peer=next((each for each in partners if each != rank), None),
        site=f"{Path(_text(frames[0].get('filename'))).name}:{_text(frames[0].get('line'))}"
        if frames
        else "",
    )


@dataclass
class Dump:
    """What one rank's file says."""

    rank: int
    calls: list[Issued]
    seconds: list[float]  # for each call; NaN if it was not timed
    members: dict[str, list[int]]
    # The rank numbers its groups for itself. For each number:
    group_names: dict[str, str]
    last_completed: dict[str, int]


def _seconds(entry: dict[str, Any]) -> float:
    given = entry.get("duration_ms")
    return math.nan if given is None else max(float(given), 0) / 1e3


def _read_dump(path: Path, rank: int, warnings: list[str]) -> Dump:
    dump = _load(path, warnings)
    members = {_text(name): _members(each) for name, each in dump.get("pg_config", {}).items()}
    entries, status = dump.get("entries", []), dump.get("pg_status", {})
    calls = [_issued(rank, entry, members) for entry in entries]
    if not all(0 <= call.time < LONGEST_S and 0 <= (call.number or 0) < 2**62 for call in calls):
        raise ValueError("a time or a sequence number is impossible")
    names = {_text(e.get("pg_id")): call.group for e, call in zip(entries, calls, strict=True)}
    completed = {
        _text(number): int(each.get("last_completed_collective", -1))
        for number, each in status.items()
    }
    return Dump(rank, calls, [_seconds(entry) for entry in entries], members, names, completed)


def _ranks(paths: list[Path]) -> list[int]:
    # torch appends the rank to a prefix.
    endings = [re.search(r"(\d{1,7})(?:\.[A-Za-z]+2?)*$", path.name) for path in paths]
    ranks = ranks_from_names(paths) or [int(each[1]) for each in endings if each]
    if len(set(ranks)) < len(paths):
        raise InputError(
            f"{paths[0]}: the file names do not give each dump a different rank; end each name "
            "with its rank, as in dump_3"
        )
    return ranks


def _readable_dumps(paths: list[Path], warnings: list[str]) -> list[Dump]:
    dumps = []
    for rank, path in zip(_ranks(paths), each_file(paths), strict=False):
        try:
            dumps.append(_read_dump(path, rank, warnings))
        except InputError:
            raise
        except Exception as error:  # a pickle can hold anything
            reason = str(error)[:100] or "it is cut short"
            problem = f"not a readable flight recorder dump ({reason})"
            if path == paths[-1] and not dumps:
                raise InputError(f"{path}: {problem}; copy it again") from None
            warnings.append(f"{path.name} is {problem}, and was left out.")
    return dumps


def _unlisted(dumps: list[Dump], groups: dict[str, list[int]]) -> Iterator[Issued]:
    """The last collective that a rank completed before those that its dump lists.

    A dump may list only the open ones. What the collective was is not known.
    """
    collectives = [call for dump in dumps for call in dump.calls if call.number]
    newest = {call.group: call for call in sorted(collectives, key=lambda c: c.number or 0)}
    numbers = {name: number for dump in dumps for number, name in dump.group_names.items()}
    for dump in dumps:
        oldest = {call.group: call.number for call in reversed(dump.calls) if call.number}
        for group, latest in newest.items():
            if group in oldest:
                number = oldest[group] - 1
            elif dump.rank in groups[group] and numbers.get(group) not in dump.group_names:
                number = dump.last_completed.get(numbers.get(group, ""), 0)
            else:
                continue
            # The status also counts messages, and the rank may number this group otherwise.
            if 0 < number <= (latest.number or 0):
                yield Issued(dump.rank, group, number, "", "", latest.time, False, None, "")


def _timings(dumps: list[Dump]) -> pd.DataFrame:
    """An event table of the calls that were timed."""
    table = pd.DataFrame(
        {
            "rank": call.rank,
            "name": f"{call.operation} at {call.site}" if call.site else call.operation,
            "op": call.operation,
            "kind": "communication",
            "start": call.time,
            "duration": seconds,
            "group": call.group,
            "group_size": len(dump.members.get(call.group, ())) or math.nan,
            "tag": str(call.number or ""),
            "peer": math.nan if call.peer is None else call.peer,
        }
        for dump in dumps
        for call, seconds in zip(dump.calls, dump.seconds, strict=True)
        if seconds < LONGEST_S
    )
    if table.empty:
        return table
    # An entry's time is when the host queued the call, which may be long before a GPU ran it.
    queued, duration = table.start.to_numpy(), table.duration.to_numpy()
    meeting = meetings(table.op, table.group, table.tag)
    ends = ends_after(queued, duration, table["rank"].to_numpy(), meeting)
    return table.assign(start=ends - duration)


def read_dumps(paths: list[Path], warnings: list[str]) -> Job:
    dumps = _readable_dumps(paths, warnings)
    calls, dumped = [call for dump in dumps for call in dump.calls], {each.rank for each in dumps}
    groups = {name: each for dump in dumps for name, each in dump.members.items() if each}
    for group in {call.group for call in calls} - set(groups):
        # Gloo lists no members.
        users = {call.rank for call in calls if call.group == group}
        groups[group] = sorted(dumped if group == "0" else users)
    table = _timings(dumps)
    job = read_table(table, str(paths[0]), size=None) if len(table) else Job()
    job.issued, job.groups, job.epoch = [*calls, *_unlisted(dumps, groups)], groups, 0.0
    job.size = max([*dumped, *(rank for each in groups.values() for rank in each)]) + 1
    job.missing_ranks = sorted(set(range(job.size)) - dumped)
    job.calls = dict(Counter(call.operation for call in calls).most_common())
    if job.missing_ranks:
        warnings.append(f"No dump from {rank_list(job.missing_ranks)}.")
    if table.empty:
        warnings.append(
            "The dumps hold no durations. Set TORCH_NCCL_ENABLE_TIMING=1 to record them."
        )
    return job


def _is_dump(head: Head) -> bool:
    if head.data.startswith(pickle.PROTO):
        return bool(re.search(b"entries|pg_config", head.data))
    return head.is_json and bool(re.search(r'"(pg_config|pg_status|profiling_name)"', head.text))


def _open(paths: list[Path], request: Request) -> Catalog:
    return Catalog.of(read_dumps(paths, request.warnings))


DUMPS = Reader("a dump", _is_dump, _open)
