"""Reports that between them fill every part of the page. Each is made once."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import vapro
from forger import ALLREDUCE, WORLD, LongJob
from simulator import Fault, Simulation
from vapro_analysis.model.finding import CodeLine, CodeShare, Competitor, StackGroup

RECORDINGS = Path(__file__).parent / "recordings"
LONG_NAME = "LAMMPS_NS::PairLJCutCoulLongOpt::compute_short_range_forces_with_tables"
LONG_HOST = "-rack12.hpc.example-university.org"

SPIKES = Fault("compute", (29,), (0.5, 1), 8, every=7)
EIGHT_RANKS = Fault("compute", tuple(range(8, 16)), (0.2, 0.45), 2)
SLOW_DISK = Fault("io", (22,), (0.6, 0.85), 6)


@cache
def three_faults():
    """Spikes on rank 29, eight slow ranks, and a slow disk on rank 22, in that order.

    No table can name a competitor or a function, so those are put into the second finding.
    """
    table = Simulation(ranks=32, faults=(SPIKES, EIGHT_RANKS, SLOW_DISK)).table()
    report = vapro.analyze(table.assign(name=table.name.replace("solve", LONG_NAME)))
    finding = report._result.findings[1]
    finding.competitors = [Competitor("backup-daemon", 4711, "alice", False, 6.0)]
    finding.code = [
        CodeShare(LONG_NAME, "/src/pair.cpp", 120, 0.7),
        CodeShare("memcpy", "libc.so.6", None, 0.2),
    ]
    return report


@cache
def overlapping_faults():
    """Rank 1 is slow for half of the run, and also waits for its core in a part of that."""
    slow, queued = Fault(window=(0.3, 0.8), factor=1.5), Fault(window=(0.5, 0.6), factor=4)
    table, calm = (Simulation(faults=each).table() for each in ((slow, queued), (slow,)))
    lost = (table.end - table.start) - (calm.end - calm.start)
    return vapro.analyze(table.assign(runqueue_s=lost.clip(lower=0) * (table.name == "solve")))


@cache
def clean():
    """A slow start on all ranks. Rank 2 is slow for a while, but rank 3 has more to do anyway."""
    costless = Fault(ranks=(2,), window=(0.5, 0.7), factor=1.4)
    job = Simulation(
        "pipeline",
        faults=(costless,),
        stage_costs=(1, 1, 0.3, 1),
        roles=True,
        shape=lambda step: 1 + 2 * np.exp(-step / 4),
    )
    return vapro.analyze(job.table())


@cache
def huge_factor():
    """A read that normally takes a nanosecond takes 60 ms for a while."""
    job = Simulation(faults=(Fault("io", (1,), (0.3, 0.6), 2e7 * 3),))
    durations = job._durations()
    durations["io"] *= 1e-9 / 3e-3
    job._durations = lambda: durations
    return vapro.analyze(job.table())


@cache
def hang():
    """Rank 5 stays away from a collective. A forged recording has no stacks, so they are added."""
    job = LongJob(Simulation("bsp", 8, 300))
    with tempfile.TemporaryDirectory() as folder:
        for rank, writer in enumerate(job.writers(folder)):
            site, start, end, tag = (column[:-2] for column in job.calls(rank))
            waits = [[0, ALLREDUCE, int(end[-1]) + 10**6, WORLD, 0, 300]] * (rank != 5)
            writer.add(site, start, end, tag, int(end[-1]))
            for second in range(2, 30, 2):
                writer.append(b"", int(end[-1]) + second * 10**9, open_calls=waits)
        report = vapro.analyze(folder)
    shared = [CodeLine("advance", "solver.c", 40), CodeLine("main", "solver.c", 90)]
    report._result.findings[0].stacks = [
        StackGroup([5], [CodeLine(LONG_NAME, "newton.c", 12), *shared]),
        StackGroup([0, 1, 2, 3, 4, 6, 7], [CodeLine("global_sum", "sum.c", 7), *shared]),
    ]
    return report


@cache
def comparison():
    faults = Fault(ranks=(5,), window=(0, 1), factor=1.4), Fault("io", None, (0, 1), 2)
    before, after = Simulation().table(), Simulation(seed=1, faults=faults).table()
    after["host"] = after.host.astype(str) + LONG_HOST
    for table in (before, after):
        table["name"] = table.name.replace("solve", LONG_NAME)
    return vapro.compare(before, after)


@cache
def training():
    """A real job, in which rank 1 collected garbage at steps 17, 21, 24 and 29."""
    return vapro.analyze(RECORDINGS / "format-1-torch")


@cache
def from_summaries():
    return vapro.analyze(RECORDINGS / "format-2")
