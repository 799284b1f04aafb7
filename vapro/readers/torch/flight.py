"""Reads dumps of PyTorch's flight recorder, as pickles or JSON. Loading one never runs its code."""

from __future__ import annotations

import io
import json
import pickle
import re
from pathlib import Path
from typing import Any

import pandas as pd

from vapro_analysis.model.job import Issued, Job

from ...errors import InputError
from ...words import rank_list
from ..catalog import Catalog
from ..progress import each_file
from ..reader import Head, Reader, Request
from ..tables.columns import MAX_RANKS
from ..tables.files import ranks_from_names
from ..tables.job import read_table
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


def _row(call: Issued, entry: dict[str, Any], size: int) -> dict[str, Any]:
    return {
        "rank": call.rank,
        "name": f"{call.operation} at {call.site}" if call.site else call.operation,
        "op": call.operation,
        "kind": "communication",
        "start": call.time,
        "duration": max(float(entry["duration_ms"]), 0) / 1e3,
        "group": call.group,
        "group_size": size or None,
        "tag": str(call.number or ""),
        "peer": call.peer,
    }


def read_dumps(paths: list[Path], warnings: list[str]) -> Job:
    # torch appends the rank to a prefix.
    endings = [re.search(r"(\d{1,7})(?:\.[a-z]+)*$", path.name) for path in paths]
    ranks = ranks_from_names(paths) or [int(each[1]) for each in endings if each]
    if len(set(ranks)) < len(paths):
        raise InputError(
            f"{paths[0]}: the names must give each dump's rank, once; end each with it"
        )
    issued, rows = [], []
    groups: dict[str, list[int]] = {}
    dumped: set[int] = set()
    for rank, path in zip(ranks, each_file(paths), strict=False):
        try:
            dump = _load(path, warnings)
            members = {_text(n): _members(each) for n, each in dump.get("pg_config", {}).items()}
            entries = dump.get("entries", [])
            calls = [_issued(rank, entry, members) for entry in entries]
            timed = [
                (c, e)
                for c, e in zip(calls, entries, strict=True)
                if e.get("duration_ms") is not None
            ]
            rows += [_row(call, entry, len(members.get(call.group, ()))) for call, entry in timed]
        except InputError:
            raise
        except Exception as error:  # a pickle can hold anything
            problem = (
                f"not a readable flight recorder dump ({str(error)[:100] or 'it is cut short'})"
            )
            if len(paths) == 1 or (path == paths[-1] and not dumped):
                raise InputError(f"{path}: {problem}; copy it again") from None
            warnings.append(f"{path.name} is {problem}, and was left out.")
            continue
        issued += calls
        groups |= {name: each for name, each in members.items() if each}
        dumped.add(rank)
    table = pd.DataFrame(rows)
    job = (
        read_table(table.astype({"peer": float, "group_size": float}), str(paths[0]), size=None)
        if rows
        else Job()
    )
    for group in {call.group for call in issued} - set(groups):
        # Gloo lists no members.
        groups[group] = sorted(
            dumped if group == "0" else {c.rank for c in issued if c.group == group}
        )
    job.issued, job.groups, job.epoch = issued, groups, 0.0
    job.size = max([*dumped, *(rank for each in groups.values() for rank in each)]) + 1
    job.missing_ranks = sorted(set(range(job.size)) - dumped)
    job.calls = {
        str(k): int(n) for k, n in pd.Series([c.operation for c in issued]).value_counts().items()
    }
    if job.missing_ranks:
        warnings.append(f"No dump from {rank_list(job.missing_ranks)}.")
    if not rows:
        warnings.append(
            "The dumps hold no durations. Set TORCH_NCCL_ENABLE_TIMING=1 to have them judged."
        )
    return job


def _is_dump(head: Head) -> bool:
    if head.data.startswith(pickle.PROTO):
        return bool(re.search(b"entries|pg_config", head.data))
    return head.is_json and bool(re.search(r'"(pg_config|pg_status|profiling_name)"', head.text))


def _open(paths: list[Path], request: Request) -> Catalog:
    return Catalog.of(read_dumps(paths, request.warnings))


DUMPS = Reader("a dump", _is_dump, _open)
