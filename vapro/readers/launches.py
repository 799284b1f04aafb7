"""Sorts rank files into launches, since a script or a restart can start the same ranks again."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from .chunks import RankFile
from .table_columns import MAX_RANKS
from .ticks import Clock, clock_name


@dataclass
class Process:
    path: Path
    rank: int
    size: int
    identity: tuple[object, ...]  # equal for copies of one file
    launch_key: str  # what the launcher said, if anything
    restart: str  # torchrun's count, which each host keeps for itself
    program: str
    clock: str
    unix_lead_ns: int
    start_ns: int  # Unix time
    end_ns: int
    rows: int


def process_of(file: RankFile) -> Process:
    facts, clock = file.facts, Clock(file)
    rank, size = int(facts["world_rank"]), int(facts["world_size"])
    if not 0 <= rank < size <= MAX_RANKS:
        raise ValueError(f"rank {rank} of {size}")
    launch = dict(facts["launch"])
    restart = launch.pop("TORCHELASTIC_RESTART_COUNT", None)
    return Process(
        file.path,
        rank,
        size,
        (clock_name(file), int(facts["process"]), clock.start_ns),
        json.dumps([launch, facts["environment"].get("SLURM_JOB_ID")]),
        str(restart),
        str(facts["program"]),
        clock_name(file),
        clock.unix_lead_ns,
        clock.start_ns + clock.unix_lead_ns,
        clock.end_ns + clock.unix_lead_ns,
        file.calls,
    )


@dataclass
class Launch:
    processes: dict[int, Process] = field(default_factory=dict)
    restarts: dict[str, str] = field(default_factory=dict)

    @property
    def first(self) -> Process:
        return self.processes[min(self.processes)]

    @property
    def seconds(self) -> float:
        return max(each.end_ns - each.start_ns for each in self.processes.values()) / 1e9

    def starts(self) -> list[tuple[Path, float]]:
        """Each rank's file, and when it begins after the first rank's."""
        leads: dict[str, int] = {}
        found, epoch_ns = [], self.first.start_ns
        for _, process in sorted(self.processes.items()):
            # Ranks on one clock must share one offset, or rounding would reorder their calls.
            lead = leads.setdefault(process.clock, process.unix_lead_ns)
            start_ns = process.start_ns - process.unix_lead_ns + lead - epoch_ns
            found.append((process.path, start_ns / 1e9))
        return found

    def has_room_for(self, process: Process) -> bool:
        return process.rank not in self.processes and (
            self.restarts.get(process.clock, process.restart) == process.restart
        )

    def add(self, process: Process) -> None:
        self.processes[process.rank], self.restarts[process.clock] = process, process.restart

    def __str__(self) -> str:
        return f"{self.first.program}, {self.first.size} ranks, {self.seconds:.1f} s"


def find_launches(processes: list[Process]) -> list[Launch]:
    """In order of their start."""
    unique = {process.identity: process for process in sorted(processes, key=lambda p: p.rows)}
    launches: dict[tuple[str, int], list[Launch]] = {}
    for process in sorted(unique.values(), key=lambda process: process.start_ns):
        alike = launches.setdefault((process.launch_key, process.size), [])
        vacant = [launch for launch in alike if launch.has_room_for(process)]
        if not vacant:
            vacant.append(Launch())
            alike += vacant

        def distance(launch: Launch, process: Process = process) -> int:
            member = next(iter(launch.processes.values()), process)
            return abs(member.start_ns - process.start_ns) + abs(member.end_ns - process.end_ns)

        min(vacant, key=distance).add(process)
    found = [launch for alike in launches.values() for launch in alike]
    return sorted(found, key=lambda launch: launch.first.start_ns)
