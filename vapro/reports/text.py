"""The summary for a terminal: verdict and cost, findings, and a small heat map."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from typing import TextIO

import numpy as np
from rich.console import Console
from rich.text import Text

from vapro_analysis.model.columns import Array, ratio
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Result
from vapro_analysis.severity import severity_of

from ..errors import printable
from ..words import counted, duration, headline, place, sentence, step_summary
from .comparison import Comparison, sentences
from .heat import NORMAL, map_cells
from .layout import Rows

SCREEN_LINES = 24
MAP_ROWS = 4
MAP_COLUMNS = 48
# The least performance that each shade stands for.
LEVELS = (0.9, 0.75, 0.6, 0.4, 0.0)
SHADES = {True: "·░▒▓█", False: ".-+*#"}
NO_FINDING = "~"

# A line must not end between a number and its unit, or inside a command to paste.
UNBREAKABLE_SPACE = re.compile(r"(?<=\d) (?=(?:[mn]?s|min|h|MiB)\b)|(?<=sbatch) ")
NO_BREAK = "\N{NO-BREAK SPACE}"

Line = tuple[str, str]  # text and style


def wrapped(text: str, width: int, style: str = "", indent: str = "") -> list[Line]:
    hanging = indent or "   " * text[:1].isdigit()
    # A break at a hyphen would split an option such as --bind-to.
    lines = textwrap.wrap(
        UNBREAKABLE_SPACE.sub(NO_BREAK, printable(text)),
        width,
        initial_indent=indent,
        subsequent_indent=hanging,
        break_on_hyphens=False,
    )
    return [(line.replace(NO_BREAK, " "), style) for line in lines]


def _steps(job: Job) -> list[Line]:
    if not (steps := step_summary(job)):
        return []
    middle, low, high = (duration(steps[name]) for name in ("median_s", "min_s", "max_s"))
    count = counted(int(steps["count"]), "timed step")
    return [(f"{count}: median {middle}, shortest {low}, longest {high}.", "dim")]


def _by_category(job: Job, result: Result) -> str:
    """Step times have no category: their findings are only filed under compute."""
    least = 0.02 * (result.lost_s or 0)
    parts = {
        "IO" if name == "io" else name: seconds
        for name, seconds in (result.lost_by_category or {}).items()
        if seconds > least
    }
    if job.is_whole_job or not parts:
        return ""
    if len(parts) == 1:
        return f", in {next(iter(parts))}"
    return ": " + ", ".join(f"{duration(seconds)} in {name}" for name, seconds in parts.items())


def _verdict(job: Job, result: Result, width: int) -> list[Line]:
    if result.findings and result.findings[0].kind == "hang":
        return [
            (f"vapro: variance. The job of {counted(job.rank_count, 'rank')} hung.", "bold red")
        ]
    if result.wall_s is None or result.lost_s is None:
        return [("vapro: insufficient data to judge this job.", "bold yellow"), *_steps(job)]
    wall, lost = result.wall_s, result.lost_s
    if result.findings:
        cost = f"{duration(lost)} of {duration(wall)} lost ({lost / wall:.0%})"
        lines = wrapped(f"vapro: variance. {cost}{_by_category(job, result)}.", width, "bold red")
    else:
        noise = f" Scattered noise took {lost / wall:.0%}." if lost >= 0.01 * wall else ""
        lines = wrapped(f"vapro: normal. No fault in {duration(wall)}.{noise}", width, "bold green")
    source = "Step times only" if job.is_whole_job else counted(job.rank_count, "rank")
    facts = f"{source}. {result.coverage:.0%} of the time was judged."
    if job.overhead_s is not None:
        facts += f" Recording cost about {job.overhead_s / wall:.2%}."
    lines += [*wrapped(facts, width, "dim"), *_steps(job)]
    if job.phases:
        ordered = sorted(job.phases.items(), key=lambda item: -item[1])
        shares = ", ".join(f"{name} {s / wall:.0%}" for name, s in ordered if s >= wall / 200)
        lines += wrapped(f"An average rank's time: {shares}.", width, "dim") if shares else []
    return lines


def _finding(job: Job, result: Result, number: int, width: int, detailed: bool) -> list[Line]:
    finding = result.findings[number - 1]
    severity = severity_of(finding.kind, finding.lost_s, result.wall_s, finding.confidence)
    lines = wrapped(f"{number}. {headline(job, finding)} Severity: {severity}.", width, "bold")
    if detailed:
        has_place = finding.kind == "hang" or not job.is_whole_job
        where = [f"where: {place(finding)}"] if has_place else []
        evidence = " ".join(map(sentence, where + finding.evidence))
        lines += wrapped(evidence, width, indent="   ")
        lines += wrapped(f"What to do: {finding.advice}", width, "cyan", indent="   ")
    return lines


def _cells(performance: Array, in_finding: Array, shades: str) -> str:
    slices = performance.reshape(MAP_COLUMNS, -1)
    seen = np.isfinite(slices)
    mean = ratio(np.where(seen, slices, 0).sum(axis=1), seen.sum(axis=1), np.nan)
    shade = (np.nan_to_num(mean)[:, None] < np.array(LEVELS[:-1])).sum(axis=1)
    marks = np.array(list(shades))[shade]
    marks[(shade > 0) & ~in_finding.reshape(MAP_COLUMNS, -1).any(axis=1)] = NO_FINDING
    marks[np.isnan(mean)] = " "
    return "".join(marks)


def _heat_map(job: Job, result: Result, shades: str) -> Iterator[Line]:
    """The culprits and the slowest of the other ranks, in the top finding's category."""
    if job.totals is not None or not result.views or result.wall_s is None or result.lost_s is None:
        return
    category = result.findings[0].category if result.findings else "compute"
    performance = result.views.maps[category]
    blamed = set(result.findings[0].ranks[: MAP_ROWS - 1]) if result.findings else set()
    loss = np.nansum(np.clip(1 - performance, 0, 1), axis=1)
    order = sorted(range(len(loss)), key=lambda i: (job.ranks[i].number not in blamed, -loss[i]))
    end = duration(result.wall_s)
    yield "", ""
    yield f"{'step time' if job.is_whole_job else category:<14}0{end:>{MAP_COLUMNS - 1}}", "dim"
    rows = Rows.of(job, frozenset(job.ranks[index].number for index in order[:MAP_ROWS]))
    in_finding = map_cells(result.views, result.findings, category, rows) < NORMAL
    for row in np.argsort(rows.index):
        index = rows.index[row]
        label = "the job" if job.is_whole_job else f"rank {job.ranks[index].number}"
        yield f"  {label:<12}{_cells(performance[index], in_finding[row], shades)}", ""
    others = f"; {MAP_ROWS} of {len(order):,} ranks shown" if order[MAP_ROWS:] else ""
    legend = f"{shades[0]} full speed  {shades[1:]} slower  {NO_FINDING} slower, in no finding"
    yield f"  {legend}{others}", "dim"


