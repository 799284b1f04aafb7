"""Reads each rank's file on its own, and then joins the ranks into a job."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import UNRECORDED_SITE, Job, Kind, Rank, Site
from vapro_analysis.model.sightings import Stack

from ...words import rank_list
from ..missing import note_missing
from .chunks import RankFile, reading
from .frames import Place
from .notes import Catalogue
from .overhead import overhead_of
from .rank import read_rank
from .rank_file import FilePart
from .sightings import RecordedSightings, has_sightings
from .stacks import frames_of
from .summaries import RecordedSummary, has_summaries, missing_share
from .symbols import Namer
from .ticks import Clock
from .windows import Windows

# With more of a run missing from its timeline, a fault that is worth a finding could be there.
MOST_MISSING = 0.01


@dataclass
class RecordedJob(Job):
    # By rank, for a job that did not end: when it was last found making no progress, and where.
    stalled_stacks: dict[int, tuple[float, Stack]] = field(default_factory=dict)


def _seen(rank: Rank, catalogue: Catalogue, file: RankFile) -> Counter[str]:
    events = rank.events
    # A fold may mix operations, so only the heartbeat can count its calls.
    may_mix = (events.kind == Kind.POLL) | ((events.count > 1) & file.folds_across_sites)
    exact = ~may_mix | (not file.heartbeat)
    totals = np.bincount(events.site[exact], events.count[exact], len(catalogue.sites))
    seen: Counter[str] = Counter()
    for (operation, _), total in zip(catalogue.sites, totals, strict=True):
        seen[operation] += int(total)
    return seen


def _counts(file: RankFile, seen: Counter[str], worker_reads: int) -> Counter[str]:
    """The heartbeat's counts include what the timeline dropped, but may trail it by a moment."""
    operations = file.facts["operations"]
    counts = Counter({str(operations[op][0]): int(n) for op, n in file.heartbeat.get("counts", [])})
    counts |= seen
    counts += Counter(read=worker_reads)
    ours = {"wait", "program_start", "program_end"}
    ours |= {name for name, role, _ in operations if role in ("mark", "phase")}
    return Counter({name: n for name, n in counts.items() if name not in ours})


def _warnings(file: RankFile) -> Iterator[str]:
    beat = file.heartbeat
    if "error" in beat:
        yield (
            f"the timeline ends early because writing failed ({beat['error']}). The call counts "
            "are exact"
        )
    elif not beat or file.length < beat["length"]:
        yield "the file is cut short or damaged. Only its readable part was used"
    elif not beat["complete"]:
        yield "the process was killed or is still running, so its last calls may be missing"
    if beat.get("dropped_rows") and beat.get("short_of_space"):
        yield (
            "the disk is nearly full, so parts of the timeline were dropped to leave space for "
            "the job. Record on another disk. The call counts are exact"
        )
    elif beat.get("dropped_rows") and beat["over_budget"]:
        yield (
            "only parts of the timeline fit the disk budget. Raise VAPRO_BUDGET_MB to keep more. "
            "The call counts are exact"
        )
    elif beat.get("untimed_calls"):
        yield (
            "calls were so frequent that only a sample of them was timed. Set VAPRO_GOVERNOR=off "
            "to time all of them. The call counts are exact"
        )
    elif beat.get("dropped_rows"):
        yield (
            "the disk could not keep up, so parts of the timeline were dropped. The call counts "
            "are exact"
        )
    for part, reason in file.facts.get("unrecorded", {}).items():
        yield f"{part} are not fully recorded with this version of torch ({reason})"
    if beat.get("untimed_threads"):
        yield (
            "more than 64 threads made calls at once. The calls of the further threads were "
            "counted but not timed"
        )


def _last_stall(file: RankFile, clock: Clock) -> tuple[float, list[Place]]:
    beat = file.heartbeat
    places = [(file.code[code], at) for code, at in beat.get("stack", []) if code in file.code]
    return float(clock.seconds(np.array([beat["standstill"]]))[0]) if places else 0.0, places


@dataclass
class Reading:
    rank: Rank
    catalogue: Catalogue
    counts: Counter[str]
    overhead_s: float
    warnings: list[str]
    summarised: FilePart | None  # if the file has summaries that can stand for its events
    missing: float  # the share of the run that its timeline lacks
    lacks_its_end: bool
    sighted: FilePart | None  # if the file has stacks and competitors
    stall: tuple[float, list[Place]]  # when it was last found making no progress, and where

    @classmethod
    def of(cls, file: RankFile, clock: Clock, windows: Windows | None) -> Reading:
        catalogue = Catalogue()
        rank = read_rank(file, clock, catalogue, windows)
        seen = _seen(rank, catalogue, file)
        worker_reads = int(rank.logs["workers"]["reads"].sum()) if "workers" in rank.logs else 0
        return cls.counted(file, clock, rank, catalogue, seen, worker_reads)

    @classmethod
    def counted(
        cls,
        file: RankFile,
        clock: Clock,
        rank: Rank,
        catalogue: Catalogue,
        seen: Counter[str],
        worker_reads: int,
    ) -> Reading:
        """`seen` are the calls in the file's rows, and `worker_reads` those of a loader."""
        counts = _counts(file, seen, worker_reads)
        # Summaries are on the host's clock, where all that a GPU does looks like waiting.
        has_use = has_summaries(file) and not rank.device
        whole = FilePart(file.path, file.length, clock.start)
        part = whole if has_use else None
        warnings, missing = list(_warnings(file)), missing_share(file, clock)
        overhead_s, lacks_end = overhead_of(file, clock), bool(file.recent)
        sighted = whole if has_sightings(file) else None
        more = lacks_end, sighted, _last_stall(file, clock)
        return cls(rank, catalogue, counts, overhead_s, warnings, part, missing, *more)


