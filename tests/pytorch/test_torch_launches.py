"""A torch job is one launch, with all of its ranks, however it was started."""

import sys

import pytest

import vapro
from harness import PROGRAMS, VAPRO, need_module, run, torchrun

RECORD = [*VAPRO, "run", "--no-report", "-o", "run", "--"]


@pytest.mark.parametrize("how", ["before", "after", "ungrouped", "spawned", "mpirun"])
def test_a_job_that_imports_mpi4py(mpis, how):
    need_module("torch")
    # Open MPI names each process that starts alone, but only MPICH's can have such children.
    mpi = mpis["mpich4" if how == "spawned" else "openmpi4"].required()
    script = [sys.executable, PROGRAMS / "pytorch/with_mpi4py.py", how]
    commands = {"spawned": script, "mpirun": [*mpi.launcher(2), *script]}
    run([*RECORD, *commands.get(how, torchrun("with_mpi4py.py", how))], mpi.mpi4py_environment)
    report = vapro.analyze("run").to_dict()
    assert (len(report["launches"]), report["ranks"], report["warnings"]) == (1, 2, [])
    assert report["calls"]["MPI_Barrier"] == 2
    assert report["calls"].get("all_reduce") == (None if how == "ungrouped" else 20)
