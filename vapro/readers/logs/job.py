"""Turns a log's launches into jobs of one series each."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.job import Job

from ...errors import InputError, printable
from ..catalog import Entry
from .application import CRASH, HANG
from .launches import Log
from .watchdog import add_timeouts

ONLY_STEP_TIMES = (
    "The log has only the step times of the whole job. They cannot show which rank was slow, or "
    "why. To find out, record the job with `vapro run`."
)
MAX_LAUNCHES = 1000


@dataclass(kw_only=True)
class LoggedJob(Job):
    """A job that has no events yet. `vapro.preparing` makes them from its intervals."""

    path: Path
    log: Log
    intervals: pd.DataFrame  # those of this launch
    has_true_times: bool = True  # False if the lines were written long after their steps


def _read(path: Path, log: Log, intervals: pd.DataFrame, lines: range, notes: list[str]) -> Job:
    """`lines` are those of the launch, up to the next launch's first step."""
    application = log.application
    job: Job
    if len(intervals) and intervals.seconds.any():
        job = LoggedJob(path=path, log=log, intervals=intervals, is_whole_job=True)
        job.warnings.append(ONLY_STEP_TIMES)
    else:
        reason = "Its times are all 0." if len(intervals) else application.without_times
        job = Job(warnings=[f"{path.name} is a log of {application.title}. {reason}"])
    job.warnings += notes

    last_line = int(intervals.line.iloc[-1]) if len(intervals) else lines.start
    endings = log.endings
    if len(endings):
        endings = endings[(endings.place >= last_line) & (endings.place < lines.stop)]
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


def _failed_starts(log: Log, timed: Collection[int]) -> tuple[list[int], list[str]]:
    """The first lines of the launches that crashed before a step was timed, and a note on them."""
    if log.endings.empty or log.intervals.empty:
        return [], []
    launch = np.searchsorted(log.first_lines, log.endings.place, "right") - 1
    is_untimed = (launch >= 0) & ~np.isin(launch, list(timed))
    # A hang is judged with the steps before it, and its ranks print errors too.
    hung = launch[log.endings["name"] == HANG]
    is_failed = is_untimed & ~np.isin(launch, hung)
    if not is_failed.any():
        return [], []
    firsts = [log.first_lines[number] for number in np.unique(launch[is_failed])]
    crash = log.endings[is_failed].iloc[0]
    runs = "Another run ends" if len(firsts) == 1 else f"{len(firsts):,} other runs end"
    return firsts, [
        f"{runs} in an error before any step was timed. The first error is at line {crash.line}: "
        f"{printable(crash.text)}"
    ]


def entries_of(path: Path, log: Log, notes: list[str]) -> list[Entry]:
    """One for each launch that has steps, or else one that says why there are none."""
    own = {0: log.intervals}
    if len(log.intervals):
        own = {int(each.launch.iloc[0]): each for _, each in log.intervals.groupby("launch")}
    if len(own) > MAX_LAUNCHES:
        raise InputError(
            f"{path}: its step numbers restart {len(own) - 1:,} times, and vapro reads at most "
            f"{MAX_LAUNCHES:,} launches; copy the run that you want into a separate file"
        )
    firsts = [log.first_lines[number] if log.first_lines else 1 for number in own]
    failed_firsts, failure_notes = _failed_starts(log, own)
    entries = []
    for intervals, first, stop in zip(own.values(), firsts, [*firsts[1:], 1 << 62], strict=True):
        title = f"{path.name} from line {first:,}" if len(own) > 1 else path.name
        end = min((line for line in failed_firsts if first < line < stop), default=stop)
        read = partial(_read, path, log, intervals, range(first, end), notes + failure_notes)
        entries.append(Entry(title, len(intervals), read))
    return entries
