"""The result of an analysis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import pandas as pd

from vapro_analysis import pipeline
from vapro_analysis.fleet.paces import measure_paces
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import CATEGORIES, Job
from vapro_analysis.model.result import COLUMNS, Result
from vapro_analysis.severity import worst
from vapro_analysis.views.steps import step_table

from .errors import InputError
from .files import write_json, write_text
from .folders import FILE_MODE, REPORT_HTML, REPORT_JSON
from .judging import Judgement, judge_launches, severities
from .options import checked_options, described
from .reports.comparison import Comparison
from .reports.environment import job_facts
from .reports.text import plain_summary, print_summary
from .trace import PathLike, Source, load
from .words import step_summary
from .workers import spread, using

if TYPE_CHECKING:
    from .reports.plots import Plots

SCHEMA = 1


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(float(value), 9) if isinstance(value, float) else value


class Report:
    """What `analyze` and `compare` return."""

    def __init__(self, judgement: Judgement, comparison: Comparison | None = None) -> None:
        self._job, self._result = judgement.job, judgement.result
        self._launches = judgement.launches
        self._comparison = comparison

    def __repr__(self) -> str:
        return plain_summary(self._job, self._result, self._comparison)

    def _repr_html_(self) -> str:
        from .reports.html import notebook_view

        return notebook_view(self._job, self._result, self._comparison)

    @property
    def verdict(self) -> str:
        """`normal`, `variance` or `insufficient_data`."""
        return self._result.verdict

    @property
    def severity(self) -> str | None:
        """That of the worst finding: `notice`, `warning` or `critical`. None without findings."""
        return worst(severities(self._result))

    @property
    def _is_faster(self) -> bool:
        """Whether it beat the baseline of a comparison, at equal work and without a hang."""
        split = self._comparison and self._comparison.difference
        hung = any(finding.kind == "hang" for finding in self._result.findings)
        return bool(split and split.wall_s < 0 and not hung and len(self._launches) == 1)

    def _finding_rows(self) -> list[dict[str, Any]]:
        graded = zip(self._result.findings, severities(self._result), strict=True)
        return [asdict(finding) | {"severity": severity} for finding, severity in graded]

    @property
    def findings(self) -> pd.DataFrame:
        """One row for each finding, the costliest first, with the JSON report's fields."""
        columns = [*(field.name for field in fields(Finding)), "severity"]
        return pd.DataFrame(self._finding_rows(), columns=columns)

    def _table(self, name: str) -> pd.DataFrame:
        views = self._result.views
        return views.tables[name].copy() if views else pd.DataFrame(columns=COLUMNS[name])

    @property
    def fragments(self) -> pd.DataFrame:
        """One row for each judged workload on each rank."""
        return self._table("fragments")

    @property
    def clusters(self) -> pd.DataFrame:
        """One row for each workload: repeats of the same code on the same amount of work."""
        return self._table("clusters")

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each rank, with its performance in each category. 1 is the baseline."""
        return self._table("scores")

    @property
    def graph(self) -> pd.DataFrame:
        """The state graph: one row for each pair of sites that follow each other."""
        return self._table("graph")

    @property
    def steps(self) -> pd.DataFrame:
        """One row for each step and rank: its `duration`, and the seconds of each phase."""
        table, views = step_table(self._job), self._result.views
        if views and views.selection.ranks is not None:
            table = table[table["rank"].isin(views.selection.ranks)].reset_index(drop=True)
        return table

    @property
    def plot(self) -> Plots:
        """Figures: `heatmap`, `timeline`, `steps`, `distribution`, `breakdown` and `graph`."""
        from .reports.plots import Plots

        return Plots(self._job, self._result)

    def to_html(self, path: PathLike | None = None) -> str:
        """The HTML report, which is also written to `path`."""
        from .reports.html import page

        text = page(self._job, self._result, self._comparison)
        if path is not None:
            write_text(text, Path(path))
        return text

    def _save(self, folder: Path) -> None:
        """Write both reports into a recording's folder, as private as the rest of it."""
        write_json(self.to_dict(), folder / REPORT_JSON, FILE_MODE)
        write_text(self.to_html(), folder / REPORT_HTML, FILE_MODE)

    def _print(self, file: TextIO) -> None:
        print_summary(self._job, self._result, file, self._comparison)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        job, result = self._job, self._result
        facts = job_facts(job)
        # A comparison's baselines are another run's, and say nothing of this run's hosts.
        paces = [] if self._comparison else measure_paces(job, result, facts["user"])
        report: dict[str, Any] = _rounded(
            {
                "schema": SCHEMA,
                "verdict": result.verdict,
                "severity": self.severity,
                "job": facts,
                "ranks": job.rank_count,
                "missing_ranks": job.missing_ranks,
                "start_unix": result.start_unix,
                "wall_s": result.wall_s,
                "undisturbed_s": result.undisturbed_s,
                "lost_s": result.lost_s,
                "noise_s": result.noise_s,
                "lost_by_category": result.lost_by_category or dict.fromkeys(CATEGORIES),
                "coverage": result.coverage,
                "overhead_s": job.overhead_s,
                "phases_s": job.phases or None,
                "steps": step_summary(job, result.step_times),
                "calls": dict(sorted(job.calls.items())),
                "findings": self._finding_rows(),
                "launches": [asdict(launch) for launch in self._launches],
                "paces": [asdict(pace) for pace in paces],
                "warnings": job.warnings + result.warnings,
            }
            | (asdict(self._comparison) if self._comparison else {})
        )
        return report


def analyze(
    source: Source,
    /,
    *more: PathLike,
    launch: int | None = None,
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    ranks: Iterable[int] | None = None,
    start_s: float | None = None,
    end_s: float | None = None,
    thresholds: Mapping[str, float] | None = None,
    executor: Executor | None = None,
) -> Report:
    """Analyse one job. The first arguments are those of `load`.

    Every launch is judged. Unless `launch` picks one, the report describes a launch that hung, else
    the one whose findings cost most, else the largest.

    `ranks`, `start_s` and `end_s` narrow the findings, costs and tables, while the whole run still
    gives the baselines. `thresholds` may set `min_cost`, `min_slowdown`, `min_spike` and
    `false_alarm`. A long job's work goes to the `executor`, by default a pool of processes.
    """
    if isinstance(ranks, Iterator):  # each launch goes through them
        ranks = list(ranks)

    def judge(_launch: int, job: Job) -> Result:
        settings = checked_options(job, ranks, start_s, end_s, thresholds)
        result = pipeline.analyze(job, settings, spread)
        if result.wall_s and settings.selection.start >= result.wall_s:
            raise InputError(f"the run ends at {result.wall_s:.4g} s; choose an earlier start")
        if ranks is not None or start_s is not None or end_s is not None:
            result.warnings.append(f"Findings and costs cover only {described(settings)}.")
        return result

    with using(executor):
        trace = load(source, *more, launch=launch, pattern=pattern, columns=columns)
        return Report(judge_launches(trace, judge))
