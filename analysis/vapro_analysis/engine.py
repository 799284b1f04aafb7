"""The stages of the method, in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from . import thresholds
from .absence import find_absence
from .blocks import Series, find_series
from .clocks import Alignment, align
from .excess import Channel, Excess, find_excess
from .findings import Finding, price_faults
from .hangs import find_hang
from .matching import Collectives, Messages, match_collectives, match_messages
from .model.columns import group_argmax, group_sum
from .model.job import CATEGORIES, Job, Kind
from .pricing import Pricer
from .probes import Probes
from .reference import Reference
from .regions import Region
from .search import find_faults
from .selection import Selection
from .steps import as_series, of_other_ranks, uneven_steps
from .study import Study
from .timeline import Timeline
from .totals import judge_totals
from .waiting import split_waiting
from .witness import Witness


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    settings: Mapping[str, float] = field(default_factory=dict)  # see thresholds.SETTINGS
    reference: Reference | None = None


@dataclass
class Result:
    verdict: str = "insufficient_data"
    start_unix: float | None = None
    wall_s: float | None = None
    lost_s: float | None = None
    lost_by_category: dict[str, float] | None = None
    coverage: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    study: Study | None = None
    probe_s: float = np.nan
    warnings: list[str] = field(default_factory=list)

    @property
    def undisturbed_s(self) -> float | None:
        return None if self.wall_s is None or self.lost_s is None else self.wall_s - self.lost_s


def _coverage(timeline: Timeline, excess: Excess) -> tuple[float, float]:
    """The judged share of all the time in scope, and of the part of it that was recorded."""
    time = timeline.piece_length * (timeline.in_scope & timeline.active[timeline.piece_lane])
    if timeline.sampled is not None:
        time = time * np.repeat(timeline.sampled, 2)
    judged, total = float(time[excess.workloads.piece].sum()), float(time.sum())
    recorded = total - float(time[1::2][timeline.events.kind == Kind.HOLE].sum())
    return (judged / total, judged / recorded) if recorded > 0 else (0.0, 0.0)


def _losses(pricer: Pricer, regions: list[Region]) -> tuple[float, dict[str, float]]:
    saved = [
        pricer.savings([r for r in regions if r.series.channel.category == category])
        for category in range(len(CATEGORIES))
    ]
    everything = np.sum(saved, axis=0)
    lost, shares = pricer.gain(everything), np.array([each.sum() for each in saved])
    # Each replay is dear, and a category with next to nothing cannot be on the critical path long.
    major = np.flatnonzero(shares > lost / 50)
    if len(major) > 1 and lost > thresholds.MIN_COST * pricer.timeline.wall:
        # One category's fault can hide another's, so each is priced as the first and last fixed.
        both = np.zeros(len(saved))
        both[major] = [pricer.gain(saved[n]) for n in major]
        if both.sum() < 0.9 * lost or both.sum() > 1.1 * lost:
            both[major] += [max(lost - pricer.gain(everything - saved[n]), 0) for n in major]
        shares = both if both.any() else shares
    shares = lost * shares / max(shares.sum(), 1e-300)
    return lost, dict(zip(CATEGORIES, shares.tolist(), strict=True))


def aligned(job: Job) -> tuple[Timeline, Collectives, Messages, Alignment]:
    timeline = Timeline.of(job)
    collectives, messages = match_collectives(timeline), match_messages(timeline)
    alignment = align(timeline, collectives, messages)
    if timeline.is_recounted:
        messages = match_messages(timeline, by_time=True)
    return timeline, collectives, messages, alignment


def _last_to_arrive(timeline: Timeline, collectives: Collectives) -> list[str]:
    """What even a single step shows."""
    post, instance = timeline.links.post[collectives.link], collectives.instance
    arrival, shared = timeline.events.start[post], np.bincount(instance) > 1
    if not shared.any():
        return []
    last = group_argmax(instance, arrival, collectives.count)
    lead = (arrival[last] - arrival[group_argmax(instance, -arrival, collectives.count)])[shared]
    rank = timeline.lane_rank[timeline.lane[post[last]]][shared]
    worst = int(np.argmax(group_sum(rank, lead)))
    late, number = lead[(rank == worst) & (lead > 0)], timeline.job.ranks[worst].number
    if not len(late):
        return []
    return [
        f"Rank {number} came last to {len(late):,} of {len(rank):,} collectives, up to "
        f"{late.max() * 1e3:,.1f} ms after the first."
    ]


def _always_slow(timeline: Timeline, excess: Excess, series: list[Series]) -> list[Region]:
    """What is slower than in the reference run is lost time, even if it is too little to report."""
    return [
        Region(each, np.zeros(1, np.int64), np.array([len(each)]))
        for each in series
        if each.channel <= Channel.LOADING
        and excess.normal
        and excess.normal.lowered[each.channel.category, timeline.lane_rank[each.lane]]
    ]


def _judge_events(job: Job, options: Options) -> Result:
    result, selection, reference = Result(), options.selection, options.reference
    timeline, collectives, messages, alignment = aligned(job)
    absence = find_absence(timeline, alignment)
    waiting = split_waiting(timeline, messages, collectives, absence, alignment)
    probes = Probes(absence, reference.probe_s if reference else np.nan)
    excess = find_excess(timeline, waiting, absence, probes, reference)

    result.wall_s, result.probe_s = timeline.wall, probes.usual_s
    result.start_unix = None if job.epoch is None else job.epoch + alignment.origin
    result.coverage, judged = _coverage(timeline, excess)
    if excess.baseline.any():
        witness = Witness(timeline, absence, alignment, excess, probes)
        series = find_series(timeline, excess)
        faults, noise = find_faults(timeline, series, witness)
        faults = selection.faults(faults, timeline)
        noise = selection.regions(noise + _always_slow(timeline, excess, series), timeline)
        pricer = Pricer(timeline, waiting, excess)
        result.findings = price_faults(faults, pricer, witness, selection.seconds(timeline.wall))
        overloaded = {r for each in result.findings if each.kind == "imbalance" for r in each.ranks}
        result.study = Study(timeline, waiting, excess, selection, overloaded)
        if result.findings or judged >= thresholds.MIN_COVERAGE:
            result.verdict = "variance" if result.findings else "normal"
            slow = [region for fault in faults for region in fault.regions + fault.side_effects]
            result.lost_s, result.lost_by_category = _losses(pricer, slow + noise)
    if result.verdict == "insufficient_data":
        result.warnings.append(
            f"Only {judged:.0%} of the run is in code that repeats at least "
            f"{thresholds.MIN_REPEATS} times with the same work. Run it for longer, or mark its "
            "main loop as a section."
        )
        result.warnings += _last_to_arrive(timeline, collectives)
    return result


def _with_totals(job: Job, totals: pd.DataFrame, result: Result, selection: Selection) -> None:
    """Totals show a rank that is slow in its few large calls, which never repeat enough."""
    wall = job.run_s or float(totals.end.max())
    verdict = judge_totals(totals, wall)
    if selection != Selection():
        kept = list(filter(selection.has_finding, verdict.findings))
        lost = max((each.lost_s or 0 for each in kept), default=0.0)
        verdict = replace(verdict, findings=kept, lost_s=lost)
    named = {rank for finding in verdict.findings for rank in finding.ranks}
    timed = [
        each
        for each in result.findings
        if not named & set(each.ranks) and (each.lost_s or 0) >= thresholds.MIN_COST * wall
    ]
    result.wall_s, result.start_unix = wall, job.epoch
    result.findings = sorted(verdict.findings + timed, key=lambda each: -(each.lost_s or 0))
    result.coverage = verdict.coverage or result.coverage
    if result.findings or verdict.coverage >= thresholds.MIN_COVERAGE:
        result.lost_s, result.warnings = max(verdict.lost_s, result.lost_s or 0), []
        result.lost_by_category = dict.fromkeys(CATEGORIES, 0.0) | {"io": result.lost_s}
    if result.lost_s is not None:
        result.verdict = "variance" if result.findings else "normal"
    elif not result.warnings:
        result.warnings.append("Too few ranks did comparable IO to judge one against the others.")


def _with_steps(job: Job, result: Result, options: Options) -> None:
    if len(job.step_times) < thresholds.MIN_BLOCKS_PER_RUN and job.is_whole_job:
        times = job.ranks[0].events
        alike = times.site == np.bincount(times.site).argmax()
        even = len(job.step_times) == len(times) and alike.all() and not np.ptp(times.work)
        found = uneven_steps(job.step_times, job.step_numbers) if even else []
    elif not job.missing_ranks:
        return
    elif len(job.step_times) < thresholds.MIN_BLOCKS_PER_RUN:
        found = uneven_steps(job.step_times, job.step_numbers)
    else:
        found = _judge_events(
            as_series(job), Options(replace(options.selection, ranks=None))
        ).findings
    found = found if job.is_whole_job else list(map(of_other_ranks, found))
    if found := list(filter(options.selection.has_finding, found)):
        result.verdict, result.warnings, result.findings = "variance", [], found
        result.lost_s = sum(each.lost_s or 0 for each in found)
        shares = {result.findings[0].category: result.lost_s}
        result.lost_by_category = dict.fromkeys(CATEGORIES, 0.0) | shares


def _with_hang(job: Job, result: Result, selection: Selection) -> None:
    origin = result.start_unix or min(call.time for call in job.issued)
    # It holds up every rank, whichever were chosen.
    if not (hang := find_hang(job, origin)) or hang.start_s > selection.end:
        return
    result.verdict, result.start_unix = "variance", origin
    if hang.lost_s is not None:
        # Where the job was woken to be ended, its timeline shows the same stall as a slow call.
        middle = (hang.start_s + hang.end_s) / 2
        result.findings = [
            each
            for each in result.findings
            if not (each.start_s < middle < each.end_s and (each.lost_s or 0) > hang.lost_s / 2)
        ]
        is_counted = middle < (result.wall_s or 0) and (result.lost_s or 0) > hang.lost_s / 2
        result.wall_s = max(result.wall_s or 0, hang.end_s)
        result.lost_by_category = result.lost_by_category or dict.fromkeys(CATEGORIES, 0.0)
        result.lost_by_category[hang.category] += 0 if is_counted else hang.lost_s
        result.lost_s = min(sum(result.lost_by_category.values()), result.wall_s)
    result.findings.insert(0, hang)


def _analyse(job: Job, options: Options) -> Result:
    result = (
        _judge_events(job, options) if any(len(rank.events) for rank in job.ranks) else Result()
    )
    if len(job.step_times) >= thresholds.MIN_REPEATS and not result.findings:
        _with_steps(job, result, options)
    if job.totals is not None:
        _with_totals(job, job.totals, result, options.selection)
    if job.issued:
        _with_hang(job, result, options.selection)
    return result


def analyse(job: Job, options: Options | None = None) -> Result:
    options = options or Options()
    with thresholds.changed(options.settings):
        return _analyse(job, options)


def as_reference(result: Result) -> Reference | None:
    study = result.study
    if study is None or study.excess.normal is None or result.verdict == "insufficient_data":
        return None
    return Reference.of(study.timeline, study.excess.workloads, study.excess.normal, result.probe_s)
