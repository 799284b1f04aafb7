"""Whatever becomes of the report, `vapro run` ends with the job's status."""

import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

import cgroups
from harness import KEPT, VAPRO, run, started, state_of, until
from vapro.launch.memory import free_bytes

STATUS = 7
RUN = ["run", "-o", "my run", "--"]
# A job that costs nothing itself, and leaves a recording.
JOB = ["sh", "-c", f'cp {shlex.quote(str(KEPT))}/* "$VAPRO_DIR"; exit {STATUS}']
LATER = "To analyse the job later, run: vapro analyze 'my run'\n"

# `vapro`, with other code in place of the report's.
STAND_IN = """
import ctypes, os, signal, sys, time
import vapro.cli
from vapro import conclusion
from vapro.launch import expendable
{settings}
def report(*_):
    {code}
conclusion._conclude = report
vapro.cli.main()
"""
WAITS_WITH_A_WORKER = "os.fork() or print(os.getpid(), flush=True); time.sleep(600)"


def with_report(code, settings=""):
    return [sys.executable, "-c", STAND_IN.format(code=code, settings=settings), *RUN, *JOB]


def assert_one_line(stderr, reason):
    assert stderr.startswith("vapro: no report: ") and stderr.count("\n") == 1
    assert reason in stderr and stderr.endswith(LATER)


@pytest.mark.parametrize("limit", ["-t 1", "-v 150000", "-v 400000", "-d 100000", "-f 1"])
def test_limits_that_the_job_fits_in(limit):
    job = ["sh", "-c", f"exit {STATUS}"] if limit == "-f 1" else JOB
    limited = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh"]
    done = run([*limited, *VAPRO, *RUN, *job], status=STATUS)
    assert done.stderr.endswith((LATER, "Full report: my run/report.html\n"))
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("megabytes", [60, 250])
def test_the_report_stays_within_a_memory_cgroup(mpi, recorder, megabytes):
    recorder.run(mpi, 1, mpi.build("stress.c"), "flood", "1500000")
    job = ["sh", "-c", f'mv recording/* "$VAPRO_DIR"; exit {STATUS}']
    try:
        limit = cgroups.MemoryLimit(megabytes)
    except OSError:
        pytest.skip("needs permission to make a cgroup with a memory limit")
    with contextlib.closing(limit):
        done = run([*limit.prefix, *VAPRO, *RUN, *job], status=STATUS)
        assert limit.kills == 0
        assert done.stderr.endswith(LATER if megabytes < 100 else (LATER, "report.html\n"))


def test_the_tightest_cgroup_of_version_2_counts(tmp_path):
    Path("proc/self").mkdir(parents=True)
    Path("proc/self/cgroup").write_text("0::/job/step/task\n")
    assert free_bytes(tmp_path) is None
    for group, limit, used in (
        ("job", 900, 500),
        ("job/step", 600, 100),
        ("job/step/task", "max", 0),
    ):
        folder = Path("sys/fs/cgroup", group)
        folder.mkdir(parents=True)
        (folder / "memory.max").write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(f"anon {used}\nfile 300\nshmem 50\n")
    assert free_bytes(tmp_path) == 350


@pytest.mark.parametrize(
    "code, settings, reason",
    [
        ("ctypes.string_at(0)", "", "Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "", "it was killed"),
        ("os._exit(3)", "", "it exited with status 3"),
        ("bytes(1 << 60)", "", "it ran out of memory"),
        ("raise ImportError('advice\\nthe cause')", "", "ImportError: the cause"),
        ("sum(range(1 << 60))", "expendable.STUCK_CPU_S = 0.5", "it was stuck"),
        ("time.sleep(600)", "conclusion.PATIENCE_S = 1", "it took over 1 s"),
    ],
)
def test_a_report_that_crashes_or_never_ends(code, settings, reason):
    assert_one_line(run(with_report(code, settings), status=STATUS).stderr, reason)


def test_a_report_that_is_busy_is_not_stuck():
    busy = "while time.process_time() < 1.5: pass"
    assert run(with_report(busy, "expendable.STUCK_CPU_S = 0.5"), status=STATUS).stderr == ""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_ends_the_report_and_its_workers(send, number):
    with started(with_report(WAITS_WITH_A_WORKER)) as process:
        worker = int(process.stdout.readline())
        assert Path(f"/proc/{worker}/oom_score_adj").read_text() == "1000\n"
        send(process.pid, number)
        assert_one_line(process.communicate(timeout=60)[1], signal.strsignal(number))
        assert process.returncode == STATUS
        until(lambda: state_of(worker) == "Z")


def test_harmless_and_ignored_signals_leave_the_report_alone():
    with started(["nohup", *with_report("print(flush=True); input()")]) as process:
        process.stdout.readline()
        for number in (signal.SIGHUP, signal.SIGWINCH, signal.SIGCONT):
            os.killpg(process.pid, number)
        assert process.communicate("\n", timeout=60)[1] == ""
        assert process.returncode == STATUS


def test_a_recording_that_the_job_removed():
    done = run([*VAPRO, *RUN, "sh", "-c", 'rm -r "$VAPRO_DIR"; exit 4'], status=4)
    assert_one_line(done.stderr, "no such file or folder")


def test_nobody_reads_the_report():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed, started([*VAPRO, *RUN, *JOB], stderr=closed) as process:
        assert process.wait(120) == STATUS
    assert Path("my run/report.json").exists()


def test_the_supervisor_loads_no_heavy_library():
    code = "print(open(f'/proc/{os.getppid()}/maps').read())"
    maps = run(with_report(code), status=STATUS).stdout
    assert "libc" in maps and "numpy" not in maps
