"""Reads one window of a recording, straight from the ranks' files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from vapro_analysis.model.columns import Array, run_starts
from vapro_analysis.model.job import Events, Links
from vapro_analysis.model.window import Log, Readings, Window

from ...large.balance import Balance
from ...large.building import WindowBuilder, make_copies
from ...rows import Rows, take
from ..calls import classify, to_events, with_holes_after
from ..chunks import reading
from ..device import on_device
from ..links import find_links
from ..measurements import LOGS, as_log, as_samples, deep_counters
from ..phases import Phases, StepCount, StepProgress
from .batch import Batch, Extent, Files

# Ranks are decoded together until their chunks have this many bytes, so that the work is in cache.
BATCH_BYTES = 3 << 19


@dataclass
class Survey:
    """What a window shows that later ones and the job need."""

    earlier: Balance = field(default_factory=Balance)  # of wildcards that were posted before it
    balance: Balance = field(default_factory=Balance)
    phases: Counter[str] = field(default_factory=Counter)  # seconds, summed over ranks
    steps: dict[int, StepProgress] = field(default_factory=dict)  # by rank


@dataclass
class RecordedWindow:
    files: Files
    extent: Extent
    span: tuple[float, float]
    events: int  # roughly
    # How things stood when it began.
    balance: Balance = field(default_factory=Balance)
    # For each rank, its step and then its count of anchors.
    steps: Array | None = None

    def _batches(self) -> Iterator[Batch]:
        ranks, extent = self.files.ranks, self.extent
        before = np.append(0, np.cumsum(extent.size, dtype=np.int64))[extent.first_range[:-1]]
        is_torch = np.isin(np.arange(len(ranks)), list(self.files.torch))
        opens = run_starts(before // BATCH_BYTES) | run_starts(ranks.layout) | run_starts(is_torch)
        edges = [*np.flatnonzero(opens).tolist(), len(ranks)]
        for first, stop in pairwise(edges):
            yield Batch(self.files, extent, first, stop)

    def step_count(self, rank: int) -> StepCount | None:
        if not (rule := self.files.torch[rank].rule):
            return None
        counted = (
            np.zeros(1 + len(rule.sites), np.int64) if self.steps is None else self.steps[rank]
        )
        anchors = counted[1 : 1 + len(rule.sites)].astype(np.int64)
        return StepCount(int(self.extent.after[rank]), int(counted[0]), anchors)

    def _torch_rows(self, batch: Batch, survey: Survey | None) -> Iterator[Rows]:
        """Each rank's rows up to the window's end. Spans and steps need rows on both sides."""
        if not (found := batch.calls(whole=True)):
            return
        (everyone, threads), phases = found, Phases(self.files.notes)
        everyone = {
            n: c.astype(np.int64) if c.dtype.kind == "u" else c for n, c in everyone.items()
        }
        everyone["thread"] = threads[everyone["thread"]]
        bounds = batch.bounds(everyone["rank"])
        device = batch.measured("device", whole=True)
        marks = as_log("device", device[0]) if device else _no_rows("rank", "ticks", "delay_s")
        mark_bounds = batch.bounds(marks["rank"])
        for rank in np.flatnonzero(np.diff(bounds)).tolist():
            number, rows = batch.first + rank, take(everyone, slice(*bounds[rank : rank + 2]))
            torch, after, until = self.files.torch[number], batch.after[rank], batch.until[rank]
            rows["lag"] = np.zeros(len(rows["site"]))
            if torch.is_on_device or torch.serves:
                own_marks = take(marks, slice(*mark_bounds[rank : rank + 2]))
                rows = on_device(rows, torch.serves, own_marks)
            rows = phases.with_spans(classify(rows, self.files.notes))
            rows = take(rows, rows["ticks"] <= until)
            if survey and torch.rule:
                survey.steps[number] = phases.progress(rows, torch.rule, after)
            rows = phases.with_steps(rows, torch.rule, self.step_count(number))
            if survey:
                survey.phases.update(
                    phases.times(rows | {"weight": rows["ticks"] > after}, torch.rule)
                )
            yield rows

    def _rows(self, batch: Batch, survey: Survey | None) -> tuple[Rows, Array] | None:
        """Its threads are counted over all ranks. Also returns their ids."""
        if batch.first not in self.files.torch:
            found = batch.calls()
            return (classify(found[0], self.files.notes), found[1]) if found else None
        if not (parts := list(self._torch_rows(batch, survey))):
            return None
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        opens = run_starts(rows["rank"]) | run_starts(rows["thread"])
        threads, rows["thread"] = rows["thread"][opens], np.cumsum(opens) - 1
        return rows, threads

    def _events(
        self, batch: Batch, survey: Survey | None = None
    ) -> tuple[Events, Links, Array] | None:
        """Also how many events each rank has."""
        if not (found := self._rows(batch, survey)) or not len(found[0]["site"]):
            return None
        (rows, threads), notes = found, self.files.notes
        events = to_events(rows, notes)
        thread_first = np.flatnonzero(run_starts(rows["thread"]))
        thread_stop = np.append(thread_first[1:], len(rows["thread"]))
        rank, thread = rows["rank"][thread_first], threads[rows["thread"][thread_first]]
        if np.any(ended := thread == batch.ranks.hole_thread[rank]):
            last_ticks = batch.ranks.hole_ticks[rank]
            ended &= (batch.after[rank] < last_ticks) & (last_ticks <= batch.until[rank])
            lasts = rows["event"][thread_stop[ended] - 1]
            events = with_holes_after(events, lasts, batch.ranks.end_s[rank[ended]])
            rows["event"] += np.searchsorted(lasts, rows["event"])
        is_earlier = rows["ticks"] <= np.repeat(batch.after[rank], thread_stop - thread_first)
        if not batch.ranks.keeps_requests.any():
            rows["count"] = (rows["count"] != 0) | is_earlier  # a row with a count is no link
        links, is_wild = find_links(rows, notes)

        # Each thread's events from before the window give way to a copy of the last of them.
        earlier_rows = np.add.reduceat(is_earlier, thread_first, dtype=np.int64)
        first = rows["event"][thread_first]
        own = np.where(earlier_rows > 0, rows["event"][thread_first + earlier_rows - 1] + 1, first)
        stop = np.append(first[1:], len(events))
        if survey and is_wild.any():
            posted_by = np.searchsorted(first, links.post, "right") - 1
            done_by = np.searchsorted(first, links.done, "right") - 1
            is_late = is_wild & (links.post < own[posted_by]) & (links.done >= own[done_by])
            survey.earlier += Balance.of(links.take(is_late))
        events, links, counts = make_copies(events, links, first, own, stop)
        events.thread = np.repeat(thread.astype(np.int32), counts)
        return events, links, np.bincount(rank, counts, batch.size).astype(np.int64)

    def _plain_balance(self, batch: Batch) -> Balance:
        """For ranks whose links need no requests. Much of `_events` can then be left out."""
        if not (found := batch.calls(timed=False)):
            return Balance()
        rows = classify(found[0], self.files.notes)
        is_own = rows["ticks"] > batch.after[rows["rank"]]
        has_hole = np.any(run_starts(rows["holes"]) & ~run_starts(rows["thread"]) & is_own)
        last_ticks = batch.ranks.hole_ticks
        ends_in_hole = (batch.after < last_ticks) & (last_ticks <= batch.until)
        if has_hole or np.any(ends_in_hole & (batch.ranks.hole_thread >= 0)):
            return Balance(has_hole=True)
        # A row with a count is no link.
        rows["count"] = (rows["count"] > 0) | ~is_own
        rows["request"], rows["event"] = np.zeros(len(is_own), np.int8), rows["thread"]
        return Balance.of(find_links(rows, self.files.notes)[0])

    def survey(self) -> Survey:
        survey = Survey()
        with reading(Path(self.files.folder)):
            for batch in self._batches():
                if batch.first not in self.files.torch and not batch.ranks.keeps_requests.any():
                    survey.balance += self._plain_balance(batch)
                elif found := self._events(batch, survey):
                    survey.balance += Balance.of(found[1], found[0])
        return survey

    def read(self) -> Window:
        builder = WindowBuilder(self.events)
        with reading(Path(self.files.folder)):
            for batch in self._batches():
                if found := self._events(batch):
                    builder.add(*found, _readings(batch))
                else:
                    builder.add_idle(_readings(batch))
        return self.balance.settle(builder.window())


def _no_rows(*names: str) -> Rows:
    return {name: np.zeros(0, np.int64) for name in names}


def _logs(batch: Batch, name: str) -> list[Log] | None:
    """One of the tables beside the calls, for each rank. None if it has no chunks here."""
    if not (found := batch.measured(name)):
        return None
    rows, threads = found
    if name == "samples":
        is_own = rows["ticks"] > batch.after[rows["rank"]]
        log = take(as_samples(rows, batch.layout), is_own)
        log["thread"] = threads[log["thread"]]
    else:
        log = as_log(name, rows)
        if name != "host":  # whose running totals need the reading before the window
            log = take(log, log["ticks"] > batch.after[log["rank"]])
    edges = batch.bounds(log.pop("rank")).tolist()
    logs = [take(log, slice(low, high)) for low, high in pairwise(edges)]
    for counter in log.keys() & deep_counters(batch.layout) if name == "samples" else ():
        for own in logs:
            if not np.any(own[counter] > 0):
                del own[counter]
    return logs


def _readings(batch: Batch) -> list[Readings]:
    readings = [Readings() for _ in range(batch.size)]
    for name in ("samples", "host", *LOGS):
        for own, log in zip(readings, _logs(batch, name) or (), strict=False):
            if not len(log["time"]):
                continue
            if name == "samples":
                own.samples = log
            elif name == "host":
                own.gauges = log
            else:
                own.logs[name] = log
    return readings
