"""The passes over a job's summaries: to learn, to fill the ledger, and to look closely."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from ..ledger.summing import Account
from ..ledger.tallies import EdgeTally, Tallies, WorkloadTally
from ..ledger.windows import Summary, ledger_bins
from ..model.channels import Channel
from ..model.columns import Array, each_group, group_sum, label, look_up, ratio
from ..model.job import COMMUNICATION, Job
from ..model.ledger import Ledger
from ..passes import Spread
from ..settings import Settings
from ..verdict import Task
from ..views.details import WindowDetails
from ..waiting.wrong_clocks import clock_leads
from ..workloads.baselines import Baselines
from ..workloads.learning import Knowledge, first_rules, with_baselines
from ..workloads.normal import Normals
from ..workloads.reference import Reference
from ..workloads.roles import Roles
from .cost import cost_of, cost_of_all
from .details import Examiner
from .entry import enter
from .rank import RankCells, RankTask, judge_rank
from .slots import Slots
from .survey import Survey, survey


def _mean_of_states(baselines: Baselines, surveys: dict[int, Survey]) -> Array:
    """For each row, the mean baseline of its code over all ranks and amounts of work."""
    keys, first = np.unique(np.concatenate([s.keys for s in surveys.values()]), return_index=True)
    states = np.concatenate([each.states for each in surveys.values()])[first]
    state = label(states[look_up(keys, baselines.key)])
    seconds = group_sum(state, baselines.count * baselines.pooled)
    return np.asarray(ratio(seconds, group_sum(state, baselines.count))[state])


def _by_rank(
    baselines: Baselines | None, surveys: dict[int, Survey]
) -> dict[int, tuple[Baselines | None, Array]]:
    if not baselines:
        return {}
    means = _mean_of_states(baselines, surveys)
    return {rank: (baselines.take(rows), means[rows]) for rank, rows in each_group(baselines.rank)}


def _tallies(ranks: list[RankCells], ledger: Ledger) -> Tallies:
    workloads = WorkloadTally.join([each.tallies.workloads for each in ranks])
    # Only a rank's calls as a whole are known without their waiting.
    talks = workloads.category == COMMUNICATION
    own = ledger.expected_in(COMMUNICATION) + ledger.excess.get(Channel.TRANSFER, 0)
    in_calls = group_sum(workloads.rank, workloads.seconds * talks, ledger.ranks)
    workloads.seconds[talks] *= ratio(own.sum(axis=1), in_calls)[workloads.rank[talks]]
    return Tallies(workloads, EdgeTally.join([each.tallies.edges for each in ranks]).added_up())


class FromSummaries:
    """No process holds more than one rank's summaries at a time."""

    def __init__(
        self, job: Job, settings: Settings, reference: Reference | None, spread: Spread
    ) -> None:
        self._job, self._settings, self._spread = job, settings, spread
        alike = np.zeros(len(job.ranks), np.int64)
        rules = first_rules(job.sites, Roles(alike, alike, [""]), reference)
        surveys = self._survey(rules.site_ids)
        self.is_empty = not surveys
        if self.is_empty:
            return
        begins = {rank: each.span[0] for rank, each in surveys.items()}
        self._leads = leads = clock_leads(job.ranks, begins)
        origin = min(each.first_s - leads[rank] for rank, each in surveys.items())
        self.knowledge = Knowledge.without_baselines(origin, {}, rules)
        if normals := [each.normals for each in surveys.values() if each.normals]:
            self.knowledge = with_baselines(
                self.knowledge, Normals.join(normals), settings, reference
            )
        self._slots = self._slots_over(surveys)
        self._baselines = _by_rank(self.knowledge.baselines, surveys)

    def _survey(self, site_ids: Array) -> dict[int, Survey]:
        job = self._job
        tasks = [(n, rank.number, job.summaries[n]) for n, rank in enumerate(job.ranks)]
        found = self._spread(partial(survey, site_ids, job.epoch or 0.0), tasks, "Surveying")
        return {rank: each for rank, each in enumerate(found) if each}

    def _slots_over(self, surveys: dict[int, Survey]) -> Slots:
        spans = np.array([each.span - self._leads[[rank]] for rank, each in surveys.items()])
        width = max(each.width_s for each in surveys.values())
        span, most = (spans.min(), spans.max()), ledger_bins(len(self._job.ranks))
        return Slots.over(span, width, most, self._job.epoch or 0.0)

    def of_later_part(self, job: Job, settings: Settings) -> FromSummaries | None:
        """The passes over other summaries of the same ranks, with the baselines found here."""
        other = copy(self)
        other._job, other._settings = job, settings
        rules = replace(self.knowledge.rules, site_ids=np.arange(len(job.sites)))
        other.knowledge = replace(self.knowledge, rules=rules)
        if not (surveys := other._survey(rules.site_ids)):
            return None
        other._slots = other._slots_over(surveys)
        return other

    def fill_ledger(self) -> Account:
        job, knowledge = self._job, self.knowledge
        baselines, none = self._baselines, (None, np.zeros(0))
        tasks = [
            RankTask(n, rank.number, job.summaries[n], self._leads[n], *baselines.get(n, none))
            for n, rank in enumerate(job.ranks)
        ]
        given = self._slots, knowledge.rules.site_ids, self._settings, knowledge.origin
        ranks = list(self._spread(partial(judge_rank, *given), tasks, "Judging"))
        entered = enter(
            ranks,
            knowledge.origin,
            has_all_ranks=not job.missing_ranks,
            is_compared=bool(knowledge.is_slower[COMMUNICATION].any()),
        )
        for each in ranks:
            each.columns = each.evidence = {}  # they are large, and in the ledger now
        self._examiner = Examiner(job, ranks, entered, knowledge.origin)
        ledger, account = entered.ledger, Account()
        in_scope = float(entered.pace.elapsed.sum(dtype=float))
        wall_s, tallies = float(ledger.end.max()), _tallies(ranks, ledger)
        zeros = knowledge.origin + self._leads
        account.add(Summary(ledger, tallies, wall_s, entered.judged_s, in_scope, in_scope, zeros))
        return account

    def examine(self, tasks: list[Task]) -> Iterable[WindowDetails]:
        ((_, faults, rest),) = tasks
        examiner, entered = self._examiner, self._examiner.entered
        details = [examiner.details(fault) for fault in faults]
        present = [fault for fault in faults + rest if len(fault.cells)]
        costs = [cost_of(fault, entered.ledger, entered.pace) for fault in present]
        total = cost_of_all(present, costs, entered.ledger, entered.pace) if present else 0.0
        return [WindowDetails(details, total, examiner.repeats(np.zeros(0, np.int64), None))]

    def notes(self) -> list[str]:
        return []

    def exactness(self) -> str:
        ledger = self._examiner.entered.ledger
        seconds = max(self._slots.width, float(np.median(ledger.end - ledger.start)))
        return (
            "Not every call was kept, so the run was judged from its summaries. "
            f"A finding's start and end are exact to about {float(f'{seconds:.2g}'):,g} s."
        )
