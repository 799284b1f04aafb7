"""Judges one rank's summaries against its baselines, slot by slot, without the other ranks.

Out come columns over the slots, in seconds:

    elapsed              all of its time
    expected.ACTIVITY    the baseline of its work
    over.ACTIVITY        the time beyond that, with a sign
    unjudged, unjudged_calls    work without a baseline, and calls without one that may wait
    overslept, paging    parts of the time beyond the baseline of its computation
    queued, stolen, gc   outside the calls that may wait; `calls.queued` and so on inside them
    calls.asleep         inside calls that spin as a rule, so that it was stopped
    late                 as in `Intervals`
    declared.*           for pieces whose work is declared: their `pooled` baseline, and the `mean`
                         baseline of that code, over all the work that the job gave it
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..ledger.evidence import OVERRUN_FACTOR, RUNNING_TOTALS
from ..ledger.tallies import EdgeTally, Tallies, WorkloadTally
from ..model.columns import (
    Array,
    group_argmax,
    group_sum,
    label,
    look_up,
    mix,
    one_of_each,
    ratio,
)
from ..model.intervals import Activity, Outliers, RankSummary, SummarySource
from ..model.job import CATEGORIES
from ..model.noise import NORMAL_QUANTILE
from ..settings import Settings
from ..waiting.off_cpu import paging_time
from ..workloads.baselines import Baselines
from .slots import Slots, add_up
from .survey import CATEGORY_OF_ACTIVITY

Columns = dict[str, Array]

# The baseline counts as this many repeats in a sample, so that one or two decide little.
PRIOR_REPEATS = 2
# Calls that usually sleep for this share of their time wait by sleeping, also where untimed.
SLEEPING_CALLS = 0.1
# Counters describe the computation only where it fills this share of the time.
PURE_SHARE = 0.9
KERNEL_SUMS = (
    *("elapsed_s", "cpu_s", "system_s", "runqueue_s", "minor_faults", "major_faults"),
    *("voluntary_switches", "involuntary_switches", "probe_s", "probes"),
    *("core", "core.rows", "pauses.rows", "pauses.full"),
)


@dataclass
class Places:
    """Where in the code a rank lost most, by category and slot."""

    site: Array
    site_before: Array
    path: Array
    seconds: Array


@dataclass
class Heaviest:
    """The computation that takes most of a rank's time."""

    site: int
    site_before: int
    baseline: float
    count: Array  # by slot
    seconds: Array


@dataclass
class RankCells:
    start: float
    end: Array  # by slot; NaN for one without an interval
    steps: Array
    columns: Columns
    evidence: Columns
    places: Places
    heaviest: Heaviest | None
    outliers: Outliers
    tallies: Tallies


@dataclass
class RankTask:
    rank: int
    number: int
    source: SummarySource
    lead: float  # how far its clock is ahead of the first rank's
    baselines: Baselines | None  # its own rows
    mean_of_state: Array  # for each of those


