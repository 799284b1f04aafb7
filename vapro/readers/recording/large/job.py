"""Opens a long recording as a job with windows.

One rank plans the cuts. Each file is then indexed on its own, and the indexes are joined. If the
ranks send messages or count steps, the windows are also surveyed once, for what carries over.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import Job

from ....workers import spread
from ...large import sizes
from ...large.balance import Balance
from ...large.building import NO_LINKS
from ..assembly import Assembler, Reading, RecordedJob
from ..chunks import reading
from ..launches import Launch
from ..notes import Notes, ObjectNote, Objects, SiteNote
from ..rank_file import FilePart, ScannedFile
from ..symbols import Namer
from ..windows import LAST_ROWS
from .batch import Extent, Files, RankColumns
from .cuts import Plan, plan_cuts
from .index import RankIndex, Torch, index_ranks
from .recorded import RecordedWindow
from .tasks import in_tasks

# Beyond any tick, and far from overflow.
ALWAYS = 1 << 62
# A window with this many times its share of rows is cut again, this often at most.
TOO_LARGE, REPLANS = 1.6, 4
MAX_LAST_ROWS = 20_000


@dataclass(frozen=True)
class FileSummary:
    """What the first look at a file found."""

    length: int
    is_complete: bool
    counts: dict[str, int]  # see `operation_counts`


class _Pool:
    """Arrays laid end to end, with equal ones stored once."""

    def __init__(self) -> None:
        self._places: dict[bytes, int] = {}
        self._length = 0

    def add(self, values: Array) -> tuple[int, int]:
        """Where its first and its last value are."""
        if (key := values.astype(np.int32).tobytes()) not in self._places:
            self._places[key] = self._length
            self._length += len(values)
        return self._places[key], self._places[key] + len(values) - 1

    def joined(self) -> Array:
        return np.frombuffer(b"".join(self._places), np.int32)


class _Joiner:
    """Joins the ranks' indexes, and numbers their notes alike."""

    def __init__(self, namer: Namer, job: RecordedJob, windows: int) -> None:
        self.assembler = Assembler(namer, job)
        self.paths: list[str] = []
        self.rows, self.has_messages = np.zeros(windows), False
        self._operations: dict[tuple[str, ...], int] = {}
        self._site_places: dict[tuple[tuple[str, str], int], int] = {}
        self._sites = [SiteNote(), SiteNote()]
        self._objects = {ObjectNote(): 0}
        self._site_pool, self._object_pool = _Pool(), _Pool()
        self._layouts: dict[str, int] = {}
        self._facts: list[tuple[Any, ...]] = []
        self._torch: dict[int, Torch] = {}
        self._edges: list[Array] = []
        self._ranges: list[tuple[Array, Array, Array]] = []

    def _add_sites(self, index: RankIndex, numbers: Array) -> Array:
        keys, places = list(index.reading.catalogue.sites), [0, 1]
        # Two calls on one line have equal notes, but each counts its own marks.
        turns: Counter[int] = Counter()
        for site in index.sites[2:]:
            key = keys[site.number], turns[site.number]
            turns[site.number] += 1
            if key not in self._site_places:
                operation = tuple(index.operations[site.op])
                op = self._operations.setdefault(operation, len(self._operations))
                self._site_places[key] = len(self._sites)
                self._sites.append(site._replace(op=op, number=int(numbers[site.number])))
            places.append(self._site_places[key])
        return np.array(places)

    def add(self, part: FilePart, index: RankIndex | Reading) -> None:
        if isinstance(index, Reading):
            self.assembler.add(part.path, index)
            return
        site_numbers, paths = self.assembler.add(part.path, index.reading, has_events=True)
        sites = self._add_sites(index, site_numbers)
        notes = (each._replace(path=int(paths[each.path])) for each in index.objects)
        objects = np.array([self._objects.setdefault(each, len(self._objects)) for each in notes])
        if (torch := index.torch) is not None:
            if torch.rule:
                anchors = tuple(sites[list(torch.rule.sites)].tolist())
                torch = replace(torch, rule=replace(torch.rule, sites=anchors))
            self._torch[len(self.paths)] = torch
        layout = self._layouts.setdefault(json.dumps(index.layout), len(self._layouts))
        site_span = self._site_pool.add(sites[index.site_places])
        object_span = self._object_pool.add(objects[index.object_places])
        self._facts.append((*astuple(index.facts), layout, *site_span, *object_span))
        self._edges.append(np.concatenate([[-ALWAYS], index.cuts, [ALWAYS, index.last_ticks - 1]]))
        ranges = index.byte_ranges
        counts = np.bincount(ranges.window, minlength=len(self.rows) + 1).astype(np.int32)
        self._ranges.append((counts, ranges.begin, ranges.size))
        self.paths.append(str(part.path.absolute()))
        self.rows += index.rows
        self.has_messages |= index.has_messages

    def files(self) -> Files:
        folder = os.path.join(os.path.commonpath([os.path.dirname(p) for p in self.paths]), "")
        operations = [list(each) for each in self._operations]
        return Files(
            folder,
            [path.removeprefix(folder) for path in self.paths],
            RankColumns(*map(np.array, zip(*self._facts, strict=True))),
            [json.loads(each) for each in self._layouts],
            Notes(operations, self._sites, Objects.of(list(self._objects))),
            self._site_pool.joined(),
            self._object_pool.joined(),
            self._torch,
        )

    def extents(self) -> list[Extent]:
        """Of each window, and then of the ranks' last calls."""
        edges = np.stack(self._edges, axis=1)
        counts = np.stack([each[0] for each in self._ranges], axis=1)
        firsts = np.append(0, np.cumsum(counts))
        begin, size = np.empty(firsts[-1], np.int64), np.empty(firsts[-1], np.uint32)
        for rank, (own, own_begin, own_size) in enumerate(self._ranges):
            shift = firsts[rank : -1 : len(self._ranges)] - (np.cumsum(own) - own)
            places = np.arange(len(own_begin)) + np.repeat(shift, own)
            begin[places], size[places] = own_begin, own_size
        self._edges, self._ranges = [], []
        extents = []
        spans = [*pairwise(edges[:-1]), (edges[-1], edges[-2])]
        for window, (after, until) in enumerate(spans):
            bounds = firsts[window * len(after) : (window + 1) * len(after) + 1]
            own_ranges = slice(bounds[0], bounds[-1])
            first_range = (bounds - bounds[0]).astype(np.int32)
            extents.append(Extent(after, until, first_range, begin[own_ranges], size[own_ranges]))
        return extents


