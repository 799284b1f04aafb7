"""Turns a log's launches into jobs of one series each."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.job import Job

from ...errors import InputError, printable
from ..catalog import Entry
from ..tables.job import read_table
from .application import CRASH, HANG
from .expected import with_expected_work
from .launches import Log
from .names import Naming, name_intervals
from .rounding import without_rounding
from .watchdog import add_timeouts

ONLY_STEP_TIMES = (
    "The log has only the job's step times. They cannot show which rank was slow, whether in "
    "compute, communication or IO, or why: `vapro run` can."
)
SAMPLED = "It times only some of the steps, and times here add up those alone."
MAX_LAUNCHES = 1000


def _events(intervals: pd.DataFrame, naming: Naming) -> pd.DataFrame:
    steps = pd.DataFrame(
        {"step": intervals.step, "duration": intervals.seconds, "name": naming.names}
        | {"work": intervals.steps * intervals.work, "is_long": naming.is_long}
    )
    pauses = steps.assign(duration=intervals.paused, name="evaluation", work=0.0, is_long=True)
    both = pd.concat([pauses[intervals.paused > 0], steps])
    return both.sort_index(kind="stable").reset_index(drop=True)


def _steps_job(path: Path, log: Log, intervals: pd.DataFrame) -> Job:
    application = log.application
    judged, joined_steps = without_rounding(intervals.reset_index(drop=True))
    naming = name_intervals(judged, log)
    notes = naming.notes
    events = with_expected_work(_events(judged, naming), notes)
    job = read_table(events.drop(columns="is_long"), str(path))
    job.is_whole_job = True
    if application.has_steps:
        # Each line gets the pace of the interval in which it was judged.
        place = np.searchsorted(np.cumsum(judged.steps), np.cumsum(intervals.steps) - 0.5)
        job.step_times = (judged.seconds / judged.steps).to_numpy()[place.clip(max=len(judged) - 1)]
        job.step_numbers = intervals.step.to_numpy(float)
    if application.is_sampled and intervals.step.diff().median() > intervals.steps.median():
        notes.append(SAMPLED)
    if joined_steps:
        notes.append(
            f"Its times are rounded to {intervals.tick.median():g} s, so every "
            f"{joined_steps:,.0f} steps were judged together."
        )
    if log.merged_steps:
        notes.append(f"It is so long that every {log.merged_steps:,.0f} steps were taken together.")
    if application.note:
        notes.append(application.note)
    job.warnings[:0] = [*naming.first_notes, ONLY_STEP_TIMES, *notes]
    return job


def _read(path: Path, log: Log, intervals: pd.DataFrame, lines: range, notes: list[str]) -> Job:
    """`lines` are those of the launch, up to the next launch's first step."""
    application = log.application
    if len(intervals) and intervals.seconds.any():
        job = _steps_job(path, log, intervals)
    else:
        reason = "Its times are all 0." if len(intervals) else application.without_times
        job = Job(warnings=[f"{path.name} is a log of {application.title}. {reason}"])
    job.warnings += notes

    last_line = int(intervals.line.iloc[-1]) if len(intervals) else lines.start
    endings = log.endings
    if len(endings):
        endings = endings[(endings.line >= last_line) & (endings.line < lines.stop)]
    if len(endings) and (endings["name"] == HANG).any():
        ran_s = float((intervals.seconds + intervals.paused).sum()) if len(intervals) else 0.0
        if add_timeouts(job, path, range(last_line, lines.stop), ran_s):
            job.warnings = [each for each in job.warnings if each != ONLY_STEP_TIMES]
    elif len(endings):
        crash = endings[endings["name"] == CRASH].iloc[0]
        job.warnings.append(
            f"The run ends in an error, at line {crash.line}: {printable(crash.text)}"
        )
    return job


def entries_of(path: Path, log: Log, notes: list[str]) -> list[Entry]:
    """One for each launch that has steps, or else one that says why there are none."""
    own = {0: log.intervals}
    if len(log.intervals):
        own = {int(each.launch.iloc[0]): each for _, each in log.intervals.groupby("launch")}
    if len(own) > MAX_LAUNCHES:
        raise InputError(
            f"{path}: its steps begin again {len(own) - 1:,} times, and at most {MAX_LAUNCHES:,} "
            "launches are read; cut out the run that you want"
        )
    firsts = [log.first_lines[number] if log.first_lines else 1 for number in own]
    entries = []
    for intervals, first, stop in zip(own.values(), firsts, [*firsts[1:], 1 << 62], strict=True):
        title = f"{path.name} from line {first:,}" if len(own) > 1 else path.name
        read = partial(_read, path, log, intervals, range(first, stop), notes)
        entries.append(Entry(title, len(intervals), read))
    return entries
