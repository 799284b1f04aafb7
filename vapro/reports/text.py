"""The summary for a terminal: verdict and cost, findings, and a small heat map."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TextIO

import numpy as np
from rich.console import Console
from rich.text import Text

from vapro_analysis.columns import Array, ratio
from vapro_analysis.engine import Result
from vapro_analysis.findings import Finding
from vapro_analysis.job import Job

from ..errors import printable
from .words import duration, rank_list, step_summary

SCREEN_LINES = 24
MAP_ROWS = 4
MAP_COLUMNS = 48
# The least performance that each shade stands for.
LEVELS = (0.9, 0.75, 0.6, 0.4, 0.0)
SHADES = {True: "·░▒▓█", False: ".-+*#"}
CAUSES = {
    "cpu_contention": "CPU contention",
    "cpu_throttling": "CPU throttling",
    "gc": "garbage collection",
    "gpu": "slow GPU",
    "unknown": "cause unknown",
}

Line = tuple[str, str]  # text and style


def _wrapped(text: str, width: int, style: str = "", indent: str = "") -> list[Line]:
    hanging = indent or "   " * text[:1].isdigit()
    lines = textwrap.wrap(printable(text), width, initial_indent=indent, subsequent_indent=hanging)
    return [(line, style) for line in lines]


def _factor(slowdown: float) -> str:
    return f"{slowdown:.2f}" if slowdown < 1.2 else f"{slowdown:.1f}"


def _steps(job: Job) -> list[Line]:
    if not (steps := step_summary(job)):
        return []
    middle, low, high = (duration(steps[name]) for name in ("median_s", "min_s", "max_s"))
    return [(f"{steps['count']:,} timed steps: median {middle}, from {low} to {high}.", "dim")]


def _verdict(job: Job, result: Result, width: int) -> list[Line]:
    if result.findings and result.findings[0].kind == "hang":
        return [(f"vapro: variance. The job of {job.rank_count} ranks hung.", "bold red")]
    if result.wall_s is None or result.lost_s is None:
        return [("vapro: insufficient data to judge this job.", "bold yellow"), *_steps(job)]
    wall, lost = result.wall_s, result.lost_s
    if result.findings:
        cost = f"{duration(lost)} of {duration(wall)} lost ({lost / wall:.0%})"
        parts = (result.lost_by_category or {}).items()
        split = ", ".join(f"{name} {duration(s)}" for name, s in parts if s >= 0.02 * lost)
        lines = _wrapped(f"vapro: variance. {cost}: {split}.", width, "bold red")
    else:
        noise = f" Scattered noise took {lost / wall:.0%}." if lost >= 0.01 * wall else ""
        lines = _wrapped(
            f"vapro: normal. No fault in {duration(wall)}.{noise}", width, "bold green"
        )
    count = job.size or len(job.ranks)
    ranks = "One series" if job.is_whole_job else f"{count:,} rank{'s' * (count > 1)}"
    facts = f"{ranks}, {result.coverage:.0%} of the time judged"
    if job.overhead_s is not None:
        facts += f", recording cost about {job.overhead_s / wall:.2%}"
    lines += [(facts + ".", "dim"), *_steps(job)]
    if job.phases:
        ordered = sorted(job.phases.items(), key=lambda item: -item[1])
        shares = ", ".join(f"{name} {s / wall:.0%}" for name, s in ordered if s >= wall / 200)
        lines += _wrapped(f"A rank's time: {shares}.", width, "dim") if shares else []
    return lines


def _finding(job: Job, number: int, finding: Finding, width: int, detailed: bool) -> list[Line]:
    who = "the job" if job.is_whole_job else rank_list(finding.ranks)
    who = who if finding.ranks else "culprit not traced"
    if len(finding.devices) == 1:
        who += f" on {finding.devices[0]}"
    elif finding.hosts:
        who += (
            f" on {finding.hosts[0]}"
            if not finding.hosts[1:]
            else f" on {len(finding.hosts)} hosts"
        )
    when = f"from {duration(finding.start_s)} to {duration(finding.end_s)}"
    if finding.start_step is not None:
        when += f" (steps {finding.start_step} to {finding.end_step})"
    if finding.period_s:
        when += f", every {duration(finding.period_s)}"
    category = (
        "Step time"
        if job.is_whole_job
        else "IO"
        if finding.category == "io"
        else finding.category.capitalize()
    )
    cause = CAUSES.get(finding.cause, finding.cause.replace("_", " "))
    doubt = " (low confidence)" * (finding.confidence == "low" and finding.cause != "unknown")
    headline = (
        f"{number}. {category} {finding.kind}, {who}: {_factor(finding.slowdown or 1)}x slower "
        f"{when}, {cause}{doubt}. Cost {duration(finding.lost_s or 0)}."
    )
    if finding.kind == "hang":
        headline = f"{number}. Hang, caused by {who}."
    lines = _wrapped(headline, width, "bold")
    if detailed:
        evidence = "; ".join([f"In {finding.site}", *finding.evidence])
        lines += _wrapped(evidence + ".", width, indent="   ")
        lines += _wrapped(finding.advice, width, "cyan", indent="   ")
    return lines


def _cells(performance: Array, shades: str) -> str:
    slices = performance.reshape(MAP_COLUMNS, -1)
    seen = np.isfinite(slices)
    mean = ratio(np.where(seen, slices, 0).sum(axis=1), seen.sum(axis=1), np.nan)
    shade = (np.nan_to_num(mean)[:, None] < np.array(LEVELS[:-1])).sum(axis=1)
    return "".join(" " if np.isnan(m) else shades[s] for m, s in zip(mean, shade, strict=True))


def _heat_map(job: Job, result: Result, shades: str) -> Iterator[Line]:
    """The culprits and the slowest of the other ranks, in the top finding's category."""
    if job.totals is not None or not result.maps or result.wall_s is None or result.lost_s is None:
        return
    category = result.findings[0].category if result.findings else "compute"
    performance = result.maps[category]
    blamed = set(result.findings[0].ranks[: MAP_ROWS - 1]) if result.findings else set()
    loss = np.nansum(np.clip(1 - performance, 0, 1), axis=1)
    order = sorted(range(len(loss)), key=lambda i: (job.ranks[i].number not in blamed, -loss[i]))
    end = duration(result.wall_s)
    yield "", ""
    yield f"{category:<14}0{end:>{MAP_COLUMNS - 1}}", "dim"
    for index in sorted(order[:MAP_ROWS]):
        yield f"  rank {job.ranks[index].number:<7}{_cells(performance[index], shades)}", ""
    others = f"; {len(order) - MAP_ROWS} more ranks not shown" if order[MAP_ROWS:] else ""
    yield f"{'':<14}{shades[0]} full speed  {shades[1:]} slower{others}", "dim"


