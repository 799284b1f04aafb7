"""Reads each GPU's work from the SQLite export of Nsight Systems, as profiler events."""

from __future__ import annotations

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ..torch.profiler_steps import ROLES, Args, Event

KERNELS, GRAPHS = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
LAUNCHES, RANGES = "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"
SPAN = "start / 1e3, (end - start) / 1e3"
ON_DEVICE = {
    KERNELS: "kernel",
    GRAPHS: "kernel",
    "CUPTI_ACTIVITY_KIND_MEMCPY": "memcpy",
    "CUPTI_ACTIVITY_KIND_MEMSET": "memset",
}
# A global id has the thread in its lowest bits, and the process above them.
THREAD_BITS = 24
STEP = re.compile(
    r"(?i)\W*(profiler|train|training|time|global|main)?[ _-]?(step|iter|iteration|batch)[\W_]*"
)
# What torch's emit_nvtx appends to an operation's name.
TORCH_DETAILS = re.compile(r", (seq|op_id|sizes) = .*", re.DOTALL)
# A range with another name is the main loop if it repeats this often and fills most of the time.
MIN_LOOPS, LOOP_SHARE = 5, 0.8


@dataclass(frozen=True)
class Gpu:
    """One process's use of one device."""

    process: int
    device: int
    kernels: int
    rank: int | None  # if MPI was traced


def _steps(ranges: list[Event], busy_us: float) -> list[Event]:
    """The ranges that mark iterations, named as torch's profiler names them."""
    families: dict[str, list[Event]] = defaultdict(list)
    for each in ranges:
        families[re.sub(r"\d+", "", each.name or "")].append(each)
    lengths = {name: sum(each.dur or 0 for each in own) for name, own in families.items()}
    named = [name for name in families if STEP.fullmatch(name)]
    loops = [
        name
        for name, own in families.items()
        if len(own) >= MIN_LOOPS and lengths[name] >= LOOP_SHARE * busy_us
    ]
    if not (named or loops):
        return []
    steps: list[Event] = []
    for each in families[max(named or loops, key=lengths.__getitem__)]:
        if not steps or (each.ts or 0) >= (steps[-1].ts or 0) + (steps[-1].dur or 0) * 0.99:
            steps.append(each)
    numbers = ["".join(re.findall(r"\d{1,15}", each.name or "")[:1]) for each in steps]
    if not all(numbers) or len(set(numbers)) < len(steps):
        numbers = [str(number) for number in range(len(steps))]
    return [
        Event("X", "nvtx", f"ProfilerStep#{number}", 0, each.ts, each.dur)
        for number, each in zip(numbers, steps, strict=True)
    ]


class Export:
    """Times are microseconds since the session began."""

    def __init__(self, database: sqlite3.Connection) -> None:
        database.text_factory = lambda data: data.decode(errors="replace")
        self.query = database.execute
        tables = self.query("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables = {name for (name,) in tables}
        self.strings = dict(self._rows("StringIds", "id, value"))

    def _rows(self, table: str, columns: str, rest: str = "") -> sqlite3.Cursor | tuple[()]:
        """An export has only the tables for what was traced."""
        return self.query(f"SELECT {columns} FROM {table} {rest}") if table in self.tables else ()

    def _column(self, table: str, *names: str) -> str:
        """The first of these that the table has. Versions of the export differ."""
        present = {row[1] for row in self.query(f"PRAGMA table_info({table})")}
        return next((name for name in names if name in present), "NULL")

    def _process(self, table: str) -> str:
        return f"coalesce({self._column(table, 'globalPid', 'globalTid')}, 0) >> {THREAD_BITS}"

    def _is_of(self, table: str, gpu: Gpu) -> str:
        """A condition for the rows of its process. 0 is a process that is not known."""
        return f"{self._process(table)} IN (0, {gpu.process})" if gpu.process else "1"

    @property
    def epoch(self) -> float | None:
        times = self._rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")
        return next((int(ns) / 1e9 for (ns,) in times), None)

    @property
    def host(self) -> str:
        names = self._rows("TARGET_INFO_SYSTEM_ENV", "value", "WHERE name = 'Hostname'")
        return next((str(name) for (name,) in names), "")

    @property
    def hides_graphs(self) -> bool:
        return bool(list(self._rows(GRAPHS, "1", "LIMIT 1")))

    def gpus(self) -> list[Gpu]:
        ranks = dict(self._rows("MPI_RANKS", f"globalTid >> {THREAD_BITS}, rank"))
        counts: dict[tuple[int, int], int] = defaultdict(int)
        for table in (KERNELS, GRAPHS):
            columns = f"deviceId, {self._process(table)}, count(*)"
            for device, process, count in self._rows(table, columns, "GROUP BY 1, 2"):
                counts[int(device), int(process)] += count
        return [
            Gpu(process, device, count, ranks.get(process))
            for (device, process), count in sorted(counts.items())
        ]

    def _on_device(self, gpu: Gpu) -> Iterator[Event]:
        for table, category in ON_DEVICE.items():
            wanted = (("streamId",), ("correlationId",), ("shortName", "demangledName"))
            columns = ", ".join([SPAN, *(self._column(table, *names) for names in wanted)])
            own = f"WHERE deviceId = {gpu.device} AND {self._is_of(table, gpu)}"
            rows = self._rows(table, columns, own)
            for start, length, stream, correlation, text in rows:
                title = str(self.strings.get(text, ""))
                yield Event("X", category, title, stream, start, length, Args(correlation))

    def _ranges(self, gpu: Gpu) -> Iterator[Event]:
        columns = f"{SPAN}, {self._column(RANGES, 'text')}, {self._column(RANGES, 'textId')}"
        own = f"WHERE {self._is_of(RANGES, gpu)} AND end > start ORDER BY start"
        for start, length, text, number in self._rows(RANGES, columns, own):
            name = str(text or self.strings.get(number, ""))
            if not name.startswith("aten::"):
                yield Event("X", "nvtx", TORCH_DETAILS.sub("", name), 0, start, length)

    def events(self, gpu: Gpu) -> list[Event]:
        """If ranges mark steps, only the work that was launched during those."""
        work = [each for each in self._on_device(gpu) if None not in (each.ts, each.dur)]
        own = f"WHERE {self._is_of(LAUNCHES, gpu)} AND correlationId > 0"
        launched = dict(self._rows(LAUNCHES, "correlationId, start / 1e3", own))
        times: list[float] = [
            launched.get(each.args and each.args.correlation) or each.ts or 0 for each in work
        ]
        ranges = list(self._ranges(gpu))
        steps = _steps(ranges, max(times, default=0) - min(times, default=0))
        first, last = -float("inf"), float("inf")
        if steps:
            first, last = steps[0].ts or 0, (steps[-1].ts or 0) + (steps[-1].dur or 0)
        events = steps + [
            each
            for each in ranges
            if (role := ROLES.match(each.name or "")) and role.lastgroup != "step"
        ]
        for each, time in zip(work, times, strict=True):
            if first <= time <= last:
                events += [each, Event("X", "cuda_runtime", "", 0, time, 0, each.args)]
        return events
