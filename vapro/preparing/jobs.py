"""Opens the user's paths as jobs that are ready for the engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from vapro_analysis.hangs.last_calls import list_last_calls
from vapro_analysis.model.job import Job

from ..readers.catalog import Catalog
from ..readers.large.memory import cut_job
from ..readers.logs.job import LoggedJob
from ..readers.recording.assembly import RecordedJob
from ..readers.recording.reader import open_recording
from ..readers.sources import open_paths
from .logged_steps import with_events


def list_blocked_calls(job: RecordedJob) -> None:
    """If the recording ends in a hang, list each rank's last calls in `job.issued`."""
    list_last_calls(job, lambda: job.stalled_stacks)
    job.stalled_stacks = {}  # or every worker would get a copy


def _read_and_prepare(read: Callable[[], Job], whole: bool) -> Job:
    job = read()
    if isinstance(job, RecordedJob):
        list_blocked_calls(job)
    elif isinstance(job, LoggedJob):
        job = with_events(job)
    return job if whole else cut_job(job)


def prepared(catalog: Catalog, *, whole: bool = False) -> Catalog:
    """Each job is prepared when it is read. A large one is cut into windows, unless `whole`."""
    entries = [
        replace(entry, read=partial(_read_and_prepare, entry.read, whole))
        for entry in catalog.entries
    ]
    return replace(catalog, entries=entries)


def open_jobs(
    paths: list[Path],
    launch: int | None,
    pattern: str | None,
    columns: Mapping[str, str],
    *,
    whole: bool = False,
) -> Catalog:
    return prepared(open_paths(paths, launch, pattern, columns, whole=whole), whole=whole)


def read_recording(paths: list[Path]) -> Job:
    """The largest launch."""
    return prepared(open_recording(paths)).read_one(None)
