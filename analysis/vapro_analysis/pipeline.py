"""The engine's stages, in order: a job goes in, and a result comes out."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .coarse import add_hang, add_steps, add_totals, steps_as_a_job
from .detect.faster import faster_stretch_warning
from .hangs.stacks import add_stacks
from .ledger.summing import Account
from .model.columns import ratio
from .model.job import Job
from .model.result import Result, Views
from .passes import ManyWindows, OneWindow, Passes, Spread, one_by_one
from .settings import MIN_REPEATS, Settings
from .summaries.passes import FromSummaries
from .triage import Triage
from .verdict import find_losses
from .views.maps import speed_maps
from .views.steps import step_times
from .views.tables import make_tables, time_spent
from .workloads.reference import Reference


@dataclass
class Analysis:
    result: Result
    as_reference: Reference | None = None  # to judge another run by this one
    matched: float = 1.0  # the share of its time for which the given reference has a baseline
    doubt: str | None = None  # a warning that holds whatever the verdict is


def _usual_probe_s(account: Account) -> float:
    sums = account.ledger.evidence
    return (
        float(ratio(sums["probe_s"].sum(), sums["probes"].sum(), np.nan))
        if "probes" in sums
        else np.nan
    )


def _too_little_judged(account: Account) -> str:
    if account.recorded_s < account.in_scope_s - account.judged_s:
        share = account.recorded_s / account.in_scope_s
        return f"Only {share:.0%} of the run was recorded. No fault was found in that part."
    return (
        f"Only {account.coverage:.0%} of the run is in code that repeats at least {MIN_REPEATS} "
        "times with the same work. Run it for longer, or mark its main loop as a section."
    )


def judge(
    job: Job, passes: Passes, settings: Settings, reference: Reference | None = None
) -> Analysis:
    knowledge, account = passes.knowledge, passes.fill_ledger()
    triage = Triage(job, account, settings, reference.probe_s if reference else np.nan)
    losses = find_losses(triage, knowledge.is_slower, passes.examine)

    start_unix = None if job.epoch is None else job.epoch + knowledge.origin
    result = Result(start_unix, account.wall_s, account.coverage, losses.findings, losses.noise)
    if any(site.phase for site in job.sites):
        result.step_times = step_times(job, account.ledger)
    if result.verdict == "insufficient_data":
        result.warnings += [_too_little_judged(account), *passes.notes()]
    if not (account.tallies and (account.judged_s or result.findings)):
        return Analysis(result)
    overloaded = {
        rank for each in result.findings if each.kind == "imbalance" for rank in each.ranks
    }
    result.views = Views(
        selection=settings.selection,
        wall_s=account.wall_s,
        origin=knowledge.origin,
        window_ends=[place.end_s for place in account.places],
        tables=make_tables(job, account.ledger, account.tallies, settings.selection),
        maps=speed_maps(
            account.ledger, account.wall_s, np.array([r.number in overloaded for r in job.ranks])
        ),
        spent=time_spent(job, account.tallies.workloads),
        heaviest=losses.heaviest,
        repeats=losses.repeats,
    )
    own = knowledge.baselines and Reference(
        job.sites, knowledge.rules, knowledge.baselines, _usual_probe_s(account)
    )
    # Another run shows the normal speed. A source with IO totals lacks the rest of the job.
    may_doubt = reference is None and job.totals is None
    doubt = faster_stretch_warning(account.ledger) if may_doubt else None
    return Analysis(result, own or None, knowledge.matched, doubt)


def run(
    job: Job, settings: Settings, reference: Reference | None = None, spread: Spread = one_by_one
) -> Analysis:
    analysis = Analysis(Result())
    summaries = FromSummaries(job, settings, reference, spread) if job.needs_summaries else None
    if summaries and not summaries.is_empty:
        analysis = judge(job, summaries, settings, reference)
    elif job.windows:
        analysis = judge(job, ManyWindows(job, settings, reference, spread), settings, reference)
    elif any(len(rank.events) for rank in job.ranks):
        analysis = judge(job, OneWindow(job, settings, reference), settings, reference)
    result = analysis.result
    if job.missing_ranks and len(job.step_times) >= MIN_REPEATS and not result.findings:
        of_all_ranks = replace(settings, selection=replace(settings.selection, ranks=None))
        add_steps(result, analyze(steps_as_a_job(job), of_all_ranks))
    if job.totals is not None:
        add_totals(result, job, job.totals, settings)
        if result.verdict == "insufficient_data" and not result.warnings:
            result.warnings.append(
                "Too few ranks moved similar amounts of data, so their IO cannot be compared."
            )
    if job.issued:
        add_hang(result, job, settings.selection)
        for hang in (each for each in result.findings if each.kind == "hang"):
            add_stacks(hang, job)
    if result.verdict != "insufficient_data":
        result.warnings.clear()
    if analysis.doubt:
        result.warnings.append(analysis.doubt)
    if summaries and not summaries.is_empty:
        result.warnings.append(summaries.exactness())
    return analysis


def analyze(job: Job, settings: Settings | None = None, spread: Spread = one_by_one) -> Result:
    return run(job, settings or Settings(), None, spread).result
