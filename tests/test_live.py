"""Watching jobs while they run."""

import json
import os
import pty
import shutil
import signal
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import vapro
from harness import KEPT, VAPRO, competitor, pinned, report_of, run, started, until


def watcher(*options):
    return started([*VAPRO, "watch", "run", *options])


def gauge(name, **labels):
    families = text_string_to_metric_families(Path("m.prom").read_text())
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return [sample.value for sample in samples if labels.items() <= sample.labels.items()]


def first_finding(process, **wanted):
    for line in process.stdout:
        if wanted.items() <= (finding := json.loads(line)).items():
            return finding
    raise AssertionError(process.stderr.read())


def job(mpi, *arguments, options=("--no-report",)):
    program = pinned(mpi, mpi.build("paced.c"), *arguments)
    return started([*VAPRO, "run", *options, "-o", "run", "--", *program])


@pytest.mark.alone
def test_a_competitor_is_named_while_the_job_runs(mpi):
    hook = "cat >> 'hook $1.json'; echo noise"
    with job(mpi, "6000", "none") as running:
        until(lambda: len(list(Path().glob("run/*.vapro"))) == 2)
        with watcher("--json", "-", "--prometheus", "m.prom", "--on-finding", hook) as watching:
            until(lambda: Path("m.prom").exists() and "wall_seconds{" in Path("m.prom").read_text())
            with competitor():
                finding = first_finding(watching, cause="cpu_contention", ranks=[1])
                assert running.poll() is None and finding["kind"] == "degradation"
                until(lambda: gauge("vapro_finding_slowdown", cause="cpu_contention", ranks="1"))
            watching.terminate()
            assert watching.wait(30) == 0
    assert finding in map(json.loads, Path("hook $1.json").read_text().splitlines())
    assert gauge("vapro_watching") == [0]
    assert len(gauge("vapro_rank_speed", category="compute")) == 2


def test_each_rank_has_gauges_and_names_stay_text():
    folder = Path('a "b"\\ {c}')
    shutil.copytree(KEPT, folder)
    run([*VAPRO, "watch", folder, "--prometheus", "m.prom"])
    analysis = vapro.analyze(KEPT)
    for score in analysis.scores.itertuples():
        labels = {"recording": str(folder.absolute()), "rank": str(score.rank), "host": score.host}
        speed = gauge("vapro_rank_speed", category="compute", **labels)
        assert speed == [pytest.approx(score.compute)]
        assert gauge("vapro_rank_waiting_seconds", **labels) == [pytest.approx(score.waiting_s)]
    assert gauge("vapro_lost_seconds") == [pytest.approx(analysis.to_dict()["lost_s"])]
    assert gauge("vapro_open_findings") == [len(analysis.findings)]
    assert gauge("vapro_finding_lost_seconds", cause="blocked", kind="degradation", hosts="node1")


def test_the_command_gets_a_finding_that_nobody_reads():
    reading, writing = os.pipe()
    os.close(reading)
    command = [*VAPRO, "watch", KEPT, "--json", "-", "--on-finding", "cat >> hook.json"]
    with open(writing, "w") as closed:
        watched = run(command, stdout=closed, status=None)
    findings = map(json.loads, Path("hook.json").read_text().splitlines())
    assert "blocked" in [finding["cause"] for finding in findings]
    assert "Traceback" not in watched.stderr


def test_the_job_outlives_its_watcher(mpi):
    with job(mpi, "300", "none", options=["--live"]) as running:
        assert running.stdout.readline().startswith("begin")
        children = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().split()
        (own,) = (n for n in children if b"\0watch\0" in Path(f"/proc/{n}/cmdline").read_bytes())
        os.kill(int(own), signal.SIGKILL)
        assert running.wait(120) == 0
    assert report_of("run")["calls"]["MPI_Allreduce"] == 600


@pytest.mark.alone
def test_run_live_names_a_hang_and_the_watcher_ends_with_the_job(mpi):
    with job(mpi, "600", "none", options=["--live"]) as running, watcher() as other:
        pid = int(running.stdout.readline().split()[1])
        os.kill(pid, signal.SIGSTOP)
        line = next(line for line in running.stderr if "Hang" in line)
        assert line.startswith("vapro: Hang, caused by rank 1")
        os.kill(pid, signal.SIGKILL)
        assert other.wait(60) == 0 and "Hang, caused by rank 1" in other.stdout.read()


@pytest.mark.alone
def test_deeper_evidence_comes_only_from_the_ranks_that_are_asked(mpi, recorder):
    settings = {"VAPRO_COUNTERS": "task_clock", "VAPRO_DEEP_COUNTERS": "page_faults"}
    program = [*mpi.launcher(2), *recorder.prefix(**settings), mpi.build("paced.c"), "900", "none"]
    with started(program) as running:
        file = until(lambda: next(recorder.folder.glob("rank-00001*"), None))
        time.sleep(0.6)
        Path(f"{file}.ask").write_text("1\n")
        assert running.wait(120) == 0
    quiet, asked = (rank.samples for rank in vapro.load(recorder.folder)._job.ranks)
    assert not quiet["deep"].any() and "page_faults" not in quiet
    deep = asked["deep"] > 0
    assert not deep[0] and not deep[-1] and 4 < asked["elapsed_s"][deep].sum() < 7
    assert asked["elapsed_s"][deep].mean() < asked["elapsed_s"][~deep].mean()
    if "task_clock" in asked:
        assert ((asked["page_faults"] >= 0) == deep).all()


def test_a_terminal_shows_the_heat_map():
    reader, writer = pty.openpty()
    run([*VAPRO, "watch", KEPT], {"TERM": "xterm"}, stdout=writer)
    os.close(writer)
    screen = os.read(reader, 1 << 16).decode(errors="replace")
    assert "open finding" in screen and "full speed" in screen and "rank 1" in screen


def test_a_missing_folder_gets_one_line():
    message = run([*VAPRO, "watch", "nowhere"], status=2).stderr
    assert message.count("\n") == 1 and "nowhere: no such folder" in message
