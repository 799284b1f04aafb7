"""Numbers and lists as a person would say them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vapro_analysis.model.channels import Channel
from vapro_analysis.model.columns import Array
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job

CAUSES = {
    "cpu_contention": "CPU contention",
    "cpu_throttling": "CPU throttling",
    "gc": "garbage collection",
    "gpu": "slow GPU",
    "checkpoint": "background checkpoint",
    "unknown": "cause unknown",
}
CATEGORY_NAMES = {"compute": "Compute", "communication": "Communication", "io": "IO"}


def _runs(ranks: Sequence[int]) -> list[Array]:
    ordered = np.sort(ranks)
    return np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1) if len(ordered) else []


def rank_spans(ranks: Sequence[int]) -> list[str]:
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in _runs(ranks)]


def rank_list(ranks: Sequence[int], most: int = 6) -> str:
    """For example "rank 3" or "ranks 0-7, 12"."""
    text, rest = ", ".join(rank_spans(ranks)[:most]), sum(map(len, _runs(ranks)[most:]))
    return f"rank{'s' * (len(ranks) > 1)} {text}" + (f" and {rest} more" if rest else "")


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 300:
        return f"{seconds / 60:.1f} min"
    if seconds >= 1 or seconds == 0:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.0f} ms" if seconds >= 0.01 else f"{seconds * 1e3:.2g} ms"


def step_summary(job: Job, measured: Array | None = None) -> dict[str, float] | None:
    """Of the times that the source states, or else of those that were `measured`."""
    times = job.step_times if len(job.step_times) or measured is None else measured
    if not len(times):
        return None
    spread = {"median_s": np.median(times), "min_s": times.min(), "max_s": times.max()}
    return {"count": len(times)} | {name: float(value) for name, value in spread.items()}


def breakdown(finding: Finding) -> dict[str, float]:
    """Its seconds of excess, under the channels' names in words."""
    return {Channel[name.upper()].value: seconds for name, seconds in finding.breakdown.items()}


def signed(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{duration(abs(seconds))}"


def factor(slowdown: float) -> str:
    return f"{slowdown:,.{2 if slowdown < 1.2 else 1 if slowdown < 20 else 0}f}"


def cause(finding: Finding) -> str:
    doubt = finding.confidence == "low" and finding.cause != "unknown"
    return CAUSES.get(finding.cause, finding.cause.replace("_", " ")) + " (low confidence)" * doubt


def culprits(job: Job, finding: Finding) -> str:
    who = "the job" if job.is_whole_job else rank_list(finding.ranks)
    who = who if finding.ranks else "culprit not traced"
    if len(finding.devices) == 1:
        return f"{who} on {finding.devices[0]}"
    if finding.hosts[1:]:
        return f"{who} on {len(finding.hosts)} hosts"
    return f"{who} on {finding.hosts[0]}" if finding.hosts else who


def window(finding: Finding) -> str:
    when = f"from {duration(finding.start_s)} to {duration(finding.end_s)}"
    if finding.start_step is not None:
        when += f" (steps {finding.start_step} to {finding.end_step})"
    return when + (f", every {duration(finding.period_s)}" if finding.period_s else "")


def title(job: Job, finding: Finding) -> str:
    if finding.kind == "hang":
        return f"Hang, caused by {culprits(job, finding)}"
    category = "Step time" if job.is_whole_job else CATEGORY_NAMES[finding.category]
    return f"{category} {finding.kind}, {culprits(job, finding)}"


def headline(job: Job, finding: Finding) -> str:
    if finding.kind == "hang":
        lasted = (
            f": {duration(finding.lost_s)}, from {duration(finding.start_s)}"
            if finding.lost_s
            else ""
        )
        return f"{title(job, finding)}{lasted}."
    if finding.kind == "waste":
        cost = duration(finding.lost_s or 0)
        return f"{title(job, finding)}: {cause(finding)} all through the run. Cost {cost}."
    return (
        f"{title(job, finding)}: {factor(finding.slowdown or 1)}x slower {window(finding)}, "
        f"{cause(finding)}. Cost {duration(finding.lost_s or 0)}."
    )
