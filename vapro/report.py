"""The result of an analysis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from vapro_analysis.engine import Result, analyse
from vapro_analysis.findings import Finding
from vapro_analysis.job import CATEGORIES, Job

from .reports.text import plain_summary
from .reports.words import step_summary
from .trace import PathLike, Source, load

SCHEMA = 1


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(float(value), 9) if isinstance(value, float) else value


class Report:
    """What `analyze` returns."""

    def __init__(self, job: Job, result: Result) -> None:
        self._job, self._result = job, result

    def __repr__(self) -> str:
        return plain_summary(self._job, self._result)

    @property
    def verdict(self) -> str:
        """`normal`, `variance` or `insufficient_data`."""
        return self._result.verdict

    @property
    def findings(self) -> pd.DataFrame:
        """One row for each finding, the costliest first, with the JSON report's fields."""
        rows = [asdict(finding) for finding in self._result.findings]
        return pd.DataFrame(rows, columns=[field.name for field in fields(Finding)])

    @property
    def fragments(self) -> pd.DataFrame:
        """One row for each judged workload on each rank."""
        return self._result.fragments.copy()

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        job, result = self._job, self._result
        wall, lost = result.wall_s, result.lost_s
        report: dict[str, Any] = _rounded(
            {
                "schema": SCHEMA,
                "verdict": result.verdict,
                "ranks": job.rank_count,
                "missing_ranks": job.missing_ranks,
                "start_unix": result.start_unix,
                "wall_s": wall,
                "undisturbed_s": None if wall is None or lost is None else wall - lost,
                "lost_s": lost,
                "lost_by_category": result.lost_by_category or dict.fromkeys(CATEGORIES),
                "coverage": result.coverage,
                "overhead_s": job.overhead_s,
                "phases_s": job.phases,
                "steps": step_summary(job),
                "calls": dict(sorted(job.calls.items())),
                "findings": [asdict(finding) for finding in result.findings],
                "warnings": job.warnings + result.warnings,
            }
        )
        return report


def analyze(
    source: Source,
    *more: PathLike,
    launch: int | None = None,
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Report:
    """Analyse one job. The arguments are those of `load`."""
    job = load(source, *more, launch=launch, pattern=pattern, columns=columns)._job
    return Report(job, analyse(job))