class _Judge:
    def __init__(self, task: RankTask, summary: RankSummary, slots: Slots, site_ids: Array) -> None:
        self.task, self.summary, self.slots = task, summary, slots
        self.slot = slots.of(summary.intervals)
        self.sums = sums = add_up(summary.pieces, self.slot, site_ids)
        self.pieces = summary.pieces.take(sums.example)
        self.identity = mix(sums.key, np.full(len(sums), task.number))
        known = task.baselines.identity if task.baselines else self.identity[:0]
        self._row = look_up(known, self.identity)
        self.compiles = sums.activity == Activity.COMPILING
        self.is_judged = (self._row >= 0) | self.compiles
        self.waits = sums.activity >= Activity.MESSAGES
        self.computes = sums.activity == Activity.COMPUTING
        is_wanted = (sums.activity != Activity.INPUT) & ~self.compiles
        self.expected = self.baseline("time") * sums.amount * is_wanted
        self.absent = {name: self.by_slot(column) for name, column in summary.absent.items()}
        self.asleep_in_messages, self.calls_sleep = self._sleep_in_messages()
        self.elsewhere = self._divide_absences()
        self.seconds = sums.seconds + self._untimed_seconds()
        self.over = (self.seconds - self.expected) * self.is_judged
        longer_asleep = sums.asleep - self.baseline("asleep") * sums.timed_amount
        self.overslept = longer_asleep * (self.is_judged & self.computes)

    def baseline(self, name: str) -> Array:
        column = getattr(self.task.baselines, name) if self.task.baselines else []
        return np.asarray(np.append(column, 0.0)[self._row])

    def by_slot(self, of_intervals: Array) -> Array:
        return group_sum(self.slot, of_intervals, self.slots.count)

    def total(self, of_sums: Array) -> Array:
        return group_sum(self.sums.slot, of_sums, self.slots.count)

    def _sleep_in_messages(self) -> tuple[Array, bool]:
        """By slot, and whether that is how these calls wait as a rule. Most MPIs spin instead."""
        sums, is_call = self.sums, self.pieces.site_before < 0
        is_message = sums.activity == Activity.MESSAGES
        on_files = self.total(sums.seconds * (is_call & ~is_message))
        asleep = (self.absent["call_asleep"] - on_files).clip(min=0)
        in_messages = self.total(sums.seconds * is_message)
        shares = ratio(asleep, in_messages)[in_messages > 0]
        return asleep, bool(len(shares) and np.median(shares) > SLEEPING_CALLS)

    def _divide_absences(self) -> Columns:
        """Of the absence that has no place, the part that was outside calls that may wait."""
        sums, absent = self.sums, self.absent
        guess = sums.amount * ratio(sums.sample_s, sums.sample_amount)
        own_share = ratio(self.total(guess * ~self.waits), self.total(guess), 1.0)
        return {
            "queued": absent["elsewhere_queued"] * own_share,
            "stolen": absent["elsewhere_stolen"] * own_share,
            "gc": absent["elsewhere_gc"],
            "asleep": absent["elsewhere_asleep"] * (not self.calls_sleep),
        }

    def _untimed_seconds(self) -> Array:
        """Estimated from the timed sample, within what the untimed pieces took in all.

        What the estimates leave over is taken for waiting: a rank that waits for a stalled partner
        must not look slow itself.
        """
        sums = self.sums
        prior = PRIOR_REPEATS * self.is_judged
        each = ratio(sums.sample_s + prior * self.baseline("time"), sums.sample_amount + prior)
        guess = each * (sums.amount - sums.timed_amount).clip(min=0)
        lost = sum(self.absent[f"elsewhere_{reason}"] for reason in ("queued", "stolen", "gc"))
        room = self.by_slot(self.summary.intervals.untimed) - lost - self.elsewhere["asleep"]
        for group in (~self.waits, self.waits):
            wanted = self.total(guess * group)
            granted = np.clip(room, 0, wanted)
            guess[group] *= ratio(granted, wanted)[sums.slot[group]]
            room = room - granted
        return np.asarray(guess)

    def _off_the_core(self) -> Columns:
        sums, absent, found = self.sums, self.absent, {}
        in_calls = sums.seconds * (self.pieces.site_before < 0)
        on_files = ratio(self.total(in_calls * ~self.waits), self.total(in_calls))
        for reason in ("queued", "stolen"):
            own = absent[f"gap_{reason}"] + absent[f"call_{reason}"] * on_files
            found[reason] = own + self.elsewhere[reason]
            everywhere = sum(absent[f"{place}_{reason}"] for place in ("gap", "call", "elsewhere"))
            found[f"calls.{reason}"] = everywhere - found[reason]
        found["calls.asleep"] = self.asleep_in_messages * (not self.calls_sleep)
        found["gc"] = absent["gap_gc"] + self.elsewhere["gc"]
        return found

    def _paging(self, computing: Array, expected: Array) -> Columns:
        usage = self.summary.usage
        samples = usage | {"thread": np.zeros(len(self.slot), np.int64)}
        paging = np.minimum(self.by_slot(paging_time(samples, 1)), computing.clip(min=0))
        paging *= self.total(self.seconds * self.compiles) == 0  # the compiler's faults are its own
        rates = ratio(paging, expected)[expected > 0]
        usual = np.quantile(rates, 2 * NORMAL_QUANTILE) * expected if len(rates) else 0 * expected
        return {"paging": paging, "usual_paging": np.minimum(usual, expected)}

    def columns(self) -> Columns:
        sums, intervals, is_judged = self.sums, self.summary.intervals, self.is_judged
        found = self._off_the_core() | {
            "elapsed": self.by_slot(intervals.length),
            "late": self.by_slot(intervals.late),
            "unjudged": self.total(self.seconds * (~is_judged & ~self.waits))
            + self.by_slot(intervals.unlisted),
            "unjudged_calls": self.total(self.seconds * (~is_judged & self.waits)),
        }
        for activity in Activity:
            own, name = sums.activity == activity, activity.name.lower()
            found[f"expected.{name}"] = self.total(self.expected * own)
            found[f"over.{name}"] = self.total(self.over * own)
        found["overslept"] = self.total(self.overslept) + self.elsewhere["asleep"]
        untimed = self.by_slot(intervals.untimed)
        found["over.computing"] += np.minimum(self.elsewhere["asleep"], untimed)
        expected = found["expected.computing"]
        found |= self._paging(expected + found["over.computing"], expected)
        is_declared = self.pieces.is_declared & self.computes & is_judged
        mean = np.append(self.task.mean_of_state, 0.0)[self._row]
        found["declared.mean"] = self.total(sums.count * mean * is_declared)
        found["declared.pooled"] = self.total(sums.count * self.baseline("pooled") * is_declared)
        return found

    def evidence(self, columns: Columns, ends: Array) -> Columns:
        summary, sums, pieces = self.summary, self.sums, self.pieces
        found = {name: self.by_slot(summary.usage[name]) for name in summary.usage}
        if counters := set(found) - set(KERNEL_SUMS):
            expected, over = columns["expected.computing"], columns["over.computing"]
            counted = {name: found[name] for name in (*counters, "minor_faults", "major_faults")}
            is_pure = expected + over > PURE_SHARE * columns["elapsed"]
            for name, column in (counted | {"expected": expected, "excess": over}).items():
                found[f"computing.{name}"] = column * is_pure
        for name in set(RUNNING_TOTALS) & set(summary.gauges):
            growth = np.diff(summary.gauges[name], prepend=summary.gauges[name][:1]).clip(min=0)
            total = np.interp(ends, summary.gauges["time"] - self.task.lead, np.cumsum(growth))
            found[f"host.{name}"] = np.diff(total)
        on_file = (sums.activity == Activity.FILES) & (pieces.site_before < 0)
        on_core = self.over - self.overslept
        overran = self.computes & (on_core > (OVERRUN_FACTOR - 1) * self.expected)
        optional = {
            "file_bytes": sums.size * on_file,
            "file_s": self.seconds * on_file,
            "declared_s": self.expected * pieces.is_declared * ~pieces.is_shaped,
            "shaped_s": self.expected * pieces.is_shaped,
            "overrun_s": on_core * overran,
            "overrun_of_s": self.expected * overran,
        }
        for site in np.unique(pieces.section[self.compiles]).tolist():
            optional[f"compiling.{site}"] = self.seconds * self.compiles * (pieces.section == site)
        return found | {name: self.total(each) for name, each in optional.items()}

    def places(self) -> Places:
        cell = (
            CATEGORY_OF_ACTIVITY[self.sums.activity] * np.int64(self.slots.count) + self.sums.slot
        )
        # Where nothing is slow, as on a shared core, the heaviest code stands for the slot.
        weight = self.over.clip(min=0) + self.seconds / 100
        worst = group_argmax(cell, weight, len(CATEGORIES) * self.slots.count)
        pieces, shape = self.pieces, (len(CATEGORIES), self.slots.count)
        columns = (
            np.where(pieces.is_in_span, pieces.section, pieces.site),
            np.where(pieces.is_in_span, -1, pieces.site_before),
            pieces.path,
        )
        site, before, path = (np.append(c, 0).astype(np.int32)[worst] for c in columns)
        seconds = np.append(weight, 0).astype(np.float32)[worst]
        return Places(*(each.reshape(shape) for each in (site, before, path, seconds)))

    def heaviest(self) -> Heaviest | None:
        workload, weight = label(self.sums.key), self.expected * self.computes
        if not weight.any():
            return None
        own = workload == np.argmax(group_sum(workload, weight))
        row = int(np.argmax(own))
        return Heaviest(
            int(self.pieces.site[row]),
            int(self.pieces.site_before[row]),
            float(self.baseline("time")[row]),
            self.total(self.sums.count * own),
            self.total(self.seconds * own),
        )

    def tallies(self, settings: Settings, origin: float) -> Tallies:
        sums, pieces, selection = self.sums, self.pieces, settings.selection
        start = self.slots.start + self.slots.width * sums.slot - origin
        is_chosen = (start + self.slots.width >= selection.start) & (start <= selection.end)
        is_chosen &= selection.has_rank(self.task.number)
        counts = self.is_judged & is_chosen & ~self.waits
        category = CATEGORY_OF_ACTIVITY[sums.activity]
        effect = np.array([settings.spike_effect(each) for each in range(len(CATEGORIES))])
        is_slow = self.over > effect[category] * self.expected
        workloads = WorkloadTally(
            *(self.identity, pieces.site, pieces.site_before, sums.key),
            rank=np.full(len(sums), self.task.rank),
            category=category,
            count=sums.count,
            seconds=self.seconds,
            judged=sums.count * counts,
            baseline_s=self.expected * counts,
            excess_s=self.over * counts,
            slow=sums.count * (counts & is_slow),
            work=sums.size * counts,
        )
        edges = EdgeTally(
            *(mix(pieces.site + 1, pieces.site_before + 2), pieces.site, pieces.site_before),
            *(sums.count, self.seconds, self.over),
        ).take(np.flatnonzero((pieces.site_before >= 0) & is_chosen & (sums.count > 0)))
        return Tallies(workloads.added_up(), edges.added_up())


def judge_rank(
    slots: Slots, site_ids: Array, settings: Settings, origin: float, task: RankTask
) -> RankCells:
    """Times in the result are on the first rank's clock."""
    summary = task.source.read()
    intervals = summary.intervals
    intervals.end = intervals.end - task.lead
    summary.outliers.end = summary.outliers.end - task.lead
    judge = _Judge(task, summary, slots, site_ids)
    start = float(intervals.end[0] - intervals.length[0]) if len(intervals) else slots.start
    end, steps = np.full((2, slots.count), np.nan)
    last = one_of_each(label(judge.slot))
    end[judge.slot[last]], steps[judge.slot[last]] = intervals.end[last], intervals.steps[last]
    columns = judge.columns()
    evidence = judge.evidence(columns, np.fmax.accumulate(np.append(start, end)))
    return RankCells(
        start,
        end,
        steps,
        {name: each.astype(np.float32) for name, each in columns.items()},
        {name: each.astype(np.float32) for name, each in evidence.items() if each.any()}
        | {name: evidence[name].astype(np.float32) for name in KERNEL_SUMS if name in evidence},
        judge.places(),
        judge.heaviest(),
        summary.outliers,
        judge.tallies(settings, origin),
    )
