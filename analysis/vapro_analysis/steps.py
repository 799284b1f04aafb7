"""Judges whole steps, where a source is too short or too partial to judge their parts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from . import thresholds
from .findings import Finding
from .model.columns import Array
from .model.job import Events, Job, Kind, Links, Rank, Site


def as_series(job: Job) -> Job:
    """A job of one rank that does nothing but the steps."""
    times, numbers = job.step_times, job.step_numbers
    end, zeros = np.cumsum(times), np.zeros(len(times), np.int64)
    events = Events(
        zeros, np.append(0, end[:-1]), end, zeros, zeros + Kind.WORK, 0.0 * zeros, zeros + 1,
        zeros - 1, numbers, zeros, 0.0 * zeros,
    )  # fmt: skip
    return Job([Rank(0, None, "", events, Links(*[zeros[:0]] * 9))], [Site("step")])


def uneven_steps(times: Array, numbers: Array) -> list[Finding]:
    """A few steps cannot show their own noise, so they are held to what a quiet job does."""
    usual = float(np.quantile(times[1:], 1 / 3, method="lower"))
    slow = np.flatnonzero(times > (1 + thresholds.FEW_STEPS_EFFECT) * usual)
    # Slow steps at the very start are warm-up.
    slow = slow[slow != np.arange(len(slow))]
    lost = float(np.sum(times[slow] - usual))
    if len(slow) < 2 or usual <= 0 or lost < thresholds.MIN_COST * times.sum():
        return []
    end = np.cumsum(times)
    return [
        Finding(
            kind="jitter",
            category="compute",
            cause="unknown",
            confidence="low",
            ranks=[0],
            start_s=float(end[slow[0]] - times[slow[0]]),
            end_s=float(end[slow[-1]]),
            start_step=int(numbers[slow[0]]),
            end_step=int(numbers[slow[-1]]),
            slowdown=float(times[slow].mean() / usual),
            lost_s=lost,
            site="step",
            evidence=[f"{len(slow)} of only {len(times)} steps took far longer than the rest"],
            advice="Record more steps, to tell a fault from the program's own pattern.",
        )
    ]


def of_other_ranks(finding: Finding) -> Finding:
    """For steps that were slow while the ranks at hand were not."""
    return replace(
        finding,
        category="communication",
        confidence="low",
        ranks=[],
        evidence=[
            *finding.evidence[:1],
            "the traced ranks' own work shows no fault, so they waited",
        ],
        advice="Add the other ranks' traces, to tell a slow rank from a slow network.",
    )
