"""How soon `vapro watch` names a busy process on a rank's core, and what watching costs.

Each job runs for 30 s on two cores. The competitor comes at a random moment in the second half.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import injections

PROGRAMS = Path(__file__).parent.parent / "tests" / "programs"
VAPRO = [sys.executable, "-m", "vapro"]
CORES = sorted(os.sched_getaffinity(0))[:2]
RUN_S, START_UP_S = 30, 5


def programs(folder):
    subprocess.run(["mpicc", "-O1", PROGRAMS / "paced.c", "-o", folder / "paced"], check=True)
    script = (PROGRAMS / "in.lj").read_text()
    (folder / "in.lj").write_text(
        script.replace("run   ", f"timer timeout {RUN_S} every 100\nrun   ")
    )
    lammps = ["lmp", "-in", folder / "in.lj", "-var", "steps", "10000000"]
    return {
        "10 ms steps": [folder / "paced", str(RUN_S * 100 - 200), "none"],
        "LAMMPS": [*lammps, "-log", "none", "-screen", "none"],
    }


def cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def trial(program, folder):
    pin = f'exec taskset -c $((OMPI_COMM_WORLD_RANK ? {CORES[1]} : {CORES[0]})) "$@"'
    job = ["mpirun", "--bind-to", "none", "-n", "2", "sh", "-c", pin, "sh", *program]
    record = [*VAPRO, "run", "--no-report", "-o", folder, "--", *job]
    findings = []
    with (
        subprocess.Popen(record, stdout=subprocess.DEVNULL) as running,
        subprocess.Popen([*VAPRO, "watch", folder, "--json", "-"], stdout=subprocess.PIPE) as watch,
    ):
        lines = ((time.monotonic(), json.loads(line)) for line in watch.stdout)
        reader = threading.Thread(target=findings.extend, args=(lines,))
        reader.start()
        time.sleep(START_UP_S)
        begun, start_up = time.monotonic(), cpu_s(watch.pid)
        time.sleep(random.uniform(10, 15))
        with injections.contention(0, CORES[1]):
            came = time.monotonic()
            time.sleep(4)
        running.wait()
        share = (cpu_s(watch.pid) - start_up) / (time.monotonic() - begun)
        reader.join()
    wanted = ("cpu_contention", [1])
    delays = [at - came for at, f in findings if (f["cause"], f["ranks"]) == wanted and at > came]
    others = [f["cause"] for _, f in findings if (f["cause"], f["ranks"]) != wanted]
    return min(delays, default=float("inf")), share, start_up, others


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials = parser.parse_args().trials
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    print(
        "| Job | Named after | Share of a core | Start-up | Other findings |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, program in programs(Path(folder)).items():
            for number in range(trials):
                delay, share, start_up, others = trial(program, Path(folder, f"{name}-{number}"))
                cells = (
                    name,
                    f"{delay:.1f} s",
                    f"{share:.1%}",
                    f"{start_up:.1f} s",
                    " ".join(others),
                )
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
