"""The next step for each cause."""

from __future__ import annotations

import shlex

from .diagnosis import Diagnosis
from .model.job import Job, Rank

ADVICE = {
    "cpu_contention": (
        "Another process or thread shared {cores}. Look there for other jobs, daemons or surplus "
        "threads, and give each rank its own core (mpirun --bind-to core, srun --exclusive)."
    ),
    "binding": (
        "Give each rank of {hosts} a core of its own: start fewer ranks there, or bind them with "
        "mpirun --map-by core --bind-to core, or srun --cpu-bind=cores."
    ),
    "threads": (
        "The job has more threads than {hosts} has cores for. Set OMP_NUM_THREADS to a rank's "
        "share of the cores, less one for each loader worker."
    ),
    "record": "Record the job with `vapro run`, to see which rank was slow and why.",
    "memory": (
        "Look on {hosts} for a neighbour that uses the cache or memory bandwidth, and keep each "
        "rank's memory near its core (numactl --localalloc, srun --mem-bind=local)."
    ),
    "cpu_throttling": (
        "A CPU quota held the job back on {hosts}. Raise the limit of its cgroup or container, or "
        "run fewer threads."
    ),
    "hypervisor_steal": (
        "The hypervisor gave {cores} to another guest. Use dedicated instances, or move to another "
        "host."
    ),
    "slow_core": (
        "Check {cores} for a busy sibling hyperthread and for thermal or power throttling."
    ),
    "page_faults": (
        "Check {hosts} for memory pressure and swapping, and the program for large buffers that it "
        "frees and allocates again."
    ),
    "buffers": (
        "Messages arrive in memory that was not touched before. Keep the receive buffers from one "
        "step to the next, and check {hosts} for memory pressure."
    ),
    "blocked": (
        "Look at what this code waits for: a lock, another thread, a sleep, a stop signal or a "
        "mapped file."
    ),
    "network": (
        "Check the links of {hosts} for errors and for other jobs' traffic. Within one host, check "
        "memory bandwidth."
    ),
    "storage": (
        "Check the file system for other users' load, or move these files to faster or local "
        "storage."
    ),
    "data_loading": (
        "Give the DataLoader more workers (num_workers, persistent_workers), and check the storage "
        "and the free cores of {hosts}."
    ),
    "gc": (
        "Call gc.freeze() once the program has started, or gc.disable() and then gc.collect() on "
        "all ranks at the same step."
    ),
    "gpu": (
        "Check {devices} with `nvidia-smi -q -d PERFORMANCE,TEMPERATURE` for throttling, and for "
        "other processes. If it recurs, keep jobs off that device."
    ),
    "more_work": "Spread this code's work more evenly over the ranks.",
    "work_or_memory": (
        "Run the job again. If the same ranks are slower, spread this code's work more evenly. If "
        "others are, check their memory's placement (numactl --localalloc) and alignment."
    ),
    "unknown": (
        "Check whether the program has more to do here. If not, look for a neighbour that uses the "
        "cache or memory bandwidth of {hosts}."
    ),
}


# A host that causes these once is likely to again.
OF_THE_HOST = {
    "cpu_contention",
    "hypervisor_steal",
    "slow_core",
    "memory",
    "gpu",
    "network",
    "unknown",
}


def advise(
    diagnosis: Diagnosis, job: Job, ranks: list[Rank], cores: list[int], devices: list[str]
) -> str:
    hosts = sorted({rank.host for rank in ranks if rank.host})
    named = ", ".join(hosts[:4]) + (f" and {len(hosts) - 4} more" if hosts[4:] else "")
    named = named or "the hosts involved"
    one_core = len(cores) == 1 and len(hosts) <= 1
    where = f"core {cores[0]} of {named}" if one_core else f"the cores of {named}"
    key = diagnosis.remedy or diagnosis.cause
    advice = ADVICE[key].format(hosts=named, cores=where, devices=", ".join(devices[:4]))
    if key in OF_THE_HOST and 0 < len(hosts) <= len({rank.host for rank in job.ranks}) / 2:
        advice += f" To run elsewhere: sbatch {shlex.quote('--exclude=' + ','.join(hosts))}"
    return advice