def summary(job: Job, result: Result, width: int = 80, *, unicode: bool = True) -> list[Line]:
    head, tail = _verdict(job, result, width), list(_heat_map(job, result, SHADES[unicode]))
    for warning in job.warnings + result.warnings:
        tail += wrapped(warning, width, "yellow")
    body: list[Line] = [("", "")] * bool(result.findings)
    # One line is kept for the findings that do not fit, and one for the path of the report.
    room = SCREEN_LINES - len(head) - len(tail) - 2
    for number in range(1, len(result.findings) + 1):
        lines = _finding(job, result, number, width, detailed=True)
        later = min(len(result.findings) - number, 2)
        if number > 1 and len(body) + len(lines) + 2 * later > room:
            lines = _finding(job, result, number, width, detailed=False)
            if len(body) + len(lines) > room:
                rest = counted(len(result.findings) - number + 1, "more finding")
                body.append((f"The full report has {rest}.", "dim"))
                break
        body += lines
    return head + body + tail


def comparison_lines(comparison: Comparison, width: int = 80) -> list[Line]:
    lines = [("", "")]
    for number, text in enumerate(sentences(comparison)):
        lines += wrapped(text, width, "" if number else "bold")
    return lines


def plain_summary(job: Job, result: Result, comparison: Comparison | None = None) -> str:
    lines = summary(job, result) + (comparison_lines(comparison) if comparison else [])
    return "\n".join(text for text, _ in lines)


def print_summary(
    job: Job, result: Result, file: TextIO, comparison: Comparison | None = None
) -> None:
    console = Console(file=file, soft_wrap=True)
    unicode = console.encoding.startswith("utf")
    width = min(max(console.width, 64), 110)
    lines = summary(job, result, width, unicode=unicode)
    for text, style in lines + (comparison_lines(comparison, width) if comparison else []):
        fitting = text.encode(console.encoding, "backslashreplace").decode(console.encoding)
        console.print(Text(fitting, style))
