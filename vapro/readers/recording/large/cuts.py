"""Chooses where a long recording is cut, on one rank, and finds the same places on the others.

A cut follows a landmark where there is one: a numbered collective of all ranks, or the nth call of
an operation that the ranks call equally often. It then parts no pairs, whatever the clocks say.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vapro_analysis.model.columns import Array

from ...large import sizes
from ..rank_file import CallSlice, ScannedFile

NO_LANDMARK = -1


class Series(NamedTuple):
    """Landmarks: the collectives of a `group`, or else the calls of an `operation`."""

    group: int = 0
    mode: str = ""
    operation: str = ""
    # A rank has the operation's landmarks only if its number of calls is in this range.
    least: int = 0
    most: int = 0

    def fits(self, counts: Mapping[str, int]) -> bool:
        return not self.operation or self.least <= counts.get(self.operation, -1) <= self.most


@dataclass(frozen=True)
class Plan:
    series: list[Series]
    start_s: float | None  # when the planning rank's start-up ended
    # For each cut:
    time: Array  # seconds on that rank's clock
    landmark: Array  # index into `series`
    number: Array  # in that series

    def with_times(self, more: Array) -> Plan:
        time = np.append(self.time, more)
        order = np.argsort(time, kind="stable")
        landmark = np.append(self.landmark, np.full(len(more), NO_LANDMARK))[order]
        number = np.append(self.number, np.zeros(len(more), np.int64))[order]
        return replace(self, time=time[order], landmark=landmark, number=number)


def operation_counts(
    heartbeat: Mapping[str, object], operations: list[list[str]]
) -> dict[str, int]:
    """Empty if rows were dropped, since the nth row is then not the nth call."""
    counts = heartbeat.get("counts")
    if heartbeat.get("dropped_rows") or not isinstance(counts, list):
        return {}
    return {str(operations[op][0]): int(count) for op, count in counts}


class _Landmarks:
    """Finds one series in a file's slices, which must be given in order."""

    def __init__(self, series: Series, scanned: ScannedFile) -> None:
        self.series, self.seen, notes = series, 0, scanned.notes
        if series.operation:
            self.sites = np.array([site.operation == series.operation for site in notes.sites])
        else:
            self.sites = notes.sites_with(("all",), (series.mode,))
            self.objects = [
                number
                for number, place in scanned.own.object_places.items()
                if notes.objects.group[place] == series.group
            ]

    def find(self, calls: CallSlice) -> tuple[Array, Array]:
        """Their rows and numbers."""
        is_landmark = calls.at(self.sites)
        if self.series.operation:
            rows = np.flatnonzero(is_landmark & (calls["count"] == 0))
            self.seen += len(rows)
            return rows, np.arange(self.seen - len(rows), self.seen)
        in_group = np.zeros(len(is_landmark), bool)
        for number in self.objects:
            in_group |= calls["object"] == number
        rows = np.flatnonzero(is_landmark & in_group)
        return rows, calls["tag"][rows].astype(np.int64)


def _start_s(scanned: ScannedFile, calls: CallSlice) -> float | None:
    rows = np.flatnonzero(calls.at(scanned.notes.sites_with(("init",))))[:1]
    return float(scanned.clock.seconds(calls.ticks(rows))[0]) if len(rows) else None


def _operations(scanned: ScannedFile, counts: list[dict[str, int]], cuts: int) -> list[Series]:
    """Those that the most ranks call as often as this one."""
    file, clock = scanned.file, scanned.clock
    operations = file.facts["operations"]
    timed = {name for name, role, _ in operations if role not in ("io", "other")}
    # The ranks of a job that was killed wrote their last counts at different moments.
    slack = 0.0 if file.heartbeat.get("complete") else min(2 / max(clock.end - clock.start, 1), 0.1)
    found = [
        Series(operation=name, least=int(n * (1 - slack)) - 2, most=int(n * (1 + slack)) + 2)
        for name, n in operation_counts(file.heartbeat, operations).items()
        if name in timed and n > cuts
    ]
    agreeing = [sum(map(series.fits, counts)) for series in found]
    enough = max(0.9 * max(agreeing, default=0), len(counts) / 2)
    return [series for series, ranks in zip(found, agreeing, strict=True) if ranks >= enough]


def _candidates(
    scanned: ScannedFile, counts: list[dict[str, int]], cuts: int
) -> list[tuple[int, Series]]:
    """Each with its place in the order of preference."""
    objects, size = scanned.notes.objects, scanned.file.facts["world_size"]
    groups = np.unique(objects.group[objects.members == size]).tolist()
    # A program may make a new communicator in every step.
    groups = groups if len(groups) <= 16 else objects.group[objects.members == size][:16].tolist()
    return [
        *((0, Series(group, "blocking")) for group in groups),
        *((1, series) for series in _operations(scanned, counts, cuts)),
        *((2, Series(group, "nonblocking")) for group in groups),
    ]


