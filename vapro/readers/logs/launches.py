"""Joins what was found in a log's blocks into launches, in bounded memory.

Steps that begin again are a new launch. A run that resumes where another stopped goes on with it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, run_starts

from .application import CRASH, HANG, RESTART, Application
from .intervals import intervals_of, marked, merged
from .order import (
    LATER,
    copied_runs,
    first_copies,
    repeating_ranks,
    run_openings,
    strays,
    usual_gap,
)
from .points import in_one_form, sound, with_one_series, with_stages, with_steps_of_samples
from .scan import Found, joined

BATCH_LINES = 250_000
# Beyond this, intervals are merged by tens, which keeps most of a program's periods exact.
MAX_INTERVALS = 200_000
MERGED_BY = 10
# The pause between two epochs is shorter than this many usual intervals, and a queue's is not.
QUEUE_INTERVALS = 100 * LATER
MAX_ENDINGS = 10_000


@dataclass
class Log:
    application: Application
    intervals: pd.DataFrame = field(default_factory=pd.DataFrame)
    first_lines: list[int] = field(default_factory=list)  # of each launch's first step
    endings: pd.DataFrame = field(default_factory=pd.DataFrame)  # the marks of crashes and hangs
    has_numbers: bool = False  # False if its steps were only counted
    counted_on: int = 0  # how often the steps began again within a launch
    repeats: int = 0  # lines that gave a step a second time
    merged_steps: float = 0.0  # the steps in an interval, if there were too many to keep each


def _batches(source: Iterable[Found]) -> Iterator[Found]:
    held: list[Found] = []
    for found in source:
        if sum(len(each.points) + len(each.marks) for each in held) >= BATCH_LINES:
            yield Found(joined([f.points for f in held]), joined([f.marks for f in held]))
            held = []
        held.append(found)
    if held:
        yield Found(joined([f.points for f in held]), joined([f.marks for f in held]))


def _endings(batch: Found, application: Application) -> pd.DataFrame:
    """The marks of crashes and hangs. Their `place` is the line at which the run ends."""
    marks = batch.marks
    endings = marks[marks["name"].isin((CRASH, HANG))]
    place = endings.line.to_numpy()
    if application.prints_after_crash and len(endings):
        step_lines = np.append(batch.points.line, np.inf)
        restarts = np.append(marks.line[marks["name"] == RESTART], np.inf)
        next_step = step_lines[np.searchsorted(step_lines, place)]
        next_restart = restarts[np.searchsorted(restarts, place)]
        is_printed = (next_step < next_restart) & (endings["name"] == CRASH).to_numpy()
        place = np.where(is_printed, next_step, place)
    return endings.assign(place=place)


class _Assembly:
    def __init__(self, application: Application) -> None:
        self.application, self.log = application, Log(application)
        self.parts: list[pd.DataFrame] = []
        self.series: float | None = None
        self.carried: Found | None = None  # the last line of the batch before, and later marks
        self.batches = pd.DataFrame()  # the marks that give the samples of a step
        self.first_key = 0.0  # of the launch at hand
        self.offset = 0.0  # from a line's step to its place in that launch
        self.counted = 0.0  # that launch's steps so far

    def _own_lines(self, batch: Found) -> Found:
        if len(batch.points):
            batch, self.series = with_one_series(
                Found(sound(batch.points), batch.marks), self.series
            )
        points, marks = batch.points, batch.marks
        # A user's lines may well begin with the number of an epoch.
        if others := repeating_ranks(points, whole_copies=bool(self.application.line)):
            points = points[~points["rank"].isin(others)]
            marks = marks[~marks["rank"].isin(others) | marks["name"].isin((CRASH, HANG))]
        if self.carried:
            marks = pd.concat([self.carried.marks, marks], ignore_index=True)
            points = pd.concat([self.carried.points, points], ignore_index=True)
            points = sound(points) if len(points) else points
        if self.application.has_stages and len(points) and "elapsed" in points:
            points = with_stages(points)
        return Found(points, marks)

    def _runs(self, points: pd.DataFrame, marks: pd.DataFrame) -> tuple[Array, Array]:
        """The rows to keep, and which of those begin a run."""
        rows = np.arange(len(points))
        key = points.get("step", points.get("order"))
        if key is None:
            opens = marked(marks, (RESTART,), points.line.to_numpy())
            if "running" in points and "timestamp" not in points:
                opens[1:] |= points.running.to_numpy()[1:] < points.running.to_numpy()[:-1] / 2
            opens[0] = True
            return rows, opens
        rows = rows[~strays(key.to_numpy())]
        step, lines = key.to_numpy()[rows], points.line.to_numpy()[rows]
        clock = points.running.to_numpy()[rows] if "timestamp" in points else None
        is_sure = marked(marks, (HANG,), lines)
        if "table" in points:
            is_sure |= run_starts(points.table.to_numpy()[rows])
        opens = run_openings(step, clock, marked(marks, (RESTART,), lines), is_sure)
        is_first = first_copies(step, opens)
        if "series" in points:
            running = points.running.to_numpy()[rows]
            is_first[is_first] = ~copied_runs(running[is_first], opens[is_first])
        self.log.repeats += int(np.sum(~is_first))
        return rows[is_first], opens[is_first]

    def _may_be_launches(self, points: pd.DataFrame, marks: pd.DataFrame) -> Array:
        """The lines at which steps that begin again are not just the next epoch or stage."""
        if not self.application.counts_on:
            return np.ones(len(points), bool)
        found = marked(marks, (RESTART, CRASH), points.line.to_numpy())
        if "timestamp" in points:
            clock = points.running.to_numpy()
            found[1:] |= np.diff(clock) > QUEUE_INTERVALS * usual_gap(clock)
        elif "total" in points:  # a progress bar that never got to its end
            found[1:] |= (points.step < 0.9 * points.total).to_numpy()[:-1]
        elif "running" in points and not self.application.line:
            found[1:] |= np.diff(points.running) < 0
        return found

    def _number(
        self, points: pd.DataFrame, opens: Array, marks: pd.DataFrame, table: pd.DataFrame
    ) -> None:
        """Gives each interval its `launch`, and its `step` within that."""
        lines, steps = points.line.to_numpy(), table.steps.fillna(1).to_numpy()
        keys = points.get("step", points.get("order"))
        key = np.zeros(len(points)) if keys is None else keys.to_numpy()
        usual = usual_gap(key)
        hung, may_be_new = marked(marks, (HANG,), lines), self._may_be_launches(points, marks)
        launch, step = np.zeros(len(points), np.int64), key.copy()
        firsts = np.flatnonzero(opens).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(points)], strict=True):
            goes_on = first == 0 and bool(self.log.first_lines)
            is_again = key[first] <= self.first_key + usual
            is_new = hung[first] or (is_again and (may_be_new[first] or keys is None))
            if not goes_on and (first == 0 or is_new):
                self.log.first_lines.append(int(lines[first]))
                self.first_key, self.offset, self.counted = key[first], 0.0, 0.0
            elif not goes_on and key[first] < key[first - 1] and not may_be_new[first]:
                self.offset = step[first - 1] + (usual if key[first] else 0) - key[first]
                self.log.counted_on += 1
            launch[first:stop] = len(self.log.first_lines) - 1
            if "step" in points:
                step[first:stop] += self.offset
            else:
                step[first:stop] = self.counted + np.cumsum(steps[first:stop]) - goes_on * steps[0]
                self.counted = step[stop - 1]
        table["launch"], table["step"] = launch, step

    def _keep(self, table: pd.DataFrame) -> None:
        log = self.log
        self.parts.append(merged(table, log.merged_steps) if log.merged_steps else table)
        while sum(map(len, self.parts)) > MAX_INTERVALS:
            whole = pd.concat(self.parts, ignore_index=True)
            log.merged_steps = MERGED_BY * (log.merged_steps or usual_gap(whole.step.to_numpy()))
            self.parts = [merged(whole, log.merged_steps)]
            if len(self.parts[0]) == len(whole):  # each is a launch of its own
                break

    def add(self, batch: Found) -> None:
        if len(endings := _endings(batch, self.application)):
            self.log.endings = pd.concat([self.log.endings, endings])[-MAX_ENDINGS:]
        if "batch" in batch.marks:
            self.batches = pd.concat([self.batches[-1:], batch.marks[batch.marks.batch > 0]])
        found = self._own_lines(batch)
        if found.points.empty:
            return
        points = in_one_form(with_steps_of_samples(found.points, self.batches))
        rows, opens = self._runs(points, found.marks)
        points, is_continued = points.iloc[rows], bool(self.log.first_lines)
        table = intervals_of(points, opens, found.marks, self.application)
        self._number(points, opens, found.marks, table)
        self.log.has_numbers = "step" in points
        table = table.iloc[int(is_continued) :]
        if len(table := table[table.seconds >= 0]):
            self._keep(table)
        later = found.marks[found.marks.line > points.line.iloc[-1]]
        self.carried = Found(found.points.iloc[rows[-1:]], later[-BATCH_LINES:])


def assemble(source: Iterable[Found], application: Application) -> Log:
    assembly = _Assembly(application)
    for batch in _batches(source):
        assembly.add(batch)
    if assembly.parts:
        assembly.log.intervals = pd.concat(assembly.parts, ignore_index=True)
    return assembly.log
