"""What real jobs say about themselves, and a real competitor on one of several hosts."""

import contextlib
import os
import pwd
import shutil
import sys
from pathlib import Path

import pytest

import vapro
from harness import PROGRAMS, need, need_module, need_namespaces, run, started, two_cores
from vapro.readers.recording.chunks import read_rank_file
from vapro.reports.environment import environment

MARKS = """
import ctypes, multiprocessing, sys, vapro
def work():
    with vapro.section("work"):
        pass
    ctypes.CDLL(None).exit(0)  # a fork server's child would end before its first write
if __name__ == "__main__":
    if sys.argv[-1] in ("spawn", "forkserver"):
        worker = multiprocessing.get_context(sys.argv[-1]).Process(target=work)
        worker.start()
        worker.join()
    else:
        work()
"""


@pytest.mark.parametrize(
    "arguments, program",
    [
        (["./train.py"], "train.py"),
        (["-uW", "ignore", "-X", "utf8", "-Wignore", "--", "train.py"], "train.py"),
        (["--check-hash-based-pycs", "never", "train.py"], "train.py"),
        (["-m", "train"], "train"),
        (["-Bmtrain"], "train"),
        (["-m", "mpi4py", "train.py"], "train.py"),
        (["train.py", "SECRET", "spawn"], "train.py"),
        (["train.py", "SECRET", "forkserver"], "train.py"),
        (["-c", f"'SECRET'{MARKS}"], Path(sys.executable).name),
        (["-"], Path(sys.executable).name),
    ],
)
def test_a_python_job_is_named_by_its_script_alone(recorder, arguments, program):
    if "mpi4py" in arguments:
        need_module("mpi4py")
    Path("train.py").write_text(MARKS)
    secret = [] if "SECRET" in arguments else ["SECRET"]
    run([*recorder.prefix(), sys.executable, *arguments, *secret], input=MARKS)
    (file,) = recorder.folder.glob("*.vapro")
    assert read_rank_file(file).facts["program"] == program and b"SECRET" not in file.read_bytes()


@pytest.mark.parametrize("variable", ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"])
def test_the_report_names_the_job(recorder, variable):
    Path("train.py").write_text(MARKS)
    user = {"USER": "ann" if variable == "SLURM_JOB_ID" else ""}
    settings = {variable: "41", "SLURM_JOB_NAME": "try 2"} | user
    run([*recorder.prefix(**settings), sys.executable, "train.py"])
    assert vapro.analyze(recorder.folder).to_dict()["job"] == {
        "id": "41",
        "user": user["USER"] or pwd.getpwuid(os.getuid()).pw_name,
        "program": "train.py",
        "hosts": {os.uname().nodename: [0]},
    }
    compared = environment(recorder.load()._job)
    assert not {"user", "uid", "SLURM_JOB_NAME", variable} & compared.keys()


STEPS = """
import time
from mpi4py import MPI
for _ in range(100):
    end = time.thread_time() + 0.008
    while time.thread_time() < end:
        pass
    MPI.COMM_WORLD.Barrier()
"""


def on_host(name, core):
    return ["unshare", "--uts", "sh", "-c", f'hostname {name}; exec taskset -c {core} "$@"', "sh"]


@pytest.mark.alone
def test_the_host_with_a_competitor_is_the_only_suspect(mpi, recorder):
    """Each rank has a host name of its own. The competitor runs where and while node2 does."""
    need_namespaces()
    need_module("mpi4py")
    Path("steps.py").write_text(STEPS)
    paced = [mpi.build("paced.c"), "80", "none"]
    lammps = [need("lmp", "lammps"), "-in", PROGRAMS / "in.lj", "-var", "steps", "300"]
    script = [sys.executable, "steps.py"]
    jobs = [
        (paced, ["node1", "node2"]),
        (paced, ["node3", "node4"]),
        (lammps, ["node2", "node4"]),
        (lammps, ["node1", "node3"]),
        (script, ["node2", "node3"]),
        (script, ["node4"]),
        (script, ["node2"]),
    ]
    shutil.copy(need("sha256sum", "coreutils"), "miner")
    for number, (program, hosts) in enumerate(jobs):
        cores, command = dict(zip(hosts, two_cores(), strict=False)), mpi.launcher(1)
        recorded = [*recorder.prefix(VAPRO_DIR=Path(f"jobs/{number}").absolute()), *program]
        for rank, host in enumerate(hosts):
            command += [":", "-n", "1"] * rank + on_host(host, cores[host]) + recorded
        with contextlib.ExitStack() as stack:
            if "node2" in hosts:
                miner = ["taskset", "-c", cores["node2"], "./miner", "/dev/zero"]
                stack.enter_context(started(miner))
            run(command, mpi.mpi4py_environment)
    fleet = vapro.fleet("jobs")
    (suspect,) = (host for host in fleet.to_dict()["hosts"] if host["suspect"])
    assert (suspect["host"], suspect["used"]) == ("node2", 4) and "miner" in suspect["processes"]
    assert "miner" in repr(fleet) and "--exclude=node2" in repr(fleet)
