"""Real jobs whose findings must name a process, a thread, a function or a call."""

import contextlib
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

import vapro
from harness import (
    PROGRAMS,
    RECORD,
    analysed,
    need,
    pinned,
    recorded,
    run,
    started,
    two_cores,
)
from test_hangs import kill_ranks
from vapro.cli import cli
from vapro.launch.environment import library_path

SECRET = "a-secret-argument"
PYTHONS = sorted(Path(__file__).parent.parent.glob("build/python/*/bin/python"))


def line_of(text, file="culprits.c"):
    lines = (PROGRAMS / file).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def finding_with(report, **fields):
    found = [f for f in report["findings"] if all(f[k] == v for k, v in fields.items())]
    assert found, report["findings"]
    return found[0]


def job(mpi, fault, steps=600, flags=("-O2",)):
    return pinned(mpi, mpi.build("culprits.c", *flags), steps, fault)


def disturbed(mpi, script):
    """The script runs on rank 1's core for a second and a half."""
    with started([*RECORD, *job(mpi, "none", 750)]) as process:
        process.stdout.readline()
        with started(["taskset", "-c", two_cores()[1], "sh", "-c", script]) as competitor:
            time.sleep(1.5)
        process.communicate()
    return competitor.pid, finding_with(analysed(), cause="cpu_contention")


@pytest.mark.alone
def test_a_competitor_is_named_without_its_arguments(mpi):
    shutil.copy(need("dash", "dash"), name := "odd) {name}")
    pid, finding = disturbed(mpi, f"exec './{name}' -c 'while :; do :; done' {SECRET}")
    first = finding["competitors"][0]
    user = run(["id", "-un"]).stdout.strip()
    assert (first["name"], first["pid"], first["user"], first["own"]) == (name, pid, user, False)
    assert 0.3 < first["cpu_s"] / finding["breakdown"]["queued"] <= 1.001
    assert any(f"{name} (pid {pid}" in line and user in line for line in finding["evidence"])
    assert "bind" not in finding["advice"]
    assert not any(SECRET.encode() in path.read_bytes() for path in Path("run").iterdir())


@pytest.mark.alone
def test_short_lived_competitors_are_named(mpi):
    shutil.copy(need("dash", "dash"), "brief")
    loop = "i=0; while [ $i -lt 4000 ]; do i=$((i + 1)); done"
    _, finding = disturbed(mpi, f"while :; do ./brief -c '{loop}'; done")
    assert finding["competitors"][0]["name"] == "brief"


@pytest.mark.alone
def test_new_code_is_more_work_and_keeps_its_name(mpi):
    program = shutil.copy(mpi.build("culprits.c", "-O2"), "program")
    run([*RECORD, *pinned(mpi, f"./{program}", 900, "function")])
    os.remove(program)
    finding = finding_with(analysed(), cause="more_work", ranks=[1])
    first = finding["code"][0]
    assert (first["function"], first["line"]) == ("rebuild_table", line_of("void rebuild_table"))
    assert first["file"].endswith("culprits.c") and first["share"] > 0.5
    cli.main(["export", "run", "--to", "csv", "-o", "out.csv"], standalone_mode=False)
    assert finding_with(analysed("out.csv"), cause="more_work")["code"] == finding["code"]


@pytest.mark.alone
def test_a_sleep_is_traced_through_libc(mpi):
    _, report = recorded(job(mpi, "sleep"))
    assert finding_with(report, cause="blocked")["code"][0]["function"] == "await_licence"


@pytest.mark.alone
@pytest.mark.parametrize(("fault", "steps"), [("churn", 100), ("leak", 900)])
def test_page_faults_are_placed_and_a_leak_has_a_rate(mpi, fault, steps):
    _, report = recorded(job(mpi, fault, steps))
    finding = finding_with(report, kind="waste", cause="page_faults")
    assert finding["code"][0]["function"] == "fill_pages"
    grows = any("MiB a second" in line for line in finding["evidence"])
    assert (grows, "leak" in finding["advice"]) == (fault == "leak",) * 2


