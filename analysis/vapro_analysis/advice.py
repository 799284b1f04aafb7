"""The next step for each cause."""

from __future__ import annotations

ADVICE = {
    "cpu_contention": (
        "Another process or thread shared {cores}. Look there for other jobs, daemons or surplus "
        "threads, and give each rank its own core (mpirun --bind-to core, srun --exclusive)."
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
        "Check {cores} for a busy sibling hyperthread and for thermal or power throttling. If it "
        "recurs, keep jobs off that host."
    ),
    "page_faults": (
        "Check {hosts} for memory pressure and swapping, and the program for large buffers that it "
        "frees and allocates again."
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
    "unknown": (
        "Check whether the program has more to do here. If not, look for a neighbour that uses the "
        "cache or memory bandwidth of {hosts}."
    ),
}


def advise(cause: str, hosts: list[str], cores: list[int], devices: list[str]) -> str:
    named = ", ".join(hosts[:4]) + (f" and {len(hosts) - 4} more" if hosts[4:] else "")
    named = named or "the hosts involved"
    one_core = len(cores) == 1 and len(hosts) <= 1
    where = f"core {cores[0]} of {named}" if one_core else f"the cores of {named}"
    return ADVICE[cause].format(hosts=named, cores=where, devices=", ".join(devices[:4]))
