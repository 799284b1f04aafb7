"""Recognizes Darshan logs. This module works without the `darshan` package."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from ...errors import InputError
from ..catalog import Catalog, Entry
from ..isolation import read_isolated
from ..reader import Head, Reader, Request
from .job import Log, job_of, joined

MAGIC = 6567223


def _is_log(head: Head) -> bool:
    return head.data[8:16] in (MAGIC.to_bytes(8, "little"), MAGIC.to_bytes(8, "big"))


def _entry(log: Log) -> Entry:
    title = f"{log.size:,} rank{'s' * (log.size > 1)} for {log.run_s:,.0f} s"
    return Entry(title, log.size * log.run_s, partial(job_of, log))


def _open(paths: list[Path], request: Request) -> Catalog:
    """Under one job id, each MPI program is a launch, and so are all other processes together."""
    logs: list[Log] = read_isolated("darshan", f"{__package__}.log", paths)
    if other := next((log for log in logs if log.job_id != logs[0].job_id), None):
        raise InputError(
            f"{paths[0]} and {other.path} are different jobs ({logs[0].job_id} and "
            f"{other.job_id}); give one of them"
        )
    launches = [log for log in logs if log.size > 1]
    processes = [log for log in logs if log.size == 1]
    launches += [joined(processes)] if processes[1:] else processes
    launches.sort(key=lambda log: log.epoch)
    return Catalog([_entry(log) for log in launches], holder="The logs hold")


DARSHAN_LOGS = Reader("a Darshan log", _is_log, _open, has_launches=True)
