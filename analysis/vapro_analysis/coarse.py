"""Adds what a source says beside its events: step times, IO totals, and the calls left open.

Each adds findings and coverage to a result. The verdict follows from those, as it always does.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from .hangs.blame import find_hang
from .model.finding import Finding
from .model.job import Events, Job, Kind, Links, Rank, Site
from .model.result import Result
from .settings import Selection, Settings
from .totals import judge_totals


def _is_selected(finding: Finding, selection: Selection) -> bool:
    meets = finding.end_s >= selection.start and finding.start_s <= selection.end
    return meets and (not finding.ranks or any(map(selection.has_rank, finding.ranks)))


def _fit_shares(result: Result, total: float) -> None:
    """Scale the findings' shares and the noise so that they add up to at most the total."""
    parts = sum(each.share_s for each in result.findings) + sum(result.noise.values())
    if parts > total:
        for finding in result.findings:
            finding.share_s *= total / parts
        result.noise = {name: seconds * total / parts for name, seconds in result.noise.items()}


def steps_as_a_job(job: Job) -> Job:
    """A job of one rank that does nothing but the steps."""
    end, zeros = np.cumsum(job.step_times), np.zeros(len(job.step_times), np.int64)
    events = Events(
        thread=zeros,
        start=np.append(0, end[:-1]),
        end=end,
        site=zeros,
        kind=zeros + Kind.WORK,
        work=0.0 * zeros,
        count=zeros + 1,
        path=zeros - 1,
        step=job.step_numbers.astype(float),
        shape=zeros,
        lag=0.0 * zeros,
    )
    return Job([Rank(0, None, "", events, Links(*[zeros[:0]] * 9))], [Site("step")])


def add_steps(result: Result, of_steps: Result) -> None:
    """For steps that were slow while the ranks at hand were not."""
    for finding in of_steps.findings:
        waited = "the traced ranks worked at normal speed, so they waited for something else"
        result.findings.append(
            replace(
                finding,
                category="communication",
                confidence="low",
                ranks=[],
                spikes=[],
                evidence=[*finding.evidence[: bool(finding.spikes)], waited],
                advice="Add the other ranks' traces. They tell a slow rank from a slow network.",
            )
        )
    _fit_shares(result, result.wall_s or 0.0)


def add_totals(result: Result, job: Job, totals: pd.DataFrame, settings: Settings) -> None:
    """Totals show a rank that is slow in its few large calls, which never repeat enough."""
    wall = job.run_s or float(totals.end.max())
    verdict = judge_totals(totals, wall, settings)
    found = [each for each in verdict.findings if _is_selected(each, settings.selection)]
    named = {rank for finding in found for rank in finding.ranks}
    timed = [
        each
        for each in result.findings
        if named.isdisjoint(each.ranks) and (each.lost_s or 0) >= settings.min_cost * wall
    ]
    # The job waits for the slowest rank only once.
    total = max([result.lost_s or 0.0, *(each.lost_s or 0.0 for each in found)])
    for finding in found:
        finding.share_s = finding.lost_s or 0.0
    result.wall_s, result.start_unix = wall, job.epoch
    result.findings = sorted(found + timed, key=lambda each: -(each.lost_s or 0))
    result.coverage = max(verdict.coverage, result.coverage)
    _fit_shares(result, min(total, wall))


def add_hang(result: Result, job: Job, selection: Selection) -> None:
    origin = result.start_unix or min(call.time for call in job.issued)
    # It holds up every rank, whichever were chosen.
    if not (hang := find_hang(job, origin)) or hang.start_s > selection.end:
        return
    result.start_unix = origin or None
    if hang.lost_s is not None:
        # Where the job was woken to be ended, its timeline shows the same stall as a slow call.
        middle = (hang.start_s + hang.end_s) / 2
        result.findings = [
            each
            for each in result.findings
            if not (each.start_s < middle < each.end_s and (each.lost_s or 0) > hang.lost_s / 2)
        ]
        result.wall_s, hang.share_s = max(result.wall_s or 0, hang.end_s), hang.lost_s
        _fit_shares(result, max(result.wall_s - hang.lost_s, 0.0))
    result.findings.insert(0, hang)
