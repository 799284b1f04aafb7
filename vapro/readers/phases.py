"""Shapes a torch rank's rows into steps: spans of input and checkpoint, and step numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from vapro_analysis import thresholds
from vapro_analysis.model.columns import (
    Array,
    each_group,
    group_argmax,
    group_sum,
    latest,
    run_starts,
)
from vapro_analysis.model.job import Kind

from .chunks import RankFile

Rows = dict[str, Array]
SPANS = {"input": Kind.INPUT, "checkpoint": Kind.FILE}
COMPUTING = ("forward", "backward", "optimizer")


def take(rows: Rows, which: Array) -> Rows:
    return {name: column[which] for name, column in rows.items()}


class Phases:
    def __init__(self, file: RankFile) -> None:
        self.sites = file.sites
        paths = ((number, str(note.get("path"))) for number, note in file.objects.items())
        self.modules = [number for number, path in paths if path.endswith((".py", ".pyc", ".so"))]
        self.names = [name for name, _, _ in file.facts["operations"]]

    def at(self, rows: Rows, wanted: Callable[[dict[str, Any]], bool]) -> Array:
        return np.isin(rows["site"], [n for n, note in self.sites.items() if wanted(note)])

    def edges(self, rows: Rows, edge: str, *phases: str) -> Array:
        """The rows that `begin` or `end` any of the phases."""
        name = f"phase_{edge}"
        return self.at(rows, lambda s: self.names[s["op"]] == name and s.get("phase") in phases)

    def with_spans(self, rows: Rows) -> Rows:
        """Replace all that lies between a span's marks by the span, except for other calls.

        A batch is then one piece of IO, whether it came from files, workers or a network.
        """
        begins, ends = self.edges(rows, "begin", *SPANS), self.edges(rows, "end", *SPANS)
        marks = np.flatnonzero(begins | ends)
        first, last = marks[:-1], marks[1:]
        whole = begins[first] & ends[last]
        for name in ("thread", "holes"):
            whole &= rows[name][first] == rows[name][last]
        first, last = first[whole], last[whole]
        if not len(first):
            return rows
        index = np.arange(len(begins))
        span = np.searchsorted(first, index, "right") - 1
        inside = (span >= 0) & (index <= last[span])
        files = np.flatnonzero(inside & (rows["kind"] == Kind.FILE))
        moved = group_sum(span[files], rows["work"][files], len(first))
        slowest = group_argmax(span[files], (rows["end"] - rows["start"])[files], len(first))
        path = np.append(rows["object"][files], 0)[slowest]

        kept = np.setdiff1d(index, files, assume_unique=True)
        before, after = kept[:-1], kept[1:]
        gap = inside[before] & ~ends[before] & (rows["site"][after] > 0)
        before, after, own = before[gap], after[gap], span[before[gap]]
        parts = take(rows, last[own])
        is_input = self.edges(parts, "end", "input")
        parts["start"], parts["end"] = rows["end"][before], rows["start"][after]
        parts["kind"] = np.where(is_input, Kind.INPUT, Kind.FILE).astype(np.int8)
        parts["work"] = np.where(is_input, parts["work"], moved[own])
        parts["object"] = path[own]
        kept = kept[~(inside & (begins | ends))[kept]]
        order = np.argsort(np.append(kept, before + 0.5))
        return take({name: np.append(rows[name][kept], parts[name]) for name in rows}, order)

    def _by_label(self, rows: Rows, among: Array) -> list[Array]:
        labels: dict[str, list[int]] = {}
        for site in np.unique(rows["site"][among]).tolist():
            labels.setdefault(self.sites[site]["function"], []).append(site)
        return [np.isin(rows["site"], sites) for sites in labels.values()]

    def _anchors(self, rows: Rows) -> tuple[Array, bool] | None:
        """The rows that count the steps, and whether they come at the end of one."""
        optimizers = self._by_label(rows, self.edges(rows, "end", "optimizer"))
        if optimizers:
            return max(optimizers, key=lambda each: (each.sum(), np.argmax(each))), True
        batches = self.at(rows, lambda s: s.get("function") in ("input", "input, first batch"))
        posts = (rows["kind"] == Kind.LOCAL) & self.at(rows, lambda s: "module" not in s)
        batches &= rows["kind"] == Kind.INPUT
        if batches.sum() >= thresholds.MIN_REPEATS:
            return batches, False
        for among in (self.edges(rows, "begin", "forward"), posts):
            found = np.flatnonzero(among)
            loops = [
                found[own]
                for _, own in each_group(rows["site"][found])
                if len(own) >= thresholds.MIN_REPEATS
            ]
            if loops:
                spans = [np.ptp(rows["start"][each]) for each in loops]
                lasting = [e for e, s in zip(loops, spans, strict=True) if s >= max(spans) / 2]
                outer = min(lasting, key=lambda each: (len(each), each[0]))
                return np.isin(np.arange(len(among)), outer), False
        return None

    def with_steps(self, rows: Rows) -> Rows:
        """Number the steps from 0, and set the program's start-up apart."""
        found = self._anchors(rows)
        if found is None:
            # Imports repeat too, but are no loop to judge a job by.
            return take(rows, (rows["kind"] != Kind.FILE) | ~np.isin(rows["object"], self.modules))
        anchors, closing = found
        thread = np.bincount(rows["thread"][anchors]).argmax()
        own = rows["thread"] == thread
        anchors &= own
        # Marks carry their own count, which also covers those that were dropped.
        increase = anchors.astype(np.int64)
        marks = np.flatnonzero(anchors & (rows["kind"] != Kind.LOCAL))
        for _, each in each_group(rows["site"][marks]):
            increase[marks[each]] = np.diff(rows["tag"][marks[each]], prepend=0)
        count = np.cumsum(increase)
        opens = own & (self.edges(rows, "begin", *COMPUTING) | (rows["kind"] == Kind.INPUT))
        # What follows the optimizer, such as a checkpoint, still belongs to its step.
        step = count[latest(opens).clip(min=0)] if closing else np.maximum(count - 1, 0)
        rows["step"] = np.where(own, step, np.nan).astype(np.float32)
        if np.any(rows["kind"] == Kind.START):
            return rows
        first = int(np.argmax(own & (opens | anchors | (rows["kind"] == Kind.MARK))))
        index = np.arange(len(own))
        # The first step imports and compiles, which reads thousands of files once.
        imports = (rows["kind"] == Kind.FILE) & self.at(rows, lambda s: "module" in s)
        imports &= own & (step == 0) & (index > np.argmax(opens | anchors))
        kept = np.flatnonzero(~imports)
        at = int(np.searchsorted(kept, first))
        rows = take(rows, np.insert(kept, at, first))
        rows["kind"][at], rows["end"][at], rows["count"][at] = Kind.START, rows["start"][at], -1
        return rows

    def times(self, rows: Rows) -> dict[str, float]:
        """The seconds that the main loop spent in each phase, apart from waiting for others."""
        rows = take(rows, ~np.isnan(rows["step"]) & (rows["count"] >= 0))
        length = (rows["end"] - rows["start"]) * rows["weight"]
        waits = length * np.isin(rows["kind"], (Kind.LOCAL, Kind.BLOCKING))
        found = {name: length[self.edges(rows, "end", name)].sum() for name in SPANS}
        after = np.append(rows["start"][1:] - rows["end"][:-1], 0) if len(length) else length
        after *= np.roll(~run_starts(rows["holes"]) * rows["weight"], -1)
        begins = self.edges(rows, "begin", *COMPUTING)
        edge = latest(begins | self.edges(rows, "end", *COMPUTING))
        for name in COMPUTING:
            found[name] = after[(edge >= 0) & self.edges(rows, "begin", name)[edge]].sum()
        found["communication"] = waits.sum()
        return {name: float(seconds) for name, seconds in found.items() if seconds > 0}

    def drivers(self, rows: Rows) -> tuple[int, ...]:
        """The threads that run the loop."""
        computing = self.edges(rows, "begin", *COMPUTING) | ~np.isnan(rows["step"])
        threads = rows["thread"][computing]
        return tuple(threads[run_starts(threads)].tolist())
