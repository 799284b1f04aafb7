"""Reduces one rank's profiler events to a few fragments and collectives for each step.

The host cuts its time at steps, collectives, batches and the optimizer. On a GPU each cut moves to
when the kernels launched before it were done. Time in which only communication ran is waiting.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, covered

from .operations import torch_name


class Args(msgspec.Struct, gc=False):
    correlation: int | None = None
    collective: str | None = msgspec.field(name="Collective name", default=None)
    group: str | int | None = msgspec.field(name="Process Group Name", default=None)
    group_size: int | None = msgspec.field(name="Group size", default=None)
    elements: int | None = msgspec.field(name="In msg nelems", default=None)
    dtype: str | None = None


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = ""
    name: str | None = ""
    tid: int | str | None = 0
    ts: float | None = None
    dur: float | None = None
    args: Args | None = None


ON_DEVICE = {"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"}
LAUNCHES = {"cuda_runtime", "cuda_driver", "runtime"}
ROLES = re.compile(
    r"(?P<step>ProfilerStep#\d+$)|(?P<optimizer>Optimizer\.step#)|(?P<input>enumerate\(DataLoader\))"
    r"|(?P<issue>(?:nccl|rccl|gloo|mpi|ucc|xccl):\w)|(?P<metadata>record_param_comms)|(?P<op>aten::)"
)
COMMUNICATES = re.compile(r"(?:void )?(?:nccl|rccl|msccl)\w*?Kernel_?([A-Za-z]*)")
WIDTHS = {
    "Double": 8,
    "Long": 8,
    "Half": 2,
    "BFloat16": 2,
    "Short": 2,
    "Byte": 1,
    "Char": 1,
    "Bool": 1,
}
COLUMNS = ["name", "kind", "op", "start", "duration", "step", "work"]
COLUMNS += ["group", "group_size", "tag", "stream"]
LONGEST_US = 1e18
NO_ARGS = Args()

Sorted = dict[str, list[Event]]


def _sort(events: list[Event]) -> Sorted:
    found: Sorted = defaultdict(list)
    roles: dict[tuple[str | None, str | None], list[Event]] = {}
    for event in events:
        start, length = event.ts, event.dur
        if event.ph != "X" or start is None or length is None:
            continue
        if 0 <= length < LONGEST_US and abs(start) < LONGEST_US:
            target = roles.get((event.cat, event.name))
            if target is None:
                category, name = (event.cat or "").lower(), event.name or ""
                if category in ON_DEVICE:
                    role = "transfer" if COMMUNICATES.match(name) else "kernel"
                elif category in LAUNCHES:
                    role = "launch"
                else:  # the profiler copies annotations to the device's timeline
                    match = None if category.startswith("gpu") else ROLES.match(name)
                    role = str(match.lastgroup) if match else "other"
                target = roles[event.cat, event.name] = found[role]
            target.append(event)
    return found


def _spans(events: list[Event]) -> tuple[Array, Array]:
    start = np.array([event.ts for event in events], float)
    return start, start + np.array([event.dur for event in events], float)


def _launched(events: list[Event], launches: dict[Any, float | None]) -> Array:
    times = (launches.get((event.args or NO_ARGS).correlation) or event.ts for event in events)
    return np.fromiter(times, float, len(events))


def _enclosing(events: list[Event], times: Array) -> list[Event | None]:
    events = sorted(events, key=lambda event: event.ts or 0)
    start, end = _spans(events)
    at = np.searchsorted(start, times, "right") - 1
    return [events[n] if n >= 0 and t <= end[n] else None for n, t in zip(at, times, strict=True)]


def _collectives(found: Sorted, transfers: list[Event], launched: Array) -> list[dict[str, Any]]:
    rows = []
    hosts = (_enclosing(found[role], launched) for role in ("issue", "metadata"))
    for event, issue, metadata in zip(transfers, *hosts, strict=True):
        args = event.args or NO_ARGS
        if not args.collective and metadata and metadata.args:
            args = metadata.args
        kernel = COMMUNICATES.match(event.name or "")
        said = (kernel and (issue.name if issue else kernel[1])) or event.name or ""
        name = torch_name(args.collective or said)
        rows.append(
            {
                "name": name,
                "kind": "communication",
                # No trace says whose message it is, or who the root is.
                "op": "send" if re.search("send|recv|coalesced", name) else name,
                "start": event.ts,
                "duration": event.dur,
                "work": (args.elements or 0) * WIDTHS.get(str(args.dtype), 4),
                "group": "" if args.group is None else str(args.group),
                "group_size": args.group_size,
                "stream": str(event.tid),
            }
        )
    return rows


def _steps(found: Sorted, extent: tuple[float, float]) -> tuple[Array, Array, Array]:
    """Each step's number, start and end."""
    steps = sorted({event.name: event for event in found["step"]}.values(), key=lambda e: e.ts or 0)
    if steps:
        return np.array([float(str(e.name).partition("#")[2]) for e in steps]), *_spans(steps)
    first = found["optimizer"][:1]
    ends = np.sort(_spans([e for e in found["optimizer"] if e.name == first[0].name])[1])
    ends = ends if len(ends) else np.array(extent[1:])
    return np.arange(len(ends), dtype=float), np.append(extent[0], ends[:-1]), ends


