"""Why runs of one job differ."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache
from itertools import chain
from statistics import median

from vapro_analysis import pipeline
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Result, Views
from vapro_analysis.settings import Settings
from vapro_analysis.views.differences import difference
from vapro_analysis.workloads.reference import Reference

from .errors import InputError
from .judging import judge_launches
from .options import checked_settings
from .report import Report
from .reports.comparison import Change, Comparison, RecurringHost, Run
from .reports.environment import environment
from .trace import Source, Trace, load
from .words import counted
from .workers import spread, using

# Runs that share less of their time than this are different jobs.
SAME_JOB = 0.5
MIN_BASELINE_COVERAGE = 0.25


def _name(source: Source, number: int) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return f"run {number}" if number else "baseline"


def _hosts(job: Job) -> set[str]:
    return {rank.host for rank in job.ranks if rank.host}


def _summary(name: str, job: Job, result: Result) -> Run:
    # More work is the program's fault, and not its host's.
    blamed = {h for each in result.findings if each.kind != "imbalance" for h in each.hosts}
    return Run(
        name,
        result.verdict,
        result.start_unix,
        result.wall_s,
        result.undisturbed_s,
        result.lost_s,
        sorted(_hosts(job)),
        sorted(blamed),
    )


def _recurring(runs: list[Run]) -> list[RecurringHost]:
    """A host that slows whole jobs is blamed with all the others, but it alone is never cleared."""
    blamed = Counter(host for run in runs for host in run.blamed_hosts)
    used = Counter(host for run in runs for host in run.hosts)
    alone = Counter(h for run in runs if run.blamed_hosts != run.hosts for h in run.blamed_hosts)
    found = [
        RecurringHost(host, count, used[host])
        for host, count in sorted(blamed.items())
        if alone[host] >= 2 or (2 <= count == used[host] < len(runs))
    ]
    return sorted(found, key=lambda each: (-each.blamed / each.used, -each.blamed))


def _check_size(names: tuple[str, str], ranks: int, job: Job) -> None:
    if job.rank_count != ranks:
        raise InputError(
            f"{names[1]} has {counted(job.rank_count, 'rank')} and {names[0]} has {ranks}, "
            "so their ranks did different work; compare runs of equal size, or analyse each alone"
        )


def _check_same_job(names: tuple[str, str], matched: float) -> None:
    if matched < SAME_JOB:
        raise InputError(
            f"{names[1]} and {names[0]} are different jobs: only {matched:.0%} of its time "
            "is in the same code on the same work; compare runs of one program and input"
        )


def _by_summaries(baseline: Job, other: Job) -> bool:
    """Baselines from events do not fit summaries, so two runs are judged in the same way."""
    both_have = bool(baseline.summaries and other.summaries)
    return both_have and (baseline.needs_summaries or other.needs_summaries)


def _as_baseline(name: str, job: Job, settings: Settings) -> tuple[Result, Views, Reference]:
    analysis = pipeline.run(job, settings, None, spread)
    result, reference = analysis.result, analysis.as_reference
    if reference is None or result.views is None or result.coverage < MIN_BASELINE_COVERAGE:
        raise InputError(
            f"{name}: too little of this run repeats for it to be a baseline; give a longer run"
        )
    return result, result.views, reference


def _compare_jobs(
    names: list[str], jobs: Iterator[Job], settings: Settings
) -> tuple[Result, Comparison]:
    """The last job's result against the first, which is the baseline, and a summary of all."""
    first = job = next(jobs)

    @cache
    def baseline(by_summaries: bool) -> tuple[Result, Views, Reference]:
        return _as_baseline(names[0], replace(first, needs_summaries=by_summaries), settings)

    result, before, _ = baseline(first.needs_summaries)
    summaries, was = [_summary(names[0], first, result)], environment(first)
    for name in names[1:]:
        del job  # only the baseline and one other job are in memory at a time
        job = next(jobs)
        _check_size((names[0], name), first.rank_count, job)
        by_summaries = _by_summaries(first, job)
        _, before, reference = baseline(by_summaries)
        alike = replace(job, needs_summaries=by_summaries)
        analysis = pipeline.run(alike, settings, reference, spread)
        _check_same_job((names[0], name), analysis.matched)
        summaries.append(_summary(name, job, result := analysis.result))

    now, walls = environment(job), [run.wall_s for run in summaries if run.wall_s is not None]
    changes = [
        Change(name, was.get(name), now.get(name))
        for name in {**was, **now}
        if was.get(name) != now.get(name)
    ]
    split = None
    if result.views:
        hosts = {rank.number: rank.host for rank in job.ranks}
        split = difference(before.spent, result.views.spent, (walls[0], walls[-1]), hosts)
    extremes = {"min_s": min(walls), "median_s": median(walls), "max_s": max(walls)}
    return result, Comparison(summaries, changes, split, extremes, _recurring(summaries))


def compare(
    baseline: Source,
    /,
    *runs: Source,
    launch: int | None = None,
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    executor: Executor | None = None,
) -> Report:
    """The report of the last run, judged against the baseline's fragments, with a summary of all.

    The options are those of `analyze`, and hold for every run. Runs that made several launches are
    compared launch by launch.
    """
    if not runs:
        raise InputError("there is nothing to compare with; give a baseline and at least one run")
    settings = checked_settings(thresholds)
    *earlier, last = sources = baseline, *runs
    names = [_name(source, number) for number, source in enumerate(sources)]
    comparisons: dict[int, Comparison] = {}

    def read(source: Source) -> Trace:
        return load(source, launch=launch, pattern=pattern, columns=columns)

    def counterpart(source: Source, number: int) -> Job:
        """The launch of an earlier run that stands for launch `number` of the last."""
        other = read(source)
        is_alike = other._catalog.numbers == trace._catalog.numbers
        if is_alike and not (other._is_picked or trace._is_picked):
            return other._job if number == other._launch else other._catalog.read(number)
        if number == trace._launch:
            return other._job
        if is_alike:
            return other._catalog.read(number)
        raise InputError("the runs made different numbers of launches")

    def judge(number: int, job: Job) -> Result:
        jobs = chain((counterpart(source, number) for source in earlier), [job])
        result, comparisons[number] = _compare_jobs(names, jobs, settings)
        return result

    with using(executor):
        trace = read(last)
        judgement = judge_launches(trace, judge, needs_largest=True)
    return Report(judgement, comparisons[judgement.launch])