@pytest.mark.alone
@pytest.mark.parametrize(
    ("fault", "call"),
    [("requests", "MPI_Irecv in post_and_forget"), ("messages", "MPI_Send in send_unasked")],
)
def test_a_backlog_names_the_call_that_leaks(mpi, fault, call):
    _, report = recorded(job(mpi, fault, 300))
    finding = finding_with(report, cause="mpi_backlog")
    assert finding["ranks"] == [1]
    assert any(line.startswith(f"18,000 {fault}") and call in line for line in finding["evidence"])


def test_nothing_is_sampled_when_it_is_switched_off(mpi):
    run([*RECORD, *job(mpi, "none", 150)], {"VAPRO_EVIDENCE": "off"})
    for source in vapro.load("run")._job.sightings.values():
        assert not source.read().profile and not source.read().takings


def test_no_binary_is_opened_until_a_stack_is_used(mpi, monkeypatch):
    run([*RECORD, *job(mpi, "none", 300)])
    source, learned = vapro.load("run")._job.sightings[0], []
    learn = source.namer.learn
    monkeypatch.setattr(source.namer, "learn", lambda places: learned.append(learn(places)))
    sightings = source.read()
    assert len(sightings.profile) and not learned
    assert any(frame.function == "main" for stack in sightings.stacks for frame in stack)
    assert len(learned) == 1


HANGS = [(how, level) for how in ("spin", "pause", "tag") for level in ("-O0", "-O2")]


@pytest.fixture(scope="module")
def hung(mpis, tmp_path_factory):
    mpi, folder = mpis["openmpi4"].required(), tmp_path_factory.mktemp("stacks")
    with contextlib.ExitStack() as stack:
        for how, level in HANGS:
            command = [*mpi.launcher(2), "--mca", "mpi_yield_when_idle", "1"]
            command += ["nice", mpi.build("culprits.c", level), 36, how]
            record = [*RECORD[:-2], folder / f"{how}{level}", "--", *command]
            process = stack.enter_context(started(record, cwd=folder))
            stack.callback(kill_ranks, folder / f"{how}{level}")
            assert [process.stdout.readline()[:5] for _ in range(2)] == ["begin", "stuck"]
        time.sleep(8)
    return folder


@pytest.mark.alone
@pytest.mark.parametrize(("how", "level"), HANGS)
def test_a_killed_hang_has_its_stacks(hung, how, level):
    hang = finding_with(analysed(hung / f"{how}{level}"), kind="hang")
    paths = {
        tuple(group["ranks"]): [f["function"] for f in group["frames"] if f["line"]]
        for group in hang["stacks"]
    }
    inner = {"spin": ["converge"], "pause": [], "tag": ["swap"]}[how]
    assert paths[(1,)] == [*inner, "refine", "main"]
    assert paths[(0,)] == ["swap", "main"]
    if how == "tag":
        assert hang["cause"] == "deadlock"
        assert "rank 1 waits for a message from rank 0 with tag 41" in hang["evidence"]


def python_job(python, fault):
    return recorded([python, PROGRAMS / "culprits.py", library_path(), fault])[1]


def version_of(python):
    return python.parts[-3] if python in PYTHONS else "own"


@pytest.mark.alone
@pytest.mark.parametrize("python", [sys.executable, *PYTHONS], ids=version_of)
def test_a_python_line_is_named(python):
    first = finding_with(python_job(python, "sleep"), cause="blocked")["code"][0]
    line = line_of("the slow line", "culprits.py")
    assert (first["function"], first["line"]) == ("wait_for_düsseldorf", line)


@pytest.mark.alone
@pytest.mark.parametrize("python", [sys.executable, *PYTHONS], ids=version_of)
def test_the_holder_of_the_interpreter_lock_is_named(python):
    finding = finding_with(python_job(python, "gil"), cause="gil")
    first, line = finding["code"][0], line_of("holds the lock", "culprits.py")
    assert (first["function"], first["line"]) == ("compress_logs", line)
    assert finding["competitors"][0]["own"]
