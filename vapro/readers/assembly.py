"""Reads each rank's file on its own, and then joins the ranks into a job."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vapro_analysis.job import UNRECORDED_SITE, Job, Kind, Rank, Site
from vapro_analysis.standstill import list_standstill

from ..words import rank_list
from .chunks import RankFile, reading
from .missing import note_missing
from .rank import POLLS, Catalogue, read_rank
from .symbols import Namer
from .ticks import Clock
from .windows import Windows

# Folded polls are too brief to time in the job. benchmarks/overhead.py finds about this on a
# quiet core.
FOLDED_POLL_NS = 8
# The Python collector does not time itself. benchmarks/pytorch.py finds about these with warm
# caches, so they are a lower bound. Each collective has one wait.
PYTHON_NS = {"wait": 20_000, "phase_end": 30_000}


def _counts(file: RankFile, rank: Rank, catalogue: Catalogue) -> Counter[str]:
    """The heartbeat's counts include what the timeline dropped, but may trail it by a moment."""
    operations, events = file.facts["operations"], rank.events
    counts = Counter({str(operations[op][0]): int(n) for op, n in file.heartbeat.get("counts", [])})
    # A run of polls may mix operations, so only the heartbeat can count those.
    exact = (events.kind != Kind.POLL) | (not file.heartbeat)
    totals = np.bincount(events.site[exact], events.count[exact], len(catalogue.sites))
    seen: Counter[str] = Counter()
    for (operation, _), total in zip(catalogue.sites, totals, strict=True):
        seen[operation] += int(total)
    counts |= seen
    if "workers" in rank.logs:
        counts += Counter(read=int(rank.logs["workers"]["reads"].sum()))
    ours = {"wait", *(name for name, role, _ in operations if role in ("mark", "phase"))}
    return Counter({name: n for name, n in counts.items() if name not in ours})


def _overhead(file: RankFile) -> float:
    beat, operations = file.heartbeat, file.facts["operations"]
    calls = sum(n for _, n in beat.get("counts", []))
    polls = sum(n for op, n in beat.get("counts", []) if POLLS.fullmatch(operations[op][0]))
    folded = min(polls, max(calls - file.calls - beat.get("dropped_rows", 0), 0))
    per_call = (calls - folded) * beat.get("call_ns", 0) + folded * FOLDED_POLL_NS
    per_call += sum(n * PYTHON_NS.get(operations[op][0], 0) for op, n in beat.get("counts", []))
    return float(per_call + beat.get("upkeep_ns", 0) + beat.get("writer_ns", 0)) / 1e9


def _troubles(file: RankFile) -> Iterator[str]:
    beat = file.heartbeat
    if "error" in beat:
        yield f"the timeline ends early because writing failed ({beat['error']}); counts are exact"
    elif not beat or file.length < beat["length"]:
        yield "the file is cut short or damaged, and was read as far as it goes"
    elif not beat["complete"]:
        yield "the process was killed or is still running, so its last moment may be missing"
    if beat.get("dropped_rows") and beat.get("short_of_space"):
        yield (
            "the disk is nearly full, so parts of the timeline were dropped to leave the job room "
            "(record on another disk); counts are exact"
        )
    elif beat.get("dropped_rows") and beat["over_budget"]:
        yield (
            "near the disk budget, parts of the timeline were dropped (VAPRO_BUDGET_MB raises "
            "it); counts are exact"
        )
    elif beat.get("dropped_rows"):
        yield "the disk could not keep up, so parts of the timeline were dropped; counts are exact"
    for part, reason in file.facts.get("unrecorded", {}).items():
        yield f"{part} are not fully recorded with this torch ({reason})"
    if beat.get("untimed_threads"):
        yield "more than 64 threads made calls at once; the rest were counted but not timed"


@dataclass
class Reading:
    rank: Rank
    catalogue: Catalogue
    counts: Counter[str]
    overhead_s: float
    troubles: list[str]

    @classmethod
    def of(cls, file: RankFile, clock: Clock, windows: Windows | None) -> Reading:
        catalogue = Catalogue()
        rank = read_rank(file, clock, catalogue, windows)
        counts = _counts(file, rank, catalogue)
        return cls(rank, catalogue, counts, _overhead(file), list(_troubles(file)))


class Assembler:
    """Numbers the sites and paths of all ranks alike."""

    def __init__(self, namer: Namer) -> None:
        self.namer, self.sites = namer, {Site(UNRECORDED_SITE): 0}
        self.known: dict[tuple[str, str], int] = {}
        self.paths: dict[str, int] = {}

    def renumber(self, rank: Rank, catalogue: Catalogue) -> None:
        new = {key: json.loads(key[1]) for key in catalogue.sites if key not in self.known}
        self.namer.learn(new.values())
        for key, note in new.items():
            site = self.namer.describe(key[0], note)
            self.known[key] = self.sites.setdefault(site, len(self.sites))
        sites = np.array([self.known[key] for key in catalogue.sites], np.int32)
        paths = [self.paths.setdefault(path, len(self.paths)) for path in catalogue.paths]
        rank.events.site = sites[rank.events.site]
        rank.events.path = np.array([*paths, -1], np.int32)[rank.events.path]
        for call in rank.ending.calls.values() if rank.ending else ():
            call.site = int(sites[call.site])


def assemble(readings: Iterable[tuple[Path, Reading]], size: int, namer: Namer, job: Job) -> None:
    """`size` is how many ranks there should be."""
    assembler, troubles = Assembler(namer), defaultdict(list)
    calls: Counter[str] = Counter()
    phases: Counter[str] = Counter()
    for path, each in readings:
        with reading(path):
            assembler.renumber(each.rank, each.catalogue)
        job.overhead_s = max(job.overhead_s or 0, each.overhead_s)
        for trouble in each.troubles:
            troubles[trouble].append(each.rank.number)
        calls += each.counts
        phases += each.catalogue.phases
        if len(each.rank.events):
            job.ranks.append(each.rank)
    job.sites, job.paths, job.calls = list(assembler.sites), list(assembler.paths), dict(calls)
    job.phases = {name: total / len(job.ranks) for name, total in phases.items()}
    job.warnings += [f"On {rank_list(ranks)}, {trouble}." for trouble, ranks in troubles.items()]
    note_missing(job, size, "Gather node-local folders, or start each rank with `vapro exec`.")
    list_standstill(job)
