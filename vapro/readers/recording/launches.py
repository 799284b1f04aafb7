"""Sorts rank files into launches, since a script or a restart can start the same ranks again."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ...words import counted
from ..reader import MAX_RANKS
from .chunks import RankFile
from .ticks import Clock, clock_name

# The variables that name a launch, from the innermost launcher to the scheduler.
TORCH_RUN, JOB = "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"
MPI_NAMES = ("PMIX_NAMESPACE", "PMI_KVSNAME")
# Roles of the calls that a process makes merely by importing mpi4py.
IDLE_ROLES = {"init", "finalize", "io"}
# The ranks of a launch begin within this of each other, by their hosts' clocks.
TOGETHER_NS = 5 * 10**9


@dataclass
class Process:
    path: Path
    rank: int
    size: int
    identity: tuple[object, ...]  # equal for copies of one file
    labels: dict[str, str]  # what its launchers said, if anything
    restart: str  # torchrun's count, which each host keeps for itself
    program: str
    clock: str
    unix_lead_ns: int
    start_ns: int  # Unix time
    end_ns: int
    rows: int
    uses_torch: bool
    is_idle: bool  # it started an MPI of its own, and did nothing with it


def _is_idle(file: RankFile) -> bool:
    roles = (file.facts["operations"][site["op"]][1] for site in file.sites.values())
    return file.has_own_mpi and "torch" not in file.facts and IDLE_ROLES.issuperset(roles)


def _labels(file: RankFile) -> dict[str, str]:
    labels = {**file.facts["launch"], JOB: file.facts["environment"].get(JOB)}
    if file.ignores_mpi:  # that MPI named this rank alone
        labels = {name: value for name, value in labels.items() if name not in MPI_NAMES}
    if labels.get(TORCH_RUN) == "none":  # torchrun's default
        del labels[TORCH_RUN]
    return {name: str(value) for name, value in labels.items() if value is not None}


def process_of(file: RankFile) -> Process:
    facts, clock = file.facts, Clock(file)
    rank, size = int(facts["world_rank"]), int(facts["world_size"])
    if not 0 <= rank < size <= MAX_RANKS:
        raise ValueError(f"rank {rank} of {size}")
    labels = _labels(file)
    restart = labels.pop("TORCHELASTIC_RESTART_COUNT", None)
    return Process(
        file.path,
        rank,
        size,
        (clock_name(file), int(facts["process"]), clock.start_ns),
        labels,
        str(restart),
        str(facts["program"]),
        clock_name(file),
        clock.unix_lead_ns,
        clock.start_ns + clock.unix_lead_ns,
        clock.end_ns + clock.unix_lead_ns,
        file.calls,
        "torch" in facts,
        _is_idle(file),
    )


@dataclass
class Launch:
    processes: dict[int, Process] = field(default_factory=dict)
    restarts: dict[str, str] = field(default_factory=dict)

    @property
    def first(self) -> Process:
        return self.processes[min(self.processes)]

    @property
    def earliest(self) -> Process:
        return next(iter(self.processes.values()))

    @property
    def is_complete(self) -> bool:
        return len(self.processes) == self.earliest.size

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
        return f"{self.first.program}, {counted(self.first.size, 'rank')}, {self.seconds:.1f} s"


def _distance(one: Process, other: Process) -> int:
    return abs(one.start_ns - other.start_ns) + abs(one.end_ns - other.end_ns)


def _ran_together(one: Process, other: Process) -> bool:
    return max(one.start_ns, other.start_ns) < min(one.end_ns, other.end_ns) + TOGETHER_NS


def _without_bystanders(processes: list[Process]) -> list[Process]:
    """A torch script that imports mpi4py starts MPI in its launcher and its workers too."""
    ranks = [each for each in processes if each.uses_torch]

    def is_bystander(process: Process) -> bool:
        return process.is_idle and any(
            rank.program == process.program and _ran_together(rank, process) for rank in ranks
        )

    return [each for each in processes if not is_bystander(each)]


def _with_equal_labels(processes: list[Process]) -> list[Launch]:
    """Each process joins the nearest launch in time that has its labels and lacks its rank."""
    launches: dict[tuple[object, ...], list[Launch]] = defaultdict(list)
    found = []
    for process in processes:
        alike = launches[process.size, frozenset(process.labels.items())]
        vacant = [launch for launch in alike if launch.has_room_for(process)]
        if vacant:
            launch = min(vacant, key=lambda each: _distance(each.earliest, process))
        else:
            launch = Launch()
            alike.append(launch)
            found.append(launch)
        launch.add(process)
    return found


def _conflicts(one: Process, other: Process) -> int | None:
    """How many of their labels differ, or None if one shows that their launches do.

    A step's number shows nothing, since a launcher may use a step for each host, or for the remote
    hosts alone. Nor does an MPI's name for ranks of torch, which mpirun may start host by host.
    """
    shared = one.labels.keys() & other.labels.keys()
    differing = {name for name in shared if one.labels[name] != other.labels[name]}
    decisive = (TORCH_RUN, JOB) if one.uses_torch else (*MPI_NAMES, JOB)
    innermost = next((name for name in decisive if name in shared), None)
    if innermost in differing:
        return None
    return len(differing) if innermost in (None, JOB) else 0


def _misfit(launch: Launch, part: Launch, *, trusts_clocks: bool) -> tuple[int, int] | None:
    """Less for a part that is likelier to belong to the launch, and None for one that cannot."""
    one, other = launch.earliest, part.earliest
    if one.size != other.size or not all(map(launch.has_room_for, part.processes.values())):
        return None
    conflicts = _conflicts(one, other)
    if conflicts is None or not (_ran_together(one, other) if trusts_clocks else conflicts == 0):
        return None
    return conflicts, _distance(one, other)


def _joined(parts: list[Launch], *, trusts_clocks: bool) -> list[Launch]:
    """Join incomplete launches that supply each other's missing ranks."""
    launches: list[Launch] = []
    incomplete: list[Launch] = []
    for part in parts:
        misfits = [_misfit(each, part, trusts_clocks=trusts_clocks) for each in incomplete]
        if fitting := [misfit for misfit in misfits if misfit is not None]:
            launch = incomplete.pop(misfits.index(min(fitting)))
            for process in part.processes.values():
                launch.add(process)
        else:
            launch = part
            launches.append(launch)
        if not launch.is_complete:
            incomplete.append(launch)
    return launches


def find_launches(processes: list[Process]) -> list[Launch]:
    """In order of their start."""
    unique = {process.identity: process for process in sorted(processes, key=lambda p: p.rows)}
    in_order = sorted(unique.values(), key=lambda process: process.start_ns)
    launches = _with_equal_labels(_without_bystanders(in_order))
    # Time is the best guide, but a host's clock can be far off.
    launches = _joined(_joined(launches, trusts_clocks=True), trusts_clocks=False)
    return sorted(launches, key=lambda launch: launch.first.start_ns)
