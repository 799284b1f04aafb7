"""Shapes a torch rank's rows into steps: spans of input and checkpoint, and step numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import (
    Array,
    each_group,
    group_argmax,
    group_sum,
    label,
    latest,
    run_starts,
)
from vapro_analysis.model.job import Kind
from vapro_analysis.settings import MIN_REPEATS

from ..rows import Rows, take
from .declared import Passes, with_declared_work
from .notes import DECLARED_WORK, INPUT_PREFIX, Notes, SiteNote

SPANS = {"input": Kind.INPUT, "checkpoint": Kind.FILE, "compilation": Kind.COMPILE}
COMPUTING = ("forward", "backward", "optimizer")


@dataclass(frozen=True)
class StepRule:
    """Which of a rank's rows count its steps. Those are its anchors."""

    thread: int
    sites: tuple[int, ...]
    kind: int
    closing: bool  # the anchors come at the end of a step
    # The ticks at which two rows end: the first after start-up, and the first of the loop.
    first_ticks: int
    loop_ticks: int
    has_start: bool  # the rank has an event that ends its start-up, such as MPI_Init


@dataclass(frozen=True)
class StepCount:
    """How far a rank had come at some moment."""

    ticks: int
    step: int
    anchors: Array  # how many there had been at each of the rule's sites


@dataclass(frozen=True)
class StepProgress:
    """What some rows add to a count: at their end, and when the last step in them opened."""

    at_end: Array
    at_opening: Array | None

    def after(self, before: StepCount, rule: StepRule) -> StepCount:
        combine = np.add if rule.kind == Kind.LOCAL else np.maximum
        step = before.step
        if self.at_opening is not None:
            step = int(combine(before.anchors, self.at_opening).sum())
        return StepCount(before.ticks, step, combine(before.anchors, self.at_end))


