"""Whose job it was, and where and how it ran."""

from __future__ import annotations

import pwd
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from vapro_analysis.model.job import Job, Rank

from ..sorting import natural_order

NAMES = {"cpu": "CPU", "mpi": "MPI"}
# These differ between any two runs, or between ranks, and explain nothing.
INCIDENTAL = re.compile(
    r"(JOB|STEP|RUN|PROC|LOCAL|NODE)_?ID|JOB_?NAME|RANK$|_PORT$|NODELIST|^(user|uid)$"
)
JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")


def _in_order(values: set[str]) -> str:
    return ", ".join(sorted(values, key=natural_order))


def environment(job: Job) -> dict[str, str]:
    """Where ranks differ, a line has all their values."""
    found: dict[str, set[str]] = defaultdict(set)
    for rank in job.ranks:
        facts = {"hosts": rank.host, "GPUs": rank.device, **rank.details}
        variables = facts.pop("environment", {})
        for name, value in (facts | (variables if isinstance(variables, dict) else {})).items():
            if value not in (None, "") and not INCIDENTAL.search(name):
                found[NAMES.get(name, name)].add(str(value))
    return {name: _in_order(values) for name, values in found.items()}


def _commonest(values: Iterable[object]) -> str | None:
    known = Counter(str(value) for value in values if value not in (None, ""))
    return known.most_common(1)[0][0] if known else None


def _job_id(rank: Rank) -> object:
    variables = rank.details.get("environment")
    if not isinstance(variables, dict):
        return None
    return next((variables[name] for name in JOB_IDS if variables.get(name)), None)


def _user(job: Job) -> str | None:
    if name := _commonest(rank.details.get("user") for rank in job.ranks):
        return name
    # A job that was started without its environment has only a number.
    uid = _commonest(rank.details.get("uid") for rank in job.ranks)
    try:
        return uid and pwd.getpwuid(int(uid)).pw_name
    except (KeyError, ValueError, OverflowError):
        return uid


def job_facts(job: Job) -> dict[str, Any]:
    """The JSON report's `job`."""
    hosts: dict[str, set[int]] = defaultdict(set)
    for rank in job.ranks:
        if rank.host:
            hosts[rank.host].add(int(rank.number))
    if job.totals is not None:
        for number, host in job.totals[["rank", "host"]].dropna().drop_duplicates().to_numpy():
            hosts[str(host)].add(int(number))
    return {
        "id": _commonest(map(_job_id, job.ranks)),
        "user": _user(job),
        "program": _commonest(rank.details.get("program") for rank in job.ranks),
        "hosts": {host: sorted(hosts[host]) for host in sorted(hosts, key=natural_order)},
    }
