"""The stages of the method, in order."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from . import thresholds
from .absence import find_absence
from .blocks import find_series
from .clocks import align
from .columns import Array, group_sum
from .excess import Excess, find_excess
from .faults import find_faults
from .findings import Finding, price_faults, site_name
from .job import CATEGORIES, Job, Kind
from .maps import performance_maps
from .matching import match_collectives, match_messages
from .pricing import Pricer
from .probes import Probes
from .regions import Region
from .timeline import Timeline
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


def analyse(job: Job) -> Result:
    result = Result()
    if not any(len(rank.events) for rank in job.ranks):
        return result
    timeline = Timeline.of(job)
    collectives, messages = match_collectives(timeline), match_messages(timeline)
    alignment = align(timeline, collectives, messages)
    if np.any(timeline.events.kind == Kind.HOLE):
        messages = match_messages(timeline, by_time=True)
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
    return result
