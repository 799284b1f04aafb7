"""Accuracy on real jobs with real faults, and whether identical runs agree on `undisturbed_s`.

Needs root, two free cores, Open MPI, and whichever of lammps, quantum-espresso (with its data) and
torch are installed. It runs in network and mount namespaces of its own.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import applications
import injections
import rules
import vapro

HERE, BIN = Path(__file__).absolute().parent, Path(sys.executable).parent
PROGRAMS = HERE.parent / "tests/programs"
CORES = sorted(os.sched_getaffinity(0))[:2]
MPIRUN = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", "2"]
TCP = ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
PIN = (
    "rank=${OMPI_COMM_WORLD_RANK:-$RANK}; echo $$ > pid.$rank; "
    '[ -z "$SAVE_OUTPUT" ] || exec > output.$rank.bin; '
    f'exec taskset -c $((rank ? {CORES[-1]} : {CORES[0]})) "$@"'
)
PINNED = ["sh", "pin.sh"]


def mpirun(fault):
    return [*MPIRUN, *TCP * (fault == "network"), *PINNED]


def lammps(fault, steps=None):
    script = (PROGRAMS / "in.lj").read_text().rpartition("run ")[0]
    script += "dump all all atom 20 output.%.bin\n" * (fault == "storage")
    script += "timer timeout 0:00:10 every 100\n" * (not steps)
    Path("in.lj").write_text(f"{script}shell touch running\nrun {steps or 10**6}\n")
    return [*mpirun(fault), "lmp", "-in", "in.lj", "-log", "none", "-screen", "none"]


def quantum_espresso(fault):
    Path("in.si").write_text(
        applications.SILICON.replace("nstep = 12", "nstep = 999, max_seconds = 10")
    )
    Path("running").touch()
    return [
        "env",
        *["SAVE_OUTPUT=1"] * (fault == "storage"),
        *mpirun(fault),
        "pw.x",
        "-nk",
        "1",
        "-in",
        "in.si",
    ]


def ddp(fault):
    launcher = [BIN / "torchrun", "--master-addr=127.0.0.1", "--nproc-per-node=2", "--no-python"]
    return [
        *launcher,
        *PINNED,
        sys.executable,
        HERE / "ddp_job.py",
        *["save"] * (fault == "storage"),
    ]


def paced(fault):
    subprocess.run(["mpicc", PROGRAMS / "paced.c", "-o", "paced"], check=True)
    Path("running").touch()
    return [*mpirun(fault), "./paced", "600", "none", "20"]


def record(folder, prepare, fault, culprit, seconds=5):
    """Run a job, with the fault for some seconds from two and a half after its start."""
    if folder.exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("pin.sh").write_text(PIN)
        command, environment = (
            [BIN / "vapro", "run", "-o", folder, "--no-report", "--"],
            dict(os.environ),
        )
        command += prepare(fault)
        if fault == "page faults":
            subprocess.run(
                ["cc", "-shared", "-fPIC", HERE / "faulting.c", "-o", "f.so"], check=True
            )
            environment["LD_PRELOAD"] = f"{scratch}/f.so"
        if fault == "storage":
            Path("disk").mkdir()
            for rank in (0, 1):
                Path(f"output.{rank}.bin").symlink_to("disk/b" if rank == culprit else "disk/a")
            command = [
                "unshare",
                "-m",
                sys.executable,
                PROGRAMS / "slow_disk.py",
                "disk",
                "switch",
                *command,
            ]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=environment, **quiet) as job:
            while job.poll() is None and not (
                Path("running").exists() and any(folder.glob("*.vapro"))
            ):
                time.sleep(0.05)
            time.sleep(2.5)
            pid = int(Path(f"pid.{culprit}").read_text())
            inject = injections.ALL[fault][0] if fault else lambda *_: contextlib.nullcontext()
            with inject(pid, CORES[culprit]), contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(seconds)
        os.chdir(folder)


def score(folder, rounds):
    programs = {"LAMMPS": lammps} if shutil.which("lmp") else {}
    programs |= {"Quantum ESPRESSO": quantum_espresso} if shutil.which("pw.x") else {}
    programs |= {"DDP": ddp} if importlib.util.find_spec("torch") else {}
    outcomes = defaultdict(list)
    for turn in range(rounds):
        for name, prepare in programs.items():
            for fault, (_, category, cause) in injections.ALL.items():
                # Only Quantum ESPRESSO's first rank writes as it goes.
                culprit = 0 if (prepare, fault) == (quantum_espresso, "storage") else 1 - turn % 2
                run = folder / f"{prepare.__name__}-{fault.replace(' ', '-')}-{turn}"
                record(run, prepare, fault, culprit)
                trace, true = vapro.load(run), [0, 1] if fault == "network" else [culprit]
                findings = vapro.analyze(trace).to_dict()["findings"]
                top = next(iter(findings), {})
                right = (top.get("ranks"), top.get("category")) == (true, category)
                outcome = {"vapro": right, "with the cause": right and top["cause"] == cause}
                outcome["at any place"] = any(
                    (each["ranks"], each["cause"]) == (true, cause) for each in findings
                )
                if not outcome["with the cause"]:
                    print(f"  wrong: {run.name}: {json.dumps(top)[:200]}", flush=True)
                blamed = rules.apply(*rules.of_recording(trace.events))
                outcome |= {rule: each == true for rule, each in blamed.items()}
                for key in enumerate(("All", name, fault)):
                    outcomes[key].append(outcome)
    print(f"| Injections | Runs | {' | '.join(outcome)} |")
    for (_, title), each in sorted(outcomes.items(), key=lambda item: item[0][0]):
        counts = (str(sum(one[tool] for one in each)) for tool in outcome)
        print(f"| {title} | {len(each)} | {' | '.join(counts)} |")


def agreement(folder):
    for name, prepare in {"paced": paced, "LAMMPS": lambda f: lammps(f, 3000)}.items():
        reports = []
        for turn, fault in enumerate([None, "contention", None, "quota", "bursts"] * 2):
            record(folder / f"identical-{name}-{turn}", prepare, fault, turn % 2, seconds=3)
            reports.append(vapro.analyze(folder / f"identical-{name}-{turn}").to_dict())
        for field in ("wall_s", "undisturbed_s"):
            times = np.array([report[field] for report in reports])
            near = np.sum(np.abs(times / np.median(times) - 1) <= 0.05)
            print(
                f"{name} {field}: {np.round(times, 2).tolist()}; highest over lowest "
                f"{times.max() / times.min():.3f}; {near} within 5% of the median",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--keep", type=os.path.abspath, help="keep recordings here, and reuse them")
    parser.add_argument("only", nargs="*", default=["faults", "agreement"])
    options = parser.parse_args()
    if "OUTER_NETWORK" not in os.environ:
        os.environ["OUTER_NETWORK"] = os.readlink("/proc/self/ns/net")
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(options.keep or temporary)
        if "faults" in options.only:
            score(folder, options.rounds)
        if "agreement" in options.only:
            agreement(folder)


if __name__ == "__main__":
    main()
