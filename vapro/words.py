"""The words that all forms of a report use for a finding."""

from __future__ import annotations

import re

import numpy as np

from vapro_analysis.model.channels import Channel
from vapro_analysis.model.columns import Array
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job
from vapro_analysis.model.wording import counted as counted
from vapro_analysis.model.wording import duration as duration
from vapro_analysis.model.wording import factor as factor
from vapro_analysis.model.wording import rank_list as rank_list
from vapro_analysis.model.wording import rank_spans as rank_spans

CAUSES = {
    "cpu_contention": "CPU contention",
    "cpu_throttling": "CPU throttling",
    "gc": "garbage collection",
    "gpu": "slow GPU",
    "checkpoint": "background checkpoint",
    "blocked": "asleep or stopped",
    "gil": "Python's interpreter lock",
    "memory": "slow memory access",
    "mpi_backlog": "MPI backlog",
    "network": "slow network",
    "storage": "slow storage",
    "unknown": "cause unknown",
}
CATEGORY_NAMES = {"compute": "Compute", "communication": "Communication", "io": "IO"}
# The site of a gap is "A > B". A nested C++ template can hold "> >".
BETWEEN_CALLS = re.compile(r"[^>] > ")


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
    text = duration(seconds)
    return text if text.startswith("-") else f"+{text}"


def sentence(line: str) -> str:
    """A line of evidence, with its capital and its full stop."""
    return line[:1].upper() + line[1:] + "." * (not line.endswith("."))


def place(finding: Finding) -> str:
    is_gap = finding.kind != "hang" and BETWEEN_CALLS.search(finding.site)
    return f"{finding.site}, the code between two calls" if is_gap else finding.site


def cause(finding: Finding) -> str:
    doubt = finding.confidence == "low" and finding.cause != "unknown"
    return CAUSES.get(finding.cause, finding.cause.replace("_", " ")) + " (low confidence)" * doubt


def culprits(job: Job, finding: Finding) -> str:
    who = "the job" if job.is_whole_job else rank_list(finding.ranks)
    who = who if finding.ranks else "an unknown rank"
    if len(finding.devices) == 1:
        return f"{who} on {finding.devices[0]}"
    if finding.hosts[1:]:
        return f"{who} on {len(finding.hosts)} hosts"
    return f"{who} on {finding.hosts[0]}" if finding.hosts else who


def effect(finding: Finding) -> str:
    """How bad it was. For jitter that is the spikes, because a ratio says little about a stall."""
    if finding.kind == "jitter" and finding.spike_count and finding.spike_s is not None:
        if finding.spike_count == 1:
            longest = finding.spikes[0].excess_s if finding.spikes else finding.spike_s
            return f"one stall of {duration(longest)}"
        return f"{finding.spike_count:,} spikes of about {duration(finding.spike_s)} each"
    return f"{factor(finding.slowdown or 1)}x slower"


def window(finding: Finding) -> str:
    # "From 1.5 ms to 3.7 s" would claim a precision that the window does not have.
    is_from_start = finding.start_s < 0.05 and finding.end_s >= 1
    start, end = duration(0 if is_from_start else finding.start_s), duration(finding.end_s)
    when = f"at {start}" if start == end else f"from {start} to {end}"
    if finding.start_step is not None:
        first, last = finding.start_step, finding.end_step
        when += f" (step {first})" if first == last else f" (steps {first} to {last})"
    return when + (f", one every {duration(finding.period_s)}" if finding.period_s else "")


def title(job: Job, finding: Finding) -> str:
    if finding.kind == "hang":
        return f"Hang, caused by {culprits(job, finding)}"
    category = "Step time" if job.is_whole_job else CATEGORY_NAMES[finding.category]
    return f"{category} {finding.kind}, {culprits(job, finding)}"


def headline(job: Job, finding: Finding) -> str:
    cost = duration(finding.lost_s or 0)
    if finding.kind == "hang":
        lasted = f" It began at {duration(finding.start_s)} and lasted {cost}."
        return f"{title(job, finding)}.{lasted if finding.lost_s else ''}"
    if finding.kind == "waste":
        what = "a steady loss all through the run"
    else:
        what = f"{effect(finding)} {window(finding)}"
    why = "unknown" if finding.cause == "unknown" else cause(finding)
    return f"{title(job, finding)}: {what}. Cause: {why}. Cost: {cost}."