class Assembler:
    """Fills in a job rank by rank, and numbers the sites and paths of all ranks alike."""

    def __init__(self, namer: Namer, job: RecordedJob) -> None:
        self.namer, self.job = namer, job
        self.sites = {Site(UNRECORDED_SITE): 0}
        self.known: dict[tuple[str, str], int] = {}
        self.paths: dict[str, int] = {}
        self.ranks_by_warning: dict[str, list[int]] = defaultdict(list)
        self.calls: Counter[str] = Counter()
        self.phases: Counter[str] = Counter()
        self.stalls: dict[int, tuple[float, list[Place]]] = {}
        self.recorded: list[float] = []  # of each rank's run, in its timeline

    def _renumber(self, rank: Rank, catalogue: Catalogue) -> tuple[Array, Array]:
        new = {key: json.loads(key[1]) for key in catalogue.sites if key not in self.known}
        self.namer.learn(new.values())
        for key, note in new.items():
            site = self.namer.describe(key[0], note)
            self.known[key] = self.sites.setdefault(site, len(self.sites))
        sites = np.array([self.known[key] for key in catalogue.sites], np.int32)
        numbers = [self.paths.setdefault(path, len(self.paths)) for path in catalogue.paths]
        paths = np.array([*numbers, -1], np.int32)
        if len(rank.events):
            rank.events.site, rank.events.path = sites[rank.events.site], paths[rank.events.path]
        for call in rank.ending.calls.values() if rank.ending else ():
            call.site = int(sites[call.site])
        return sites, paths

    def add(self, path: Path, found: Reading, *, has_events: bool = False) -> tuple[Array, Array]:
        """Gives the job's numbers for the rank's sites and paths.

        A rank without events is left out, unless it `has_events` in the job's windows.
        """
        with reading(path):
            numbers = self._renumber(found.rank, found.catalogue)
        self.job.overhead_s = max(self.job.overhead_s or 0, found.overhead_s)
        for warning in found.warnings:
            self.ranks_by_warning[warning].append(found.rank.number)
        self.calls += found.counts
        self.phases += found.catalogue.phases
        if has_events or len(found.rank.events):
            self.job.ranks.append(found.rank)
            if found.sighted:
                self.job.sightings[found.rank.number] = RecordedSightings(
                    found.sighted, self.namer.frames
                )
            self.stalls[found.rank.number] = found.stall
            if found.summarised:
                self.job.summaries.append(RecordedSummary(found.summarised, *numbers))
            self.job.needs_summaries |= found.missing > MOST_MISSING or found.lacks_its_end
            self.recorded.append(1 - found.missing)
        return numbers

    def mean_phases(self, totals: Counter[str]) -> dict[str, float]:
        """For one rank and the whole run, from the totals of all ranks' timelines."""
        return {name: total / max(sum(self.recorded), 1e-9) for name, total in totals.items()}

    def _stalled_stacks(self) -> dict[int, tuple[float, Stack]]:
        """By rank, with the time at which each was seen."""
        namer, seen = self.namer.frames, self.stalls
        namer.learn(place for _, places in seen.values() for place in places)
        return {rank: (time, frames_of(places, namer)) for rank, (time, places) in seen.items()}

    def finish(self, size: int) -> None:
        """`size` is how many ranks there should be."""
        job = self.job
        job.sites, job.paths, job.calls = list(self.sites), list(self.paths), dict(self.calls)
        job.phases = self.mean_phases(self.phases)
        if len(job.summaries) < len(job.ranks):
            job.summaries, job.needs_summaries = [], False
        for warning, ranks in self.ranks_by_warning.items():
            job.warnings.append(f"On {rank_list(ranks)}, {warning}.")
        note_missing(
            job,
            size,
            "If each node recorded to its own disk, give the folders of all nodes. Otherwise "
            "start each rank with `vapro exec`.",
        )
        if any(rank.ending and not rank.ending.is_complete for rank in job.ranks):
            job.stalled_stacks = self._stalled_stacks()


def assemble(
    readings: Iterable[tuple[Path, Reading]], size: int, namer: Namer, job: RecordedJob
) -> None:
    """`size` is how many ranks there should be."""
    assembler = Assembler(namer, job)
    for path, found in readings:
        assembler.add(path, found)
    assembler.finish(size)