def summary(job: Job, result: Result, width: int = 80, *, unicode: bool = True) -> list[Line]:
    head, tail = _verdict(job, result, width), list(_heat_map(job, result, SHADES[unicode]))
    for warning in job.warnings + result.warnings:
        tail += _wrapped(warning, width, "yellow")
    body: list[Line] = [("", "")] * bool(result.findings)
    # One line is kept for the findings that do not fit, and one for the path of the report.
    room = SCREEN_LINES - len(head) - len(tail) - 2
    for number, finding in enumerate(result.findings, 1):
        lines = _finding(job, number, finding, width, detailed=True)
        later = min(len(result.findings) - number, 2)
        if number > 1 and len(body) + len(lines) + 2 * later > room:
            lines = _finding(job, number, finding, width, detailed=False)
            if len(body) + len(lines) > room:
                body.append(
                    (f"{len(result.findings) - number + 1} more in the JSON report.", "dim")
                )
                break
        body += lines
    return head + body + tail


def plain_summary(job: Job, result: Result) -> str:
    return "\n".join(text for text, _ in summary(job, result))


def print_summary(job: Job, result: Result, file: TextIO) -> None:
    console = Console(file=file, soft_wrap=True)
    unicode = console.encoding.startswith("utf")
    for text, style in summary(job, result, min(max(console.width, 64), 110), unicode=unicode):
        fitting = text.encode(console.encoding, "backslashreplace").decode(console.encoding)
        console.print(Text(fitting, style))
