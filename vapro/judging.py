"""Judges every launch of a job, and picks the one that the report describes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Result
from vapro_analysis.severity import severity_of, worst

from .errors import InputError
from .readers.catalog import MAX_LISTED
from .trace import Trace


@dataclass(frozen=True)
class LaunchSummary:
    """An item of the JSON report's `launches`."""

    launch: int
    verdict: str
    severity: str | None
    wall_s: float | None
    lost_s: float | None


@dataclass(frozen=True)
class Judgement:
    """The launch that a report describes, and a summary of all."""

    launch: int
    job: Job
    result: Result
    launches: list[LaunchSummary]


def severities(result: Result) -> list[str]:
    """One for each finding."""
    return [
        severity_of(finding.kind, finding.lost_s, result.wall_s, finding.confidence)
        for finding in result.findings
    ]


def summarize(number: int, result: Result) -> LaunchSummary:
    severity = worst(severities(result))
    return LaunchSummary(number, result.verdict, severity, result.wall_s, result.lost_s)


def _priority(result: Result, size: float) -> tuple[bool, bool, float, float]:
    """A launch that hung comes first, then the one whose findings cost most, then the largest."""
    hung = any(finding.kind == "hang" for finding in result.findings)
    cost_s = sum(finding.lost_s or 0.0 for finding in result.findings)
    return hung, bool(result.findings), cost_s, size


def _other_findings(launches: list[LaunchSummary], described: int) -> list[str]:
    others = [each for each in launches if each.severity and each.launch != described]
    if not others:
        return []
    listed = [f"{each.launch} ({each.severity})" for each in others[:MAX_LISTED]]
    if len(others) > MAX_LISTED:
        listed.append("...")
    return [f"Other launches have findings too: {', '.join(listed)}."]


def judge_launches(
    trace: Trace, judge: Callable[[int, Job], Result], *, needs_largest: bool = False
) -> Judgement:
    """`judge` gets a launch's number and its job.

    A launch that cannot be read or judged is `insufficient_data`, and a warning says why.
    It is an error only if the user picked that launch, if it is the largest and the caller
    `needs_largest`, or if no launch can be judged.
    """
    catalog = trace._catalog
    summaries: dict[int, LaunchSummary] = {}
    errors: dict[int, InputError] = {}
    best: tuple[int, Job, Result] | None = None

    def priority(judged: tuple[int, Job, Result]) -> tuple[bool, bool, float, float]:
        number, _, result = judged
        return _priority(result, catalog.size(number))

    # The trace's own launch goes first, so that bad options are reported without a long wait.
    for number in sorted(catalog.numbers, key=lambda number: number != trace._launch):
        try:
            job = trace._job if number == trace._launch else catalog.read(number)
            judged = number, job, judge(number, job)
        except InputError as error:
            if (trace._is_picked or needs_largest) and number == trace._launch:
                raise
            errors[number] = error
            summaries[number] = summarize(number, Result())
            continue
        summaries[number] = summarize(number, judged[2])
        if best is None or (not trace._is_picked and priority(judged) > priority(best)):
            best = judged
        del job, judged  # only the best launch stays in memory while the next is read
    if best is None:
        raise errors[trace._launch]

    described, job, result = best
    launches = [summaries[number] for number in catalog.numbers]
    if not trace._is_picked:
        verdicts = {each.launch: each.verdict.replace("_", " ") for each in launches}
        notes = catalog.notes(described, verdicts) + _other_findings(launches, described)
        unjudged = sorted(errors)[:MAX_LISTED]
        notes += [f"Launch {number} was not judged: {errors[number]}." for number in unjudged]
        job = replace(job, warnings=notes + job.warnings)
    return Judgement(described, job, result, launches)
