"""The stages of the method, in order."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from . import thresholds
from .absence import find_absence
from .blocks import find_series
from .clocks import Alignment, align
from .columns import Array, group_argmax, group_sum
from .excess import Excess, find_excess
from .findings import Finding, price_faults, site_name
from .hangs import find_hang
from .job import CATEGORIES, Job, Kind
from .maps import performance_maps
from .matching import Collectives, Messages, match_collectives, match_messages
from .pricing import Pricer
from .probes import Probes
from .regions import Region
from .search import find_faults
from .steps import as_series, of_other_ranks, uneven_steps
from .timeline import Timeline
from .totals import judge_totals
from .waiting import split_waiting
from .witness import Witness

FRAGMENT_COLUMNS = ["site", "category", "rank", "count", "baseline_s", "mean_s", "excess_s"]


@dataclass
class Result:
    verdict: str = "insufficient_data"
    start_unix: float | None = None
    wall_s: float | None = None
    lost_s: float | None = None
    lost_by_category: dict[str, float] | None = None
    coverage: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    fragments: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=FRAGMENT_COLUMNS))
    maps: dict[str, Array] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _coverage(timeline: Timeline, excess: Excess) -> tuple[float, float]:
    """The judged share of all the time in scope, and of the part of it that was recorded."""
    time = timeline.piece_length * (timeline.in_scope & timeline.active[timeline.piece_lane])
    judged, total = float(time[excess.workloads.piece].sum()), float(time.sum())
    recorded = total - float(time[1::2][timeline.events.kind == Kind.HOLE].sum())
    return (judged / total, judged / recorded) if recorded > 0 else (0.0, 0.0)


def _fragments(timeline: Timeline, excess: Excess) -> pd.DataFrame:
    piece, pair = excess.workloads.piece, excess.workloads.pair
    count, example = np.bincount(pair), piece[excess.workloads.example]
    baseline, over = group_sum(pair, excess.baseline[piece]), group_sum(pair, excess.total(piece))
    numbers = np.array([rank.number for rank in timeline.job.ranks])
    columns = (
        [site_name(timeline, each) for each in example.tolist()],
        np.array(CATEGORIES)[timeline.category[example]],
        numbers[timeline.lane_rank[timeline.piece_lane[example]]],
        count,
        baseline / count,
        (baseline + over) / count,
        over,
    )
    table = pd.DataFrame(dict(zip(FRAGMENT_COLUMNS, columns, strict=True)))
    return table[baseline > 0].sort_values("excess_s", ascending=False, ignore_index=True)


def _losses(pricer: Pricer, regions: list[Region]) -> tuple[float, dict[str, float]]:
    saved = [
        pricer.savings([r for r in regions if r.series.channel.category == category])
        for category in range(len(CATEGORIES))
    ]
    lost = pricer.gain(np.sum(saved, axis=0))
    shares = np.array([each.sum() for each in saved])
    if np.count_nonzero(shares) > 1:
        alone = np.array([pricer.gain(each) for each in saved])
        shares = alone if alone.any() else shares
    shares = lost * shares / max(shares.sum(), 1e-300)
    return lost, dict(zip(CATEGORIES, shares.tolist(), strict=True))


def aligned(job: Job) -> tuple[Timeline, Collectives, Messages, Alignment]:
    timeline = Timeline.of(job)
    collectives, messages = match_collectives(timeline), match_messages(timeline)
    alignment = align(timeline, collectives, messages)
    if np.any(timeline.events.kind == Kind.HOLE):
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


def _judge_events(job: Job) -> Result:
    result = Result()
    timeline, collectives, messages, alignment = aligned(job)
    absence = find_absence(timeline, alignment)
    waiting = split_waiting(timeline, messages, collectives, absence, alignment)
    probes = Probes(absence)
    excess = find_excess(timeline, waiting, absence, probes)

    result.wall_s = timeline.wall
    result.start_unix = None if job.epoch is None else job.epoch + alignment.origin
    result.coverage, judged = _coverage(timeline, excess)
    if excess.baseline.any():
        witness = Witness(timeline, absence, alignment, excess, probes)
        faults, noise = find_faults(timeline, find_series(timeline, excess), witness)
        pricer = Pricer(timeline, waiting, excess)
        result.findings = price_faults(faults, pricer, witness)
        result.fragments = _fragments(timeline, excess)
        result.maps = performance_maps(timeline, excess)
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


def _with_totals(job: Job, totals: pd.DataFrame, result: Result) -> None:
    """Totals show a rank that is slow in its few large calls, which never repeat enough."""
    wall = job.run_s or float(totals.end.max())
    verdict = judge_totals(totals, wall)
    named = {rank for finding in verdict.findings for rank in finding.ranks}
    shift = (result.start_unix or job.epoch or 0) - (job.epoch or 0)
    timed = [
        replace(each, start_s=each.start_s + shift, end_s=each.end_s + shift)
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


def _with_steps(job: Job, result: Result) -> None:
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
        found = _judge_events(as_series(job)).findings
    if found:
        result.verdict, result.warnings = "variance", []
        result.findings = found if job.is_whole_job else list(map(of_other_ranks, found))
        result.lost_s = sum(each.lost_s or 0 for each in found)
        shares = {result.findings[0].category: result.lost_s}
        result.lost_by_category = dict.fromkeys(CATEGORIES, 0.0) | shares


def analyse(job: Job) -> Result:
    result = _judge_events(job) if any(len(rank.events) for rank in job.ranks) else Result()
    if len(job.step_times) >= thresholds.MIN_REPEATS and not result.findings:
        _with_steps(job, result)
    if job.totals is not None:
        _with_totals(job, job.totals, result)
    if hang := find_hang(job):
        result.verdict, result.findings = "variance", hang + result.findings
        if result.start_unix is None:
            result.start_unix = min(call.time for call in job.issued)
    return result
