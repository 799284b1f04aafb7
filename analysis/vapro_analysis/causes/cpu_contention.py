"""The rank was ready to run, and waited for its core."""

from __future__ import annotations

import numpy as np

from ..detect.measured import HELPER_LOAD
from ..model.channels import Channel
from ..model.columns import Array
from ..model.wording import counted, duration
from .competitors import Taker, find_takers
from .evidence import Diagnosis, Evidence
from .workers import held_worker

COMPETITOR = (
    "Another process or thread ran on {cores}. Look there for other jobs, daemons or extra threads"
)
NAMED = "Stop that process, move it off {cores}, or ask for whole nodes (srun --exclusive)"
SEVERAL = "Stop those processes, move them off {cores}, or ask for whole nodes (srun --exclusive)"
KERNEL = "Find out what that kernel thread does on {hosts}, or keep ranks off its core"
BIND_TOO = ". Also give each rank its own core (mpirun --bind-to core, srun --cpu-bind=cores)"
OWN_PROCESS = "The job itself started that process. Give it a core of its own, or make it do less."
ONE_CORE = (
    "All threads of a rank are bound to one core. Change the binding so that each has its own: "
    "mpirun --map-by slot:PE=THREADS, or srun --cpus-per-task=THREADS."
)
BINDING = (
    "Give each rank on {hosts} a core of its own. Start fewer ranks there, or bind them with "
    "mpirun --map-by core --bind-to core, or srun --cpu-bind=cores."
)
THREADS = (
    "The job has more threads than it has cores on {hosts}. Set OMP_NUM_THREADS to the number of "
    "cores per rank, minus one for each DataLoader worker."
)
MAX_NAMED = 2
# The name of the collector's writer thread.
WRITER = "vapro"


def _cores_in(affinity: object) -> int:
    spans = [part.split("-") for part in str(affinity).split(",")]
    return sum(int(s[-1]) - int(s[0]) + 1 for s in spans if s[0].isdigit() and s[-1].isdigit())


def _neighbours(evidence: Evidence, of: int | None = None) -> Array:
    """The ranks that may run on the same cores as the first `of` culprits, themselves included."""
    cores = {(rank.host, rank.details.get("affinity")) for rank in evidence.culprits[:of]}
    return np.array(
        [(rank.host, rank.details.get("affinity")) in cores for rank in evidence.job.ranks]
    )


def _own_threads_s(evidence: Evidence) -> float:
    """The CPU time of the job's other threads and workers, on the same cores at the time."""
    if not evidence.has("host.process_cpu_s"):
        return 0.0
    first, stop = evidence.fault.window
    where = np.zeros_like(evidence.inside)
    where[_neighbours(evidence), first:stop] = True
    ledger = evidence.ledger
    # Time without samples is taken to be spent like the time with them.
    main = evidence.mean("cpu_s", "elapsed_s", where) * (ledger.end - ledger.start)[where].sum()
    process = evidence.total("host.process_cpu_s", where)
    return float(np.fmax(process - main, 0) + evidence.total("workers.cpu_s", where))


def _for_a_stranger(takers: list[Taker], is_bound: bool) -> str:
    if not takers:
        advice = COMPETITOR
    elif takers[0].task.is_kernel:
        advice = KERNEL
    else:
        strangers = [each for each in takers if not (each.is_own or each.task.is_kernel)]
        advice = SEVERAL if len(strangers) > 1 else NAMED
    return advice + BIND_TOO * (not is_bound) + "."


def _who_took_it(takers: list[Taker], was_searched: bool) -> list[str]:
    if not takers:
        return ["no process that this user can see took the core"] if was_searched else []
    lines = [f"{each} took {duration(each.cpu_s)} of CPU time" for each in takers[:MAX_NAMED]]
    if unnamed := takers[MAX_NAMED:]:
        lines.append(f"the full report lists {counted(len(unnamed), 'smaller competitor')}")
    return lines


def diagnose(evidence: Evidence) -> Diagnosis | None:
    worker = held_worker(evidence)
    if evidence.channel is not Channel.QUEUED and not worker:
        return None
    takers, was_searched = find_takers(evidence)
    switches = int(evidence.total("involuntary_switches"))
    lines = [f"the kernel preempted {evidence.who} {counted(switches, 'time')}"] if switches else []
    if worker:
        lines = [
            f"the rank waited for its thread {worker.thread}, which waited for core {worker.core}"
        ]
    lines += _who_took_it(takers, was_searched)
    found = Diagnosis("cpu_contention", "high", lines, "")
    found.competitors = [each.as_field() for each in takers]
    ranks = int(_neighbours(evidence, 1).sum())
    cores = _cores_in(evidence.culprits[0].details.get("affinity"))
    # The writer's time is the cost of recording. It is listed, but no reason to change the job.
    others = [each for each in takers if not (each.task.is_thread and each.task.name == WRITER)]
    first, own_s = next(iter(others), None), _own_threads_s(evidence)
    # Binding helps only ranks that share a set of cores with each other.
    is_bound = cores == 1 or ranks == 1
    # What a search saw outweighs what the counts suggest.
    is_stranger = first is not None and not first.is_own and first.cpu_s > evidence.excess / 2
    if worker and not (first and first.is_own):
        found.advice, found.core = _for_a_stranger(others, is_bound=True), worker.core
        found.blames_host = True
    elif not is_stranger and (0 < cores < ranks or (first and first.rank is not None)):
        if 0 < cores < ranks:
            lines.append(f"{ranks} ranks may run on only {counted(cores, 'core')}")
        found.advice = BINDING
    elif not is_stranger and (own_s >= evidence.excess or (first and first.task.is_thread)):
        if not first:
            used = f"{duration(own_s)} of CPU time"
            lines.append(f"the job's other threads used {used} on the same cores")
        # A rank makes way for the threads that move its data, a little at every step.
        found.is_program = evidence.fault.is_background and evidence.size < HELPER_LOAD
        found.advice = ONE_CORE if cores == 1 else THREADS
    elif first and first.is_own:
        found.advice = OWN_PROCESS
    else:
        found.advice, found.blames_host = _for_a_stranger(others, is_bound), True
    found.own_contention = not found.blames_host
    return found
