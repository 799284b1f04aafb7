"""Makes a job's events from the intervals between the lines of its log."""

from __future__ import annotations

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import Job

from ..readers.logs.job import LoggedJob
from ..readers.tables.job import read_table
from .expected_work import with_expected_work
from .rounding import without_rounding
from .step_names import Naming, name_intervals

SAMPLED = "The log times only some of the steps. The times in this report cover only those steps."


def _events(intervals: pd.DataFrame, naming: Naming) -> pd.DataFrame:
    steps = pd.DataFrame(
        {"step": intervals.step, "duration": intervals.seconds, "name": naming.names}
        | {"work": intervals.steps * intervals.work, "is_long": naming.is_long}
    )
    pauses = steps.assign(duration=intervals.paused, name="evaluation", work=0.0, is_long=True)
    both = pd.concat([pauses[intervals.paused > 0], steps])
    return both.sort_index(kind="stable").reset_index(drop=True)


def _step_times(intervals: pd.DataFrame, judged: pd.DataFrame) -> Array:
    """Each line gets the mean step time of the interval in which it was judged."""
    place = np.searchsorted(np.cumsum(judged.steps), np.cumsum(intervals.steps) - 0.5)
    step_s = (judged.seconds / judged.steps).to_numpy()
    return np.asarray(step_s[place.clip(max=len(judged) - 1)])


def _notes_on_precision(logged: LoggedJob, joined_steps: float) -> list[str]:
    intervals, application = logged.intervals, logged.log.application
    notes = []
    if application.is_sampled and intervals.step.diff().median() > intervals.steps.median():
        notes.append(SAMPLED)
    if joined_steps:
        notes.append(
            f"The log's times are rounded to {intervals.tick.median():g} s, so every "
            f"{joined_steps:,.0f} steps were judged together."
        )
    if merged := logged.log.merged_steps:
        notes.append(f"The log is very long, so every {merged:,.0f} steps were judged together.")
    if application.note:
        notes.append(application.note)
    return notes


def with_events(logged: LoggedJob) -> Job:
    judged, joined_steps = without_rounding(logged.intervals.reset_index(drop=True))
    naming = name_intervals(judged, logged.log)
    events = with_expected_work(_events(judged, naming), naming.notes)
    job = read_table(events.drop(columns="is_long"), str(logged.path))
    if logged.log.application.has_steps:
        job.step_times = _step_times(logged.intervals, judged)
        job.step_numbers = logged.intervals.step.to_numpy(float)
    if not logged.has_true_times:
        job.ranks = []

    # What the reader found after the last step, such as a timeout.
    job.issued, job.groups, job.missing_ranks = logged.issued, logged.groups, logged.missing_ranks
    job.size, job.is_whole_job = logged.size or job.size, logged.is_whole_job

    main_warning, *other_warnings = logged.warnings
    notes = naming.notes + _notes_on_precision(logged, joined_steps)
    job.warnings = [*naming.first_notes, main_warning, *notes, *job.warnings, *other_warnings]
    return job