def _first_plan(
    launch: Launch, parts: list[FilePart], summaries: dict[Path, FileSummary]
) -> tuple[Plan, FilePart]:
    processes = sorted((p for p in launch.processes.values() if p.rows), key=lambda p: p.rows)
    windows = sizes.window_count(len(processes), sum(process.rows for process in processes))
    # The planner is a typical rank, and one that saw the whole run.
    least_ns = 0.9e9 * launch.seconds
    lasting = [p for p in processes if p.end_ns - p.start_ns > least_ns] or processes
    (part,) = (part for part in parts if part.path == lasting[len(lasting) // 2].path)
    counts = [summaries[process.path].counts for process in processes]
    with reading(part.path):
        return plan_cuts(ScannedFile(part), windows, counts), part


def _more_cuts(edges: Array, rows: Array, share: int) -> Array:
    """Times that split the windows in which the other ranks were busier than the planner."""
    large = np.flatnonzero(rows > TOO_LARGE * share)
    splits = (np.linspace(edges[n], edges[n + 1], int(rows[n] / share) + 2)[1:-1] for n in large)
    return np.concatenate([np.zeros(0), *splits])


def _indexes(plan: Plan, parts: list[FilePart], last_rows: int) -> Iterator[RankIndex | Reading]:
    tasks = in_tasks(parts, [part.length for part in parts])
    for indexes in spread(partial(index_ranks, plan, last_rows), tasks, "Indexing"):
        yield from indexes


def _carry_over(windows: list[RecordedWindow]) -> Counter[str]:
    """Tell each window how things stood when it began. The last has only the ranks' last calls.

    Returns the seconds in each phase.
    """
    files, balance, phases = windows[0].files, Balance(), Counter[str]()
    rules = {rank: torch.rule for rank, torch in files.torch.items() if torch.rule}
    width = 1 + max((len(rule.sites) for rule in rules.values()), default=0)
    steps = np.zeros((len(files.ranks), width), np.int32)
    surveys = spread(RecordedWindow.survey, [replace(each) for each in windows[:-1]], "Surveying")
    for window, survey in zip(windows[:-1], surveys, strict=True):
        window.balance, window.steps = balance + survey.earlier, steps if rules else None
        balance = window.balance + survey.balance
        phases.update(survey.phases)
        steps = steps.copy()
        for rank, progress in survey.steps.items():
            if before := window.step_count(rank):
                after = progress.after(before, rules[rank])
                steps[rank, : 1 + len(after.anchors)] = after.step, *after.anchors
    windows[-1].steps = steps
    return phases


def _give_last_events(job: Job, source: RecordedWindow) -> None:
    window = source.read()
    is_last = window.events.count > 0
    bounds = np.append(0, np.cumsum(is_last))[window.rank_bounds].tolist()
    events = window.events.take(is_last)
    for rank, low, high in zip(job.ranks, bounds, bounds[1:], strict=False):
        rank.events, rank.links = events.take(np.arange(low, high)), NO_LINKS


def _has_events(window: RecordedWindow) -> bool:
    return len(window.read().events) > 0


def _without_empty(windows: list[RecordedWindow], may_be_empty: list[int]) -> list[RecordedWindow]:
    """The engine needs events in every window, and only reading one gives its exact count."""
    answers = spread(_has_events, [windows[number] for number in may_be_empty], "Checking")
    has_events = dict(zip(may_be_empty, answers, strict=True))
    return [window for number, window in enumerate(windows) if has_events.get(number, True)]


def read_windowed(launch: Launch, summaries: dict[Path, FileSummary], namer: Namer) -> Job:
    parts = [FilePart(path, summaries[path].length, start) for path, start in launch.starts()]
    plan, planner = _first_plan(launch, parts, summaries)
    share = sizes.window_events(len(parts))
    # Only a job that did not end can have hung.
    may_have_hung = not all(summaries[part.path].is_complete for part in parts)
    last_rows = min(max(share // len(parts), LAST_ROWS), MAX_LAST_ROWS) * may_have_hung
    planned_cuts = plan.time
    for _ in range(1 + REPLANS):
        job = RecordedJob(epoch=launch.first.start_ns / 1e9)
        joiner = _Joiner(namer, job, len(plan.time) + 1)
        for part, index in zip(parts, _indexes(plan, parts, last_rows), strict=True):
            joiner.add(part, index)
        edges = np.concatenate([[planner.start_s], plan.time, [planner.start_s + launch.seconds]])
        if not len(more := _more_cuts(edges, joiner.rows, share)):
            break
        plan = plan.with_times(more)

    files, times = joiner.files(), (edges - planner.start_s).tolist()
    spans = [*pairwise(times), (times[-1], times[-1])]
    counts = [*joiner.rows.astype(int).tolist(), 2 * len(parts)]
    sources = zip(joiner.extents(), spans, counts, strict=True)
    windows = [RecordedWindow(files, *each) for each in sources]
    joiner.assembler.finish(launch.first.size)
    if files.torch or (joiner.has_messages and len(windows) > 2 and not job.needs_summaries):
        job.phases = joiner.assembler.mean_phases(_carry_over(windows))
    elif joiner.has_messages:
        # The summaries are judged, so counting the messages of every window is not worth its time.
        for window in windows[1:]:
            window.balance = Balance(has_hole=job.needs_summaries)
    if not may_have_hung:
        _give_last_events(job, windows[-1])
    # A planned window holds events of the planner. A part of one may hold none.
    is_added = np.concatenate([[False], ~np.isin(edges[1:-1], planned_cuts), [False]])
    may_be_empty = np.flatnonzero(is_added[:-1] | is_added[1:]).tolist()
    job.windows = list(_without_empty(windows[:-1], may_be_empty))
    return job