class Phases:
    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self._edges: dict[tuple[str, ...], Array] = {}

    def at(self, rows: Rows, wanted: Callable[[SiteNote], bool]) -> Array:
        return np.asarray(np.array([wanted(site) for site in self.notes.sites])[rows["site"]])

    def edges(self, rows: Rows, edge: str, *phases: str) -> Array:
        """The rows that `begin` or `end` any of the phases."""
        if (key := (edge, *phases)) not in self._edges:
            name = f"phase_{edge}"
            found = [s.operation == name and s.phase in phases for s in self.notes.sites]
            self._edges[key] = np.array(found)
        return np.asarray(self._edges[key][rows["site"]])

    def _outside_input_sections(self, rows: Rows) -> Rows:
        """A loader or a module inside such a section is part of the one wait for a batch."""
        is_edge = self.at(rows, lambda site: site.function.startswith(INPUT_PREFIX))
        if not is_edge.any():
            return rows
        begins, ends = (is_edge & self.edges(rows, edge, "input") for edge in ("begin", "end"))
        is_inner = np.zeros(len(is_edge), bool)
        for _, own in each_group(label(rows["thread"], rows["holes"])):
            depth = np.cumsum(begins[own].astype(np.int64) - ends[own])
            depth -= np.minimum(np.minimum.accumulate(depth), 0)  # one began before these rows
            is_inner[own] = depth - begins[own] > 0
        return take(rows, ~(is_inner & (rows["kind"] == Kind.MARK)))

    def _with_declared_work(self, rows: Rows) -> Rows:
        sites = self.notes.sites
        if not any(site.function == DECLARED_WORK for site in sites) or not any(
            site.phase == "forward" for site in sites
        ):
            return rows
        declares = self.at(rows, lambda site: site.function == DECLARED_WORK)
        marks = (("begin", "forward"), ("end", "forward"), ("begin", "backward"))
        found = [np.flatnonzero(self.edges(rows, *each)) for each in (*marks, ("end", "optimizer"))]
        learns = self.at(rows, lambda site: not site.function.endswith("without gradients"))
        passes = Passes(found[0], found[1], found[2], found[3], learns)
        rows = rows | {"work": with_declared_work(rows["work"], np.flatnonzero(declares), passes)}
        return take(rows, ~declares)

    def with_spans(self, rows: Rows) -> Rows:
        """Replace all that lies between a span's marks by the span, except for other calls.

        A batch is then one piece of IO, whether it came from files, workers or a network.
        """
        if (is_ignored := self.notes.sites_with(("ignored",))).any():
            rows = take(rows, ~is_ignored[rows["site"]])
        rows = self._with_declared_work(self._outside_input_sections(rows))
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
        is_input, compiles = (self.edges(parts, "end", name) for name in ("input", "compilation"))
        parts["start"], parts["end"] = rows["end"][before], rows["start"][after]
        parts["kind"] = np.select(
            [is_input, compiles], [Kind.INPUT, Kind.COMPILE], Kind.FILE
        ).astype(np.int8)
        parts["work"] = np.where(is_input, parts["work"], moved[own] * ~compiles)
        parts["object"], parts["ticks"] = path[own] * ~compiles, rows["ticks"][after]
        kept = kept[~(inside & (begins | ends))[kept]]
        order = np.argsort(np.append(kept, before + 0.5))
        return take({name: np.append(rows[name][kept], parts[name]) for name in rows}, order)

    def _by_label(self, rows: Rows, among: Array) -> list[Array]:
        labels: dict[str, list[int]] = {}
        for site in np.unique(rows["site"][among]).tolist():
            labels.setdefault(self.notes.sites[site].function, []).append(site)
        return [np.isin(rows["site"], sites) for sites in labels.values()]

    def _anchors(self, rows: Rows) -> tuple[Array, bool] | None:
        """The rows that count the steps, and whether they come at the end of one."""
        optimizers = self._by_label(rows, self.edges(rows, "end", "optimizer"))
        if optimizers:
            return max(optimizers, key=lambda each: (each.sum(), np.argmax(each))), True
        batches = self.at(rows, lambda s: s.function in ("input", "input, first batch"))
        posts = (rows["kind"] == Kind.LOCAL) & self.at(rows, lambda s: not s.is_native)
        batches &= rows["kind"] == Kind.INPUT
        if batches.sum() >= MIN_REPEATS:
            return batches, False
        for among in (self.edges(rows, "begin", "forward"), posts):
            found = np.flatnonzero(among)
            loops = [
                found[own] for _, own in each_group(rows["site"][found]) if len(own) >= MIN_REPEATS
            ]
            if loops:
                spans = [np.ptp(rows["start"][each]) for each in loops]
                lasting = [e for e, s in zip(loops, spans, strict=True) if s >= max(spans) / 2]
                outer = min(lasting, key=lambda each: (len(each), each[0]))
                return np.isin(np.arange(len(among)), outer), False
        return None

    def _opens(self, rows: Rows) -> Array:
        """The rows with which a step may begin."""
        return np.asarray(self.edges(rows, "begin", *COMPUTING) | (rows["kind"] == Kind.INPUT))

    def _training_begins(self, rows: Rows, own: Array) -> int:
        """The row that leads up to the first backward pass: its forward pass, or that one's batch.

        Trial passes and a first validation come before it, with set-up between them.
        """
        forwards = np.flatnonzero(own & self.edges(rows, "begin", "forward"))
        backwards = np.flatnonzero(own & self.edges(rows, "begin", "backward"))
        before_each = np.searchsorted(forwards, backwards)
        earlier = forwards[: before_each[0] if len(backwards) else 0]
        # A program that trains only at its end has another main loop.
        if not len(earlier) or 2 * len(earlier) > len(forwards):
            return 0
        # A step may call several modules, such as a model and a loss.
        in_a_step = int(np.median(np.diff(before_each))) if len(backwards) > 1 else len(earlier)
        trials = max(len(earlier) - max(in_a_step, 1), 0)
        first, since = int(earlier[trials]), int(earlier[trials - 1]) if trials else 0
        leads_up = own & ((rows["kind"] == Kind.INPUT) | self.edges(rows, "begin", "optimizer"))
        leads_up &= self.at(rows, lambda site: "epoch" not in site.function)
        openings = since + np.flatnonzero(leads_up[since:first])
        batches = openings[rows["kind"][openings] == Kind.INPUT]
        return int(batches[-1] if len(batches) else openings[-1] if len(openings) else first)

    def learn(self, rows: Rows) -> StepRule | None:
        """None if the rows show no loop. Their spans must have been made."""
        found = self._anchors(rows)
        if found is None:
            return None
        anchors, closing = found
        thread = int(np.bincount(rows["thread"][anchors]).argmax())
        own = rows["thread"] == thread
        anchors &= own
        in_loop = own & (self._opens(rows) | anchors)
        in_loop[: self._training_begins(rows, own)] = False
        is_section = own & (rows["kind"] == Kind.MARK) & self.at(rows, lambda s: not s.phase)
        return StepRule(
            thread,
            tuple(np.unique(rows["site"][anchors]).tolist()),
            int(rows["kind"][np.argmax(anchors)]),
            closing,
            int(rows["ticks"][np.argmax(in_loop | is_section)]),
            int(rows["ticks"][np.argmax(in_loop)]),
            bool(np.any(rows["kind"] == Kind.START)),
        )

    def _increases(self, rows: Rows, rule: StepRule, before: StepCount) -> list[Array]:
        """For each of the rule's sites, what each row adds to the count of anchors."""
        new = (rows["thread"] == rule.thread) & (rows["ticks"] > before.ticks)
        new &= rows["kind"] == rule.kind
        increases = []
        for site, earlier in zip(rule.sites, before.anchors, strict=True):
            anchors = new & (rows["site"] == site)
            increases.append(anchors.astype(np.int64))
            # Marks carry their own count, which also covers those that were dropped.
            if rule.kind != Kind.LOCAL:
                increases[-1][anchors] = np.diff(rows["tag"][anchors], prepend=earlier)
        return increases

    def progress(self, rows: Rows, rule: StepRule, after_ticks: int) -> StepProgress:
        """Of the rows that end after `after_ticks`."""
        nothing = StepCount(after_ticks, 0, np.zeros(len(rule.sites), np.int64))
        increases = np.array(self._increases(rows, rule, nothing))
        new = (rows["thread"] == rule.thread) & (rows["ticks"] > after_ticks)
        openings = np.flatnonzero(new & self._opens(rows))
        at_opening = increases[:, : openings[-1] + 1].sum(axis=1) if len(openings) else None
        return StepProgress(increases.sum(axis=1), at_opening)

    def with_steps(
        self, rows: Rows, rule: StepRule | None, before: StepCount | None = None
    ) -> Rows:
        """Number the steps from 0, or on from `before`, and set the program's start-up apart."""
        if rule is None:
            # Imports repeat too, but are no loop to judge a job by.
            is_module = self.notes.objects.is_module[rows["object"]]
            return take(rows, (rows["kind"] != Kind.FILE) | ~is_module)
        before = before or StepCount(-1, 0, np.zeros(len(rule.sites), np.int64))
        own = rows["thread"] == rule.thread
        count = before.anchors.sum() + np.cumsum(sum(self._increases(rows, rule, before)))
        if rule.closing:
            # What follows the optimizer, such as a checkpoint, still belongs to its step.
            opening = latest(own & self._opens(rows) & (rows["ticks"] > before.ticks))
            step = np.where(opening < 0, before.step, count[opening])
        else:
            step = np.maximum(count - 1, 0)
        rows["step"] = np.where(own, step, np.nan).astype(np.float32)
        return rows if rule.has_start else self._with_start(rows, rule)

    def _with_start(self, rows: Rows, rule: StepRule) -> Rows:
        # The first step imports and compiles, which reads thousands of files once.
        imports = (rows["step"] == 0) & (rows["kind"] == Kind.FILE)
        imports &= rows["ticks"] > rule.loop_ticks
        if imports.any():
            rows = take(rows, ~(imports & self.at(rows, lambda site: site.is_native)))
        is_first = (rows["thread"] == rule.thread) & (rows["ticks"] == rule.first_ticks)
        if not is_first.any():
            return rows
        at = int(np.argmax(is_first))
        rows = take(rows, np.insert(np.arange(len(is_first)), at, at))
        rows["kind"][at], rows["end"][at], rows["count"][at] = Kind.START, rows["start"][at], -1
        return rows

    def times(self, rows: Rows, rule: StepRule | None) -> dict[str, float]:
        """The seconds that the main loop spent in each phase, apart from waiting for others."""
        first_ticks = rule.first_ticks if rule and not rule.has_start else 0
        has_begun = (rows["ticks"] >= first_ticks) & (rows["count"] >= 0)
        rows = take(rows, ~np.isnan(rows["step"]) & has_begun)
        length = (rows["end"] - rows["start"]) * rows["weight"]
        waits = length * np.isin(rows["kind"], (Kind.LOCAL, Kind.BLOCKING))
        found = {name: length[self.edges(rows, "end", name)].sum() for name in SPANS}
        after = np.append(rows["start"][1:] - rows["end"][:-1], 0) if len(length) else length
        after *= np.roll(~run_starts(rows["holes"]) * rows["weight"], -1)
        is_end = self.edges(rows, "end", *COMPUTING)
        is_edge = self.edges(rows, "begin", *COMPUTING) | is_end
        edge = latest(is_edge)
        for name in COMPUTING:
            found[name] = after[(edge >= 0) & self.edges(rows, "begin", name)[edge]].sum()
        # An optimizer's update follows the passes that its closure made.
        following = np.append(np.flatnonzero(is_edge), -1)[np.cumsum(is_edge)]
        updates = (following >= 0) & self.edges(rows, "end", "optimizer")[following]
        found["optimizer"] += after[updates & (edge >= 0) & is_end[edge]].sum()
        found["communication"] = waits.sum()
        return {name: float(seconds) for name, seconds in found.items() if seconds > 0}

    def drivers(self, rows: Rows) -> tuple[int, ...]:
        """The threads that run the loop."""
        computing = self.edges(rows, "begin", *COMPUTING) | ~np.isnan(rows["step"])
        threads = rows["thread"][computing]
        return tuple(threads[run_starts(threads)].tolist())
