"""A torch job is one launch, with all of its ranks, however it was started."""

import json
import sys
from pathlib import Path

import pytest

import vapro
from harness import PROGRAMS, RECORD, need_module, recorded, run, torch_ranks, torchrun


@pytest.mark.parametrize("how", ["before", "after", "ungrouped", "spawned", "mpirun"])
def test_a_job_that_imports_mpi4py(mpis, how):
    need_module("torch")
    # Open MPI names each process that starts alone, but only MPICH's can have such children.
    mpi = mpis["mpich4" if how == "spawned" else "openmpi4"].required()
    script = [sys.executable, PROGRAMS / "pytorch/with_mpi4py.py", how]
    commands = {
        "before": torchrun("with_mpi4py.py", how),
        "spawned": script,
        "mpirun": [*mpi.launcher(2), *script],
    }
    command = commands.get(how, torch_ranks("with_mpi4py.py", how))
    _, report = recorded(command, mpi.mpi4py_environment)
    assert (len(report["launches"]), report["ranks"], report["missing_ranks"]) == (1, 2, [])
    assert report["calls"]["MPI_Barrier"] == 2
    assert report["calls"].get("all_reduce") == (None if how == "ungrouped" else 20)
    names = set(vapro.load("run").events.name)
    assert ("MPI_Init_thread" in names) == (how == "mpirun"), "the imports are judged"


# The part of DeepSpeed's launcher that gathers variables, and a remote rank that gets only those.
RUNNER = """
class MultiNodeRunner:
    def __init__(self, args, world):
        self.exports = {}

    def add_export(self, key, var):
        self.exports[key.strip()] = var.strip()
"""
LAUNCHER = """
import json, subprocess, sys, torch
from deepspeed.launcher.multinode_runner import MultiNodeRunner
rank = "import vapro\\nwith vapro.section('remote'): pass"
for listed in ([], ["LD_PRELOAD=libm.so.6\\n", "VAPRO_DIR=earlier\\n"]):
    runner = MultiNodeRunner(None, None)
    for line in listed:
        runner.add_export(*line.split("=", 1))
    print(json.dumps(runner.exports))
    subprocess.run([sys.executable, "-c", rank], env=runner.exports, check=True)
"""


def test_deepspeed_forwards_the_collector():
    need_module("torch")
    Path("deepspeed/launcher").mkdir(parents=True)
    Path("deepspeed/__init__.py").touch()
    Path("deepspeed/launcher/multinode_runner.py").write_text(RUNNER)
    settings = {"VAPRO_BUDGET_MB": "9", "TOKEN": "private"}
    done = run([*RECORD, sys.executable, "-c", LAUNCHER], settings)
    plain, with_file = map(json.loads, done.stdout.splitlines())
    assert plain["VAPRO_BUDGET_MB"] == "9" and "TOKEN" not in plain
    assert with_file["LD_PRELOAD"].startswith("libm.so.6:")
    assert len(list(Path("run").glob("*.vapro"))) == 2
