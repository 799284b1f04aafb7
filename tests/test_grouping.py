"""Which processes make one launch, by what their launchers said and when they ran."""

from dataclasses import replace
from pathlib import Path

import pytest

from vapro.readers.recording.launches import Process, find_launches

NAMES = {
    "mpi": "PMIX_NAMESPACE",
    "step": "SLURM_STEP_ID",
    "job": "SLURM_JOB_ID",
    "run": "TORCHELASTIC_RUN_ID",
}


def rank(name, start_s=0, *, size=2, torch=False, **labels):
    """The name is the launch's letter and the rank's number. It runs for a minute."""
    return Process(
        path=Path(name),
        rank=int(name[1:]),
        size=size,
        identity=(name,),
        labels={NAMES[key]: str(value) for key, value in labels.items()},
        restart="0",
        program="app",
        clock=f"host {name[1:]}",
        unix_lead_ns=0,
        start_ns=int(start_s * 1e9),
        end_ns=int((start_s + 60) * 1e9),
        rows=100,
        uses_torch=torch,
        is_idle=False,
    )


def idle(name, start_s):
    return replace(rank(name, start_s, size=1), is_idle=True)


CASES = {
    "only remote ranks are in a step": [
        rank("a0", mpi=1, job=7),
        rank("a1", mpi=1, job=7, step=0),
    ],
    "remote ranks came by ssh": [rank("a0", job=7, step=0), rank("a1")],
    "a step for each host": [rank(f"a{n}", size=3, job=7, step=n) for n in range(3)],
    "a heterogeneous job": [rank("a0", mpi=1, job=7), rank("a1", mpi=1, job=8)],
    "a clock that is hours off": [rank("a0", mpi=1, step=0), rank("a1", 9000, mpi=1, step=1)],
    "an mpirun for each host's torch": [
        rank("a0", torch=True, mpi=1),
        rank("a1", torch=True, mpi=2),
    ],
    "launches at once, by name": [
        rank("a0", 0, mpi=1),
        rank("b1", 0.1, mpi=2, step=0),
        rank("b0", 0.2, mpi=2),
        rank("a1", 0.3, mpi=1, step=1),
    ],
    "launches at once, by step": [
        rank("a0", 0, step=0),
        rank("b1", 0.1, step=1),
        rank("b0", 0.2, step=1),
        rank("a1", 0.3, step=0),
    ],
    "launches in turn, of which the first lost a rank": [
        rank("a0", 0, job=7),
        rank("b1", 100, job=7, step=1),
        rank("b0", 101, job=7),
    ],
    "steps in turn that each lost a rank": [rank("a0", step=0), rank("b1", 100, step=1)],
    "jobs at once that each lost a rank": [rank("a0", job=7), rank("b1", job=8)],
    "torchruns at once that each lost a rank": [
        rank("a0", torch=True, job=7, run="x"),
        rank("b1", torch=True, job=7, run="y"),
    ],
    "launches of different sizes": [rank("a0", step=0), rank("b1", size=3)],
    "an idle MPI beside no torch": [rank("a0"), rank("a1"), idle("b0", 1)],
    "an idle MPI long before torch": [idle("a0", 0), rank("b0", 100, size=1, torch=True, run="x")],
}


def grouped(processes):
    launches = find_launches(processes)
    return sorted(sorted(p.path.name for p in each.processes.values()) for each in launches)


@pytest.mark.parametrize("case", CASES)
def test_processes_of_one_letter_are_one_launch(case):
    names = sorted(process.path.name for process in CASES[case])
    letters = sorted({name[0] for name in names})
    assert grouped(CASES[case]) == [[n for n in names if n[0] == letter] for letter in letters]


def test_an_idle_mpi_beside_torch_is_no_launch():
    ranks = [rank("a0", 2, torch=True), rank("a1", 2, torch=True)]
    assert grouped([idle("b0", 0), *ranks, idle("c0", 30)]) == [["a0", "a1"]]
