"""Real jobs with real faults. The machine adds noise of its own, so each test looks only for the
fault that it injected."""

import contextlib
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

import cgroups
import vapro
from harness import (
    PROGRAMS,
    RECORD,
    VAPRO,
    analysed,
    competitor,
    need,
    need_namespaces,
    overlap,
    own_findings,
    pinned,
    report_of,
    run,
    started,
    two_cores,
)

pytestmark = pytest.mark.alone


def job(mpi, *program):
    return [*RECORD, *pinned(mpi, *program)]


def costliest(report, **wanted):
    found = [f for f in report["findings"] if all(f[key] == value for key, value in wanted.items())]
    assert found, report["findings"]
    return found[0]


def disturbed(command, disturbance):
    """Disturb the middle third of paced.c. Returns the report and the true window."""
    with started(command) as process:
        pid = int(process.stdout.readline().split()[1])
        with disturbance(pid):
            start = time.time()
            process.stdout.readline()
            end = time.time()
        assert process.wait(120) == 0
    report = analysed()
    return report, (start - report["start_unix"], end - report["start_unix"])


def test_lammps_with_a_competitor_on_one_core(mpi):
    lammps = [need("lmp", "lammps"), "-in", "timed.lj", "-var", "steps", "1000000", "-log", "none"]
    script = (PROGRAMS / "in.lj").read_text()
    Path("timed.lj").write_text(
        script.replace("run   ", "timer timeout 0:00:12 every 100\nshell touch running\nrun   ")
    )
    with started(job(mpi, *lammps, "-screen", "none")) as process:
        while not Path("running").exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(3)
        with competitor():
            start = time.time()
            time.sleep(4)
        assert process.wait(120) == 0
    report = analysed()
    finding = costliest(report, cause="cpu_contention")
    assert (finding["kind"], finding["category"], finding["ranks"]) == (
        "degradation",
        "compute",
        [1],
    )
    start -= report["start_unix"]
    assert overlap(finding, start, start + 4) >= 0.5
    assert "CommBrick::" in finding["site"]
    assert report["coverage"] >= 0.9


def test_contention_is_not_mistaken_for_slow_communication(system_mpi):
    program = system_mpi.build("paced.c"), "450", "none", "300"
    report, window = disturbed(job(system_mpi, *program), competitor)
    finding = costliest(report, cause="cpu_contention", kind="degradation")
    assert finding["ranks"] == [1] and overlap(finding, *window) >= 0.5
    assert report["lost_by_category"]["communication"] < finding["lost_s"] / 2


def test_contention_is_found_in_code_that_never_repeats(mpi):
    report, window = disturbed(job(mpi, mpi.build("paced.c"), "300", "once"), competitor)
    finding = costliest(report, cause="cpu_contention", kind="degradation")
    assert finding["ranks"] == [1] and overlap(finding, *window) >= 0.5
    assert report["coverage"] < 0.25


def test_a_rank_that_is_stopped_now_and_then(mpi):
    @contextlib.contextmanager
    def stops(pid):
        for _ in range(6):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.1)
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.4)
        yield

    report, _ = disturbed(job(mpi, mpi.build("paced.c"), "750", "none", "100"), stops)
    finding = costliest(report, cause="blocked")
    assert (finding["kind"], finding["category"], finding["ranks"]) == ("jitter", "compute", [1])


def test_a_recording_in_windows_gives_the_same_finding(mpi, monkeypatch):
    full, window = disturbed(job(mpi, mpi.build("paced.c"), "900", "none", "100"), competitor)
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", 40_000)
    assert vapro.load("run")._job.windows
    report = vapro.analyze("run").to_dict()
    assert report["calls"] == full["calls"]
    finding = costliest(report, cause="cpu_contention")
    assert finding["ranks"] == [1] and overlap(finding, *window) >= 0.5
    assert finding["lost_s"] == pytest.approx(
        costliest(full, cause="cpu_contention")["lost_s"], 0.4
    )


@contextlib.contextmanager
def quota(pid):
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(cgroups.quota(pid))
        except OSError:
            pytest.skip("needs permission to make a cgroup with a CPU quota")
        yield


def test_a_cpu_quota(mpi):
    report, window = disturbed(job(mpi, mpi.build("paced.c"), "450", "none"), quota)
    finding = costliest(report, cause="cpu_throttling", kind="degradation")
    assert finding["ranks"] == [1] and overlap(finding, *window) >= 0.5


