"""Where and how a job ran, as named lines of text."""

from __future__ import annotations

import re
from collections import defaultdict

from vapro_analysis.model.job import Job

NAMES = {"cpu": "CPU", "mpi": "MPI"}
# These differ between any two runs, or between ranks, and explain nothing.
INCIDENTAL = re.compile(r"(JOB|STEP|RUN|PROC|LOCAL|NODE)_?ID|RANK$|_PORT$|NODELIST")


def _in_order(values: set[str]) -> str:
    def key(value: str) -> list[str]:
        return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", value)]

    return ", ".join(sorted(values, key=key))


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
