"""Real jobs that stand still and are then killed. They all hang at once, to save time."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

import vapro
from harness import RECORD, VAPRO, run, started, torch_ranks
from vapro.readers.recording.chunks import read_rank_file

KINDS = "stopped absent chain polling mismatch deadlock early busy phase woken"


def kill_ranks(folder):
    """All at once, so that none sees another die."""
    ranks = [read_rank_file(path).facts["process"] for path in folder.glob("*.vapro")]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def hang(jobs, folder):
    with contextlib.ExitStack() as stack:
        running = {}
        for kind, command in jobs.items():
            record = [*VAPRO, "run", "--no-report", "-o", folder / kind, "--", *command]
            running[kind] = process = stack.enter_context(started(record, cwd=folder))
            stack.callback(kill_ranks, folder / kind)
            process.culprit = int(process.stdout.readline())
        time.sleep(8)
        if woken := running.get("woken"):  # as launchers and schedulers end a job
            os.kill(woken.culprit, signal.SIGCONT)
            time.sleep(1)
    return folder


@pytest.fixture(scope="module")
def hung(mpis, tmp_path_factory):
    mpi = mpis["openmpi4"].required()
    command = [*mpi.launcher(3), "--mca", "mpi_yield_when_idle", "1", mpi.build("hang.c")]
    jobs = {kind: [*command, kind.replace("woken", "stopped")] for kind in KINDS.split()}
    # Ranks that wait spin, and would starve the jobs that have yet to begin.
    jobs = {kind: ["nice", "-n", 18 - 2 * n, *line] for n, (kind, line) in enumerate(jobs.items())}
    return hang(jobs, tmp_path_factory.mktemp("hung"))


@pytest.mark.parametrize(
    "kind, ranks, category, words",
    [
        ("stopped", [1], "compute", "rank 1 was stopped or died after MPI_Allreduce at main"),
        ("woken", [1], "compute", "rank 1 was stopped"),
        ("absent", [1], "compute", "never began MPI_Allreduce 101"),
        ("chain", [1], "compute", "ranks 0, 2 wait in MPI_Wait"),
        ("polling", [1], "compute", " in MPI_Test"),
        ("mismatch", [1], "communication", "is MPI_Barrier on 1 rank,"),
        ("deadlock", [0, 1, 2], "communication", "in a circle"),
        ("early", [1], "compute", "rank 1 ended with MPI_Finalize"),
    ],
)
@pytest.mark.alone
def test_the_rank_that_holds_the_others_up_is_named(hung, kind, ranks, category, words):
    report = vapro.analyze(hung / kind).to_dict()
    top = report["findings"][0]
    assert (top["kind"], top["ranks"], top["category"]) == ("hang", ranks, category)
    assert words in "; ".join(top["evidence"])
    assert 5 < top["lost_s"] <= report["lost_s"] + 0.5 <= report["wall_s"] + 0.5
    assert top["end_s"] <= report["wall_s"] + 1e-6


@pytest.mark.parametrize("kind", ["busy", "phase"])
@pytest.mark.alone
def test_a_long_healthy_phase_is_no_hang(hung, kind):
    assert "hang" not in set(vapro.analyze(hung / kind).findings.kind)


@pytest.mark.parametrize("kind", KINDS.split())
@pytest.mark.alone
def test_a_job_in_windows_stands_still_in_the_same_calls(hung, kind, monkeypatch):
    whole = vapro.load(hung / kind)._job
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", 100)
    monkeypatch.setattr("vapro.readers.large.sizes.EVENTS_A_RANK", 1)
    job = vapro.load(hung / kind)._job
    assert job.windows and job.groups == whole.groups
    assert [call for call in job.issued if call.is_open or call.state] == [
        call for call in whole.issued if call.is_open or call.state
    ]
    # A rank that went on to many file calls has lost its last collectives.
    assert job.issued == whole.issued or kind == "busy"


@pytest.mark.alone
def test_narrowing_to_the_ranks_that_wait_keeps_the_hang(hung):
    assert vapro.analyze(hung / "stopped", ranks=[0]).findings.kind[0] == "hang"


@pytest.mark.alone
def test_a_culprit_that_left_no_file(hung):
    top = vapro.analyze((hung / "stopped").glob("rank-0000[02]*")).findings.iloc[0]
    assert (top.kind, top.ranks, top.confidence) == ("hang", [1], "medium")


@pytest.mark.alone
def test_a_hang_is_in_every_form_of_report(hung):
    assert "Hang, caused by rank 1" in vapro.analyze(hung / "stopped").to_html()
    run([*VAPRO, "export", hung / "stopped", "--to", "parquet", "-o", "out"])
    assert "Hang, caused by rank 1" in run([*VAPRO, "analyze", "out", "--check"], status=1).stdout


def test_torch_ranks_that_hang():
    kinds = ("stopped", "absent")
    folder = hang({kind: torch_ranks("hang.py", kind) for kind in kinds}, Path.cwd())
    for kind in kinds:
        top = vapro.analyze(folder / kind).findings.iloc[0]
        assert (top.kind, top.ranks) == ("hang", [1]) and "all_reduce" in top.site
        assert ("was stopped" in top.evidence[1]) == (kind == "stopped")


@pytest.mark.alone
def test_a_hang_among_dense_calls_past_the_budget_is_explained(mpi):
    job = [*mpi.launcher(2), mpi.build("paced.c"), "750", "none", "3000"]
    with started([*RECORD, *job], {"VAPRO_BUDGET_MB": "1"}) as process:
        try:
            os.kill(int(process.stdout.readline().split()[1]), signal.SIGSTOP)
            time.sleep(7)
        finally:
            kill_ranks(Path("run"))
    report = vapro.analyze("run").to_dict()
    top = report["findings"][0]
    assert (top["kind"], top["ranks"], top["cause"]) == ("hang", [1], "blocked")
    assert "judged from its summaries" in " ".join(report["warnings"])
