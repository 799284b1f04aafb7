"""The rank was ready to run, and waited for its core."""

from __future__ import annotations

import numpy as np

from ..detect.measured import HELPER_LOAD
from ..model.channels import Channel
from ..model.columns import Array
from .evidence import Diagnosis, Evidence

COMPETITOR = (
    "Another process or thread shared {cores}. Look there for other jobs, daemons or surplus "
    "threads, and give each rank its own core (mpirun --bind-to core, srun --exclusive)."
)
BINDING = (
    "Give each rank of {hosts} a core of its own: start fewer ranks there, or bind them with "
    "mpirun --map-by core --bind-to core, or srun --cpu-bind=cores."
)
THREADS = (
    "The job has more threads than {hosts} has cores for. Set OMP_NUM_THREADS to a rank's share of "
    "the cores, less one for each loader worker."
)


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


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.QUEUED:
        return None
    switches = int(evidence.total("involuntary_switches"))
    lines = [f"it was taken off its core {switches:,} times"] if switches else []
    ranks = int(_neighbours(evidence, 1).sum())
    cores = _cores_in(evidence.culprits[0].details.get("affinity"))
    if 0 < cores < ranks:
        lines.append(f"{ranks} ranks may run on only {cores} core{'s' * (cores > 1)}")
        return Diagnosis("cpu_contention", "high", lines, BINDING)
    if (own := _own_threads_s(evidence)) >= evidence.excess:
        lines.append(f"the job's other threads used {own:.1f} s of the same cores")
        # A rank makes way for the threads that move its data, a little at every step.
        is_helpers = evidence.fault.is_background and evidence.size < HELPER_LOAD
        return Diagnosis("cpu_contention", "high", lines, THREADS, is_program=is_helpers)
    return Diagnosis("cpu_contention", "high", lines, COMPETITOR, blames_host=True)