@pytest.mark.parametrize(
    "fault, kind, causes",
    [
        ("sleep", "degradation", {"blocked"}),
        ("faults", "degradation", {"page_faults"}),
        ("work", "degradation", {"unknown", "slow_core"}),
        ("spikes", "jitter", {"unknown", "slow_core"}),
    ],
)
def test_faults_inside_the_program(mpi, fault, kind, causes):
    run(job(mpi, mpi.build("paced.c"), "300", fault))
    findings = [f for f in analysed()["findings"] if f["cause"] in causes]
    assert [(f["kind"], f["category"], f["ranks"]) for f in findings] == [(kind, "compute", [1])]
    assert "paced.c" in findings[0]["site"]


@pytest.mark.parametrize("fault", ["buffers", "polled"])
def test_page_faults_in_a_receive_buffer_are_not_the_network(mpi, fault):
    run(job(mpi, mpi.build("paced.c"), "240", fault))
    finding = costliest(analysed(), cause="page_faults")
    assert (finding["category"], finding["ranks"]) == ("communication", [1])


def test_a_job_paced_by_cpu_time_has_no_fault_on_the_cpu(mpi):
    run(job(mpi, mpi.build("paced.c"), "300", "none"))
    report = analysed()
    assert own_findings(report) == []
    assert "slow_core" not in [each["cause"] for each in report["findings"]]
    assert report["coverage"] > 0.9


def test_a_rank_with_more_work_is_named(mpi):
    run(job(mpi, mpi.build("paced.c"), "200", "imbalance"))
    findings = [f for f in analysed()["findings"] if f["cause"] in ("more_work", "slow_core")]
    assert [f["ranks"] for f in findings] == [[1]]
    assert findings[0]["slowdown"] == pytest.approx(2, rel=0.15)


def test_slow_storage(mpi):
    need_namespaces()
    if not Path("/dev/fuse").exists():
        pytest.skip("needs /dev/fuse")
    Path("disk").mkdir()
    command = job(mpi, "env", "-C", "disk", mpi.build("paced.c"), "300", "io")
    run(["unshare", "--mount", sys.executable, PROGRAMS / "slow_disk.py", "disk", "slow", *command])
    finding = costliest(analysed(), category="io")
    assert (finding["kind"], finding["cause"], finding["ranks"]) == ("degradation", "storage", [1])
    assert any(line.endswith("disk/b") for line in finding["evidence"])


def test_a_slow_network(mpi):
    need_namespaces()
    need("tc", "iproute2")
    command = shlex.join(job(mpi, mpi.build("paced.c"), "300", "network"))
    tcp = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo"

    @contextlib.contextmanager
    def limit(pid):
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
        tc = ["nsenter", "--net", "--target", pid, "tc", "qdisc"]
        run(
            [
                *tc,
                "add",
                "dev",
                "lo",
                "root",
                "tbf",
                "rate",
                "400mbit",
                "burst",
                "128k",
                "latency",
                "1s",
            ]
        )
        yield
        run([*tc, "del", "dev", "lo", "root"])

    private = ["unshare", "--net", "sh", "-c", f"ip link set lo up && {tcp} exec {command}"]
    report, window = disturbed(private, limit)
    finding = costliest(report, category="communication")
    assert (finding["kind"], finding["cause"], finding["ranks"]) == (
        "degradation",
        "network",
        [0, 1],
    )
    assert overlap(finding, *window) >= 0.5


def test_the_demo_finds_its_competitor(mpi):
    two_cores()
    done = run([*VAPRO, "demo", "-o", "demo"])
    finding = costliest(report_of("demo"), cause="cpu_contention")
    assert finding["ranks"] == [1]
    assert any(f"had pid {each['pid']}." in done.stdout for each in finding["competitors"])
    assert "CPU" in done.stderr and "rank 1" in done.stderr


def test_a_competitor_is_named_among_calls_that_are_too_dense_to_time(mpi):
    report, window = disturbed(job(mpi, mpi.build("paced.c"), "450", "none", "3000"), competitor)
    assert "only a sample of them was timed" in " ".join(report["warnings"])
    assert report["calls"]["MPI_Sendrecv_replace"] == 2 * 450 * 3000
    finding = costliest(report, cause="cpu_contention")
    assert finding["ranks"] == [1] and overlap(finding, *window) > 0.5
