"""Which tasks took the culprits' cores during a fault."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ..model.columns import Array
from ..model.finding import Competitor
from ..model.job import Job, Rank
from ..model.sightings import Task
from .evidence import Evidence

# A task that took less of what the rank lost is the machine's usual background.
LEAST_SHARE = 0.1
MAX_LISTED = 5


@dataclass
class Taker:
    task: Task
    cpu_s: float
    is_own: bool
    rank: int | None = None  # if it is a rank of the job
    processes: int = 1  # of that name, user and cgroup

    def as_field(self) -> Competitor:
        return Competitor(self.task.program, self.task.pid, self.task.user, self.is_own, self.cpu_s)

    def __str__(self) -> str:
        task = self.task
        if task.is_thread:
            return f"the rank's own thread {task.name}"
        if task.is_kernel:
            return f"the kernel thread {task.name}"
        if self.rank is not None:
            return f"rank {self.rank} of the same job"
        facts = [f"pid {task.pid}" + f" and {self.processes - 1:,} more" * (self.processes > 1)]
        if not self.is_own:
            facts += [f"user {task.user}"] * bool(task.user) + _group_of(task)
        whose = "the job's own" if self.is_own else "the"
        process = f"{whose} process {task.name} ({', '.join(facts)})"
        if task.child_name:
            return f"short-lived {task.child_name} processes, started by {process},"
        return f"short-lived children of {process}" if task.is_children else process


def _group_of(task: Task) -> list[str]:
    if job := re.search(r"slurm.*/job_(\d+)", task.cgroup or ""):
        return [f"Slurm job {job[1]}"]
    return [f"cgroup {task.cgroup}"] if task.cgroup else []


def _ranks_by_pid(job: Job, beside: Rank) -> dict[int, int]:
    return {rank.pid: rank.number for rank in job.ranks if rank.pid and rank.host == beside.host}


def find_takers(evidence: Evidence) -> tuple[list[Taker], bool]:
    """The largest first, and whether any search was made during the fault."""
    ledger, was_searched, lost_s = evidence.ledger, False, 0.0
    lost = evidence.fault.cells.dense(ledger.ranks, ledger.bins)
    seen: list[Taker] = []
    for rank, sightings, _ in evidence.sightings_in(evidence.inside, lost):
        takings, ranks = sightings.takings, _ranks_by_pid(evidence.job, evidence.job.ranks[rank])
        # A search tells who took the core since the search before, but not when.
        queued = np.maximum(ledger.excess[evidence.channel][rank], lost[rank])
        start, end = (evidence.ledger_time(rank, each) for each in (takings.start, takings.end))
        in_fault = between(evidence, rank, lost[rank], start, end)
        in_all = between(evidence, rank, queued, start, end)
        seconds = np.minimum(takings.cpu_s * in_fault / np.maximum(in_all, 1e-9), in_fault)
        was_searched |= bool(np.any(in_fault > 0))
        lost_s += float(lost[rank].sum())
        for row in np.flatnonzero((seconds > 0) & (takings.task >= 0)).tolist():
            task = sightings.tasks[takings.task[row]]
            is_own = not ranks.keys().isdisjoint((task.pid, *task.parents))
            as_rank = None if task.is_thread or task.is_children else ranks.get(task.pid)
            seen.append(Taker(task, float(seconds[row]), is_own, as_rank))
    large = [each for each in by_program(seen) if each.cpu_s >= LEAST_SHARE * lost_s]
    return large[:MAX_LISTED], was_searched


def between(evidence: Evidence, rank: int, cells: Array, start: Array, end: Array) -> Array:
    """How much of one rank's cells lies between each start and end."""
    ends = np.maximum.accumulate(np.nan_to_num(evidence.ledger.end[rank]))
    knots = np.append(np.nanmin(evidence.ledger.start[rank]), ends)
    total = np.append(0, np.cumsum(np.maximum(cells, 0)))
    return np.asarray(np.interp(end, knots, total) - np.interp(start, knots, total))


def by_program(seen: list[Taker]) -> list[Taker]:
    """One taker for all the sightings of a program, the largest first."""
    kinds: dict[tuple[object, ...], list[Taker]] = defaultdict(list)
    for each in _with_child_names(seen):
        task = each.task
        kind = task.program, task.user, task.cgroup, task.is_thread, each.is_own, each.rank
        kinds[kind].append(each)
    return sorted(map(_joined, kinds.values()), key=lambda each: -each.cpu_s)


def _with_child_names(seen: list[Taker]) -> list[Taker]:
    """Only some searches catch a child alive. Its name is used for the other searches too."""
    named: dict[Task, list[Taker]] = defaultdict(list)
    for each in seen:
        if each.task.child_name:
            named[replace(each.task, child_name=None)].append(each)
    usual = {unnamed: _busiest(alike) for unnamed, alike in named.items()}
    return [replace(each, task=usual.get(each.task, each.task)) for each in seen]


def _busiest(takers: list[Taker]) -> Task:
    cpu_s: dict[Task, float] = defaultdict(float)
    for each in takers:
        cpu_s[each.task] += each.cpu_s
    return max(cpu_s, key=cpu_s.__getitem__)


def _joined(alike: list[Taker]) -> Taker:
    task = _busiest(alike)
    # A parent's pid and its children's pids do not belong in one count.
    pids = {each.task.pid for each in alike if each.task.is_children == task.is_children}
    cpu_s = sum(each.cpu_s for each in alike)
    return replace(alike[0], task=task, cpu_s=cpu_s, processes=len(pids))
