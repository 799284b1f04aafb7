"""The page's tables of time: where all of it went, and the slowest steps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Result, Views
from vapro_analysis.model.window import WindowSource
from vapro_analysis.settings import MIN_REPEATS, Selection
from vapro_analysis.views.steps import PHASES, step_table

from .. import words
from .heat import hang_of

ACTIVITIES = {
    "compute": "Computing, at normal speed",
    "communication": "Communicating, at normal speed",
    "io": "Reading and writing, at normal speed",
    "extra": "Extra time, beyond normal",
    "waiting": "Waiting for other ranks",
    "not_judged": "Code that could not be judged",
    "hang": "Standing still in the hang",
    "outside": "Start-up and shut-down",
}
OF_A_SERIES = {"compute": "Steps, at normal speed", "outside": "Outside the timed steps"}
# A row with less of the run than this is not listed.
LEAST_SHARE = 0.0005
SLOWEST_STEPS = 6


@dataclass
class TimeTable:
    groups: list[str]
    rows: dict[str, tuple[str, list[float]]]  # by activity: its label, and each group's seconds
    totals: list[float]


@dataclass
class StepRow:
    step: int | None  # None for the usual step
    rank: int | None
    seconds: float
    phases: dict[str, float]
    most_extra: tuple[str, float] | None = None  # the phase that grew most, and by how much


@dataclass
class StepTable:
    rows: list[StepRow]
    count: int
    first: int
    last: int


def time_table(job: Job, result: Result) -> TimeTable | None:
    """For an average culprit of the first finding, and an average one of the other ranks."""
    views, hang = result.views, hang_of(result)
    if not views or job.totals is not None:
        return None
    table = views.tables["time"].copy()
    if views.selection == Selection(views.selection.ranks):
        unlisted = (max(result.wall_s or 0, views.wall_s) - table.sum(axis=1)).clip(lower=0)
        table["hang"] = unlisted.clip(upper=hang.lost_s or 0 if hang else 0)
        table["outside"] = unlisted - table.hang
    is_culprit = table.index.isin(result.findings[0].ranks if result.findings else [])
    groups = {"The job" if job.is_whole_job else "An average rank": table}
    if 0 < is_culprit.sum() < len(table):
        culprits, others = table[is_culprit], table[~is_culprit]
        name = words.rank_list(culprits.index.tolist(), 2).capitalize()
        groups = {
            name + (", on average" if len(culprits) > 1 else ""): culprits,
            "Other ranks, on average" if len(others) > 1 else f"Rank {others.index[0]}": others,
        }
    means = pd.DataFrame({name: ranks.mean() for name, ranks in groups.items()})
    labels = ACTIVITIES | (OF_A_SERIES if job.is_whole_job else {})
    totals = means.sum()
    rows = {
        name: (label, means.T[name].tolist())
        for name, label in labels.items()
        if name in means.index and means.loc[name].max() > LEAST_SHARE * totals.max()
    }
    return TimeTable(list(groups), rows, totals.tolist()) if rows else None


def window_at(job: Job, views: Views, time: float) -> WindowSource:
    """The window of a long job that holds that time."""
    ends = views.window_ends
    if job.needs_summaries:  # its windows were not judged
        ends = [window.span[1] - views.origin for window in job.windows]
    return job.windows[min(int(np.searchsorted(ends, time)), len(job.windows) - 1)]


def _telling_time(result: Result, views: Views) -> float:
    """The first finding's longest spike or its middle, or else the middle of the run."""
    if not result.findings:
        return views.wall_s / 2
    top = result.findings[0]
    return top.spikes[0].start_s if top.spikes else (top.start_s + top.end_s) / 2


def _whole_steps(job: Job, result: Result, views: Views) -> pd.DataFrame:
    """Of a long job, only one window is read."""
    if job.windows:
        job = replace(job, windows=[window_at(job, views, _telling_time(result, views))])
    table = step_table(job)
    # The first step is cold, and a window's edges cut steps in two.
    is_whole = table.step > table.step.min()
    if job.windows:
        is_whole &= table.step < table.step.max()
    is_chosen = table["rank"].map(views.selection.has_rank)
    return pd.DataFrame(table[is_whole & is_chosen])


def slowest_steps(job: Job, result: Result) -> StepTable | None:
    """The usual step of a training job, and then its slowest steps."""
    if not result.views or not any(site.phase for site in job.sites):
        return None
    table = _whole_steps(job, result, result.views)
    if table.step.nunique() < MIN_REPEATS:
        return None
    phases = list(PHASES)
    # The medians of the phases would not add up to a step, so the middle steps are averaged.
    low, high = table.duration.quantile([0.25, 0.5], interpolation="nearest")
    usual = table[table.duration.between(low, high)][phases].mean()
    rows = [StepRow(None, None, float(usual.sum()), dict(usual))]
    # Ranks wait for each other in communication, so the slow one has the most time elsewhere.
    table = table.assign(own=table.duration - table.communication)
    slow_ranks = table.loc[table.groupby("step").own.idxmax()]
    for _, row in slow_ranks.nlargest(SLOWEST_STEPS, "duration").iterrows():
        extra = row[phases] - usual
        grew = str(extra.idxmax()), max(float(extra.max()), 0.0)
        rows.append(StepRow(int(row.step), int(row["rank"]), row.duration, dict(row[phases]), grew))
    return StepTable(rows, len(slow_ranks), int(table.step.min()), int(table.step.max()))