def _unfinished(scanned: ScannedFile, calls: CallSlice) -> tuple[Array, Array]:
    """From the slice's start up to each row: open requests, and sends less receives."""
    notes, site = scanned.notes, calls.call_site
    posts = notes.sites_with(modes=("nonblocking",)) | notes.sites_with(("start",))
    opened = posts.astype(np.int8) - notes.sites_with(("complete",))
    sent = notes.sites_with(("send",)).astype(np.int8) - notes.sites_with(("recv",))
    succeeded = calls["count"] == 0
    requests = np.cumsum(opened[site] * (succeeded & (calls["request"] > 0)))
    return requests, np.cumsum(sent[site] * succeeded)


def plan_cuts(scanned: ScannedFile, windows: int, counts: list[dict[str, int]]) -> Plan:
    """Into windows with equal shares of this rank's rows. `counts` has every rank's."""
    candidates = _candidates(scanned, counts, windows)
    finders = [_Landmarks(series, scanned) for _, series in candidates]
    preference = np.array([place for place, _ in candidates], np.int64)
    rows_a_window = scanned.file.calls / windows
    targets = (np.arange(1, windows) * rows_a_window).astype(np.int64)
    reach = max(int(sizes.REACH * rows_a_window), 1)
    ticks, numbers = np.zeros((2, len(targets)), np.int64)
    landmarks = np.full(len(targets), NO_LANDMARK)
    start_s, before, balance = None, 0, 0
    for calls in scanned.call_slices():
        start_s = _start_s(scanned, calls) if start_s is None else start_s
        found = [finder.find(calls) for finder in finders]
        series = np.repeat(np.arange(len(found)), [len(rows) for rows, _ in found])
        row, number = np.concatenate([np.zeros((2, 0), np.int64), *found], axis=1)
        by_row = np.argsort(row, kind="stable")
        row, number, series = row[by_row], number[by_row], series[by_row]
        requests, sent = _unfinished(scanned, calls)
        call_edges = np.append(np.flatnonzero(calls["site"] > 0), len(sent))
        for cut in range(*np.searchsorted(targets, (before, before + len(sent)))):
            best = target = targets[cut] - before
            near = slice(*np.searchsorted(row, (target - reach, target + reach + 1)))
            if len(at := row[near]):
                last_rows = call_edges[np.searchsorted(call_edges, at, "right")] - 1
                merits = abs(at - target), abs(balance + sent[last_rows]), requests[last_rows]
                choice = near.start + np.lexsort((*merits, preference[series[near]]))[0]
                best, landmarks[cut], numbers[cut] = row[choice], series[choice], number[choice]
            ticks[cut] = calls.ticks(np.array([best]))[0]
        before, balance = before + len(sent), balance + int(sent[-1])
    order = np.argsort(ticks, kind="stable")
    time = scanned.clock.seconds(ticks[order])
    return Plan([each for _, each in candidates], start_s, time, landmarks[order], numbers[order])


class CutFinder:
    """Finds a plan's cuts on one rank. Give it each slice in order, and then ask for `ticks`."""

    def __init__(self, plan: Plan, scanned: ScannedFile) -> None:
        self.plan, self.scanned = plan, scanned
        counts = operation_counts(scanned.file.heartbeat, scanned.file.facts["operations"])
        self._finders = [
            (_Landmarks(series, scanned), cuts)
            for index, series in enumerate(plan.series)
            if len(cuts := np.flatnonzero(plan.landmark == index)) and series.fits(counts)
        ]
        self._found = np.full(len(plan.time), -1)
        self._start_s: float | None = None

    def add(self, calls: CallSlice) -> None:
        if calls.place.start == 0:
            self._start_s = _start_s(self.scanned, calls)
        for finder, cuts in self._finders:
            rows, numbers = finder.find(calls)
            if len(rows):
                at = np.searchsorted(numbers, self.plan.number[cuts]).clip(max=len(rows) - 1)
                is_here = numbers[at] == self.plan.number[cuts]
                self._found[cuts[is_here]] = calls.ticks(rows[at[is_here]])

    def ticks(self) -> Array:
        """A window has the rows that end after one cut, and no later than the next."""
        plan, clock, known = self.plan, self.scanned.clock, self._found >= 0
        if known.all():
            return np.maximum.accumulate(self._found)
        # The other cuts go by time, with the clocks' difference as the landmarks show it.
        lead: Array | float = 0.0
        if known.any():
            leads = clock.seconds(self._found[known]) - plan.time[known]
            lead = np.interp(plan.time, plan.time[known], leads)
        elif self._start_s is not None and plan.start_s is not None:
            lead = self._start_s - plan.start_s
        return np.maximum.accumulate(np.where(known, self._found, clock.ticks(plan.time + lead)))
