"""What recording a torch job costs, beside torch.profiler and TraceML, and what each one names.

The tools' jobs are alive together and take turns of a few milliseconds, so that the machine's
changing speed falls on all of them alike. TraceML is used if `traceml-ai` is installed.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from pathlib import Path
from statistics import median

BIN = Path(sys.executable).parent
JOB = Path(__file__).with_name("pytorch_job.py")
TRAIN = Path(__file__).parent.parent / "tests/programs/pytorch/train.py"
HABITS = TRAIN.with_name("habits.py")
FAULTS = {
    "backward, DDP": "--fault backward",
    "backward, FSDP": "--fault backward --parallel fsdp",
    "dataset": "--fault dataset",
    "dataset with workers": "--fault dataset --workers 2",
    "full collections": "--fault gc",
    "checkpoint": "--fault checkpoint --save-every 6",
    "pipeline stage": "--fault forward --parallel pipeline",
    "longer sequences": "--fault long",
}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def free_port():
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        return str(trial.getsockname()[1])


def command(tool, ranks, script, *args):
    shutil.rmtree(tool, ignore_errors=True)
    if tool == "TraceML":
        ports = ["--master-port", free_port(), "--aggregator-port", free_port()]
        ports += ["--master-addr", "127.0.0.1", "--aggregator-bind-host", "127.0.0.1"]
        options = ["--logs-dir", tool, "--nproc-per-node", str(ranks), *ports]
        return [BIN / "traceml", "run", script, *options, "--args", *args]
    wrapper = [BIN / "vapro", "run", "-o", tool, "--"] * (tool == "vapro")
    return [*wrapper, BIN / "torchrun", "--standalone", f"--nproc-per-node={ranks}", script, *args]


def one_round(work, ranks, tools, turns, orders=None):
    """Each tool's time at each turn. `orders` name other turns: a tool, and what it is told."""
    orders = orders or {tool: (tool, b"!") for tool in tools}
    with contextlib.ExitStack() as stack:
        connections = {}
        for tool in tools:
            address = Path(f"{tool}.socket").absolute()
            address.unlink(missing_ok=True)
            server = socket.socket(socket.AF_UNIX)
            server.bind(str(address))
            server.listen()
            server.settimeout(120)
            job = command(tool, ranks, JOB, address, work, tool)
            stack.enter_context(subprocess.Popen(job, **QUIET))
            with server:
                connections[tool] = [stack.enter_context(server.accept()[0]) for _ in range(ranks)]
        times = defaultdict(list)
        for _ in range(turns + 5):
            for name, (tool, order) in random.sample(list(orders.items()), len(orders)):
                for each in connections[tool]:
                    each.sendall(order)
                times[name].append(max(float(each.recv(64)) for each in connections[tool]))
    return {tool: each[5:] for tool, each in times.items()}


def cost(title, work, ranks, tools, rounds, turns):
    added, bare = defaultdict(list), []
    for _ in range(rounds):
        times = one_round(work, ranks, ["bare", *tools], turns)
        bare.append(median(times["bare"]))
        for tool in tools:
            added[tool].append(
                median(t - b for t, b in zip(times[tool], times["bare"], strict=True))
            )
    print(f"{title}: bare {median(bare) * 1e6:,.0f} us")
    for tool, each in added.items():
        print(
            f"  {tool}: {median(each) * 1e6:+,.1f} us, {median(each) / median(bare):+.2%} "
            f"(rounds {min(each) * 1e6:+,.1f} to {max(each) * 1e6:+,.1f} us)",
            flush=True,
        )


def switched(work, turns):
    """Two processes differ by more than vapro costs, so this compares one with itself."""
    orders = {"on": ("vapro", b"+"), "off": ("vapro", b"-")}
    times = one_round(work, 2, ["vapro"], turns, orders)
    ratios = [on / off - 1 for on, off in zip(times["on"], times["off"], strict=True)]
    resampled = sorted(median(random.choices(ratios, k=turns)) for _ in range(1000))
    print(
        f"{work}, {median(times['off']) * 1e3:.0f} ms, with vapro's hooks switched on: "
        f"{median(ratios):+.2%} (95% interval {resampled[25]:+.2%} to {resampled[974]:+.2%})",
        flush=True,
    )


def for_traceml():
    """The test job, with the lines that TraceML asks its users to add."""
    before, loop = TRAIN.read_text().split("for step, batch in enumerate(loader):\n")
    step, after = loop.split("    optimizer.zero_grad()\n")
    Path("traced.py").write_text(
        f"{before}import traceml_ai\ntraceml_ai.init(mode='auto')\n"
        "for step, batch in enumerate(loader):\n    with traceml_ai.trace_step(model):\n"
        f"{textwrap.indent(step, '    ')}    optimizer.zero_grad()\n{after}"
    )
    return "traced.py"


def diagnoses(tools):
    for name, arguments in FAULTS.items():
        subprocess.run(command("vapro", 2, TRAIN, *arguments.split()), check=True, **QUIET)
        top = json.loads(Path("vapro/report.json").read_text())["findings"][0]
        print(f"{name}\n  vapro: {top['kind']}, {top['category']}, {top['cause']}, {top['ranks']}")
        if "TraceML" in tools:
            subprocess.run(command("TraceML", 2, for_traceml(), *arguments.split()), **QUIET)
            summary = json.loads(next(Path("TraceML").rglob("final_summary.json")).read_text())
            verdict = summary["primary_diagnosis"]
            print(f"  TraceML: {verdict['status']}. {verdict['summary']}", flush=True)


def clean_runs(count):
    """A paced, healthy job with accumulation, evaluation, checkpoints and varying lengths."""
    for _ in range(count):
        subprocess.run(command("vapro", 2, HABITS, "everything"), check=True, **QUIET)
        report = json.loads(Path("vapro/report.json").read_text())
        found = [f"{each['severity']} {each['cause']}" for each in report["findings"]]
        print(f"{report['verdict']}: {', '.join(found)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "only", nargs="*", help="collective, transformer, switched, buckets, faults or clean"
    )
    options = parser.parse_args()
    wanted = options.only or ["collective", "transformer", "switched", "buckets", "faults"]
    tools = ["vapro", "torch.profiler"] + ["TraceML"] * (BIN / "traceml").exists()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if "collective" in wanted:  # TraceML does not record collectives
            cost("all_reduce that moves nothing", "fake", 1, tools[:2], options.rounds, 40)
            cost("all_reduce on Gloo, one rank", "gloo", 1, tools[:2], options.rounds, 40)
        if "transformer" in wanted:
            cost("transformer step, DDP on two ranks", "transformer", 2, tools, options.rounds, 30)
        if "switched" in wanted:
            switched("transformer", 500)
        if "buckets" in wanted:
            switched("transformer with small buckets", 500)
        if "faults" in wanted:
            diagnoses(tools)
        if "clean" in wanted:
            clean_runs(20)


if __name__ == "__main__":
    main()