def _cuts(found: Sorted, steps: Array, calls: list[tuple[float, str]]) -> list[tuple[float, str]]:
    """When each fragment ends on the host, and what it is called."""
    cuts = [(time, "the end of the step") for time in steps.tolist()] + calls
    for role, title in (("optimizer", "the optimizer"), ("input", "the next batch")):
        start, end = _spans(found[role])
        cuts += [(time, title) for time in start.tolist()] + [(time, role) for time in end.tolist()]
    return sorted(cuts)


def fragments(events: list[Event], *, has_steps: bool = True) -> tuple[pd.DataFrame, Array]:
    """Rows of an event table, and each step's number and length.

    Fragments are alike if they have the same place in their steps, or else as many kernels.
    """
    found = _sort(events)
    busy = found["kernel"] or found["op"]
    transfers = found["transfer"] or [
        e for e in found["issue"] if not str(e.name).startswith("nccl")
    ]
    if not (busy or transfers or found["step"]):
        return pd.DataFrame({name: [] for name in COLUMNS}), np.zeros((0, 2))
    launches = {e.args.correlation: e.ts for e in found["launch"] if e.args and e.args.correlation}
    launched = _launched(transfers, launches)
    transfers, launched = [transfers[n] for n in np.argsort(launched)], np.sort(launched)
    rows, work, talk = _collectives(found, transfers, launched), _spans(busy), _spans(transfers)
    everything = np.concatenate([*work, *talk, *_spans(found["step"])])
    numbers, begins, ends = _steps(found, (everything.min(), everything.max()))

    calls = [(time, row["name"]) for time, row in zip(launched.tolist(), rows, strict=True)]
    cuts = [cut for cut in _cuts(found, ends, calls) if begins[0] < cut[0] <= ends[-1]]
    host = np.array([begins[0], *(time for time, _ in cuts)])
    times, kernels = host, np.zeros(len(cuts), int)
    if found["kernel"]:
        sent = _launched(busy, launches)
        order = np.argsort(sent)
        done = np.append(-np.inf, np.maximum.accumulate(work[1][order]))
        sent_before = np.searchsorted(sent[order], host)
        times, kernels = np.maximum(host, done[sent_before]), np.diff(sent_before)
    either = covered(np.append(work[0], talk[0]), np.append(work[1], talk[1]), times)
    own = (np.diff(times) - np.diff(either - covered(*work, times))).clip(min=0)

    step = np.searchsorted(ends, host[1:]).clip(max=len(ends) - 1)
    seen: Counter[tuple[Any, ...]] = Counter()
    for row, at in zip(rows, np.searchsorted(ends, launched).clip(max=len(ends) - 1), strict=True):
        seen[key := (at, row["group"], row["op"])] += 1
        row |= {"step": numbers[at], "tag": f"{numbers[at]} {row['op']} {seen[key]}"}
    for (_, title), at, end, length, count in zip(cuts, step, times[1:], own, kernels, strict=True):
        seen[at, title] += 1
        name = title if title in ("input", "optimizer") else f"up to {title}"
        if has_steps:
            name += f" {seen[at, title]}" * (seen[at, title] > 1)
        else:
            name = f"{count:,} kernels {name}"
        kind = "input" if title == "input" else "compute"
        rows.append({"name": name, "kind": kind, "start": end - length, "duration": length})
        rows[-1]["step"] = numbers[at]
    blank = dict.fromkeys(("op", "group", "tag", "stream"), "")
    table = pd.DataFrame([blank | row for row in rows], columns=COLUMNS)
    table = table.astype({"group_size": float, "work": float})
    table = table.assign(start=table.start / 1e6, duration=table.duration / 1e6)
    if not has_steps:
        return table.assign(step=np.nan), np.zeros((0, 2))
    return table, np.column_stack([numbers, (ends - begins) / 1e6])
