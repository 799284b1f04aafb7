"""Signals reach the job under `vapro run` as they would without it."""

import ctypes
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import RECORD, VAPRO, children_of, report_of, run, started, state_of, until

LAST = signal.SIGRTMAX
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, LAST})

# Prints each signal that it gets, with its value, up to the last of all.
ECHOES = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(os.getpid(), flush=True)
while (got := signal.sigwaitinfo(signal.valid_signals())).si_signo != signal.SIGRTMAX:
    print(got.si_signo, *[got.si_status] * (got.si_code == -1), flush=True)
sys.exit(5)
"""
ECHOING = [*RECORD, sys.executable, "-c", ECHOES]

COUNTS_INTERRUPTS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
print("got", 1 + bool(signal.sigtimedwait([signal.SIGINT], 1)), flush=True)
sys.exit(5)
"""


def rest_of_output(process):
    """vapro passes signals on in order, so any that it repeats come before this one."""
    process.send_signal(LAST)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 5
    return output


def settle(process):
    """Wait until vapro is done with the signals so far."""
    process.send_signal(LAST - 1)
    assert process.stdout.readline() == f"{LAST - 1}\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_signal_reaches_the_job_once(send):
    with started(ECHOING) as process:
        process.stdout.readline()
        for number in CATCHABLE:
            send(process.pid, number)
            assert process.stdout.readline() == f"{int(number)}\n"
            settle(process)
        assert rest_of_output(process) == ""


def test_real_time_signals_keep_their_number_and_values():
    with started(ECHOING) as process:
        process.stdout.readline()
        for value in (7, 8, 9):
            ctypes.CDLL(None).sigqueue(process.pid, signal.SIGRTMIN, ctypes.c_long(value))
        assert rest_of_output(process) == "".join(f"{signal.SIGRTMIN:d} {n}\n" for n in (7, 8, 9))


def test_a_signal_sent_by_name_reaches_the_job():
    with started(ECHOING) as process:
        process.stdout.readline()
        for pid in (*children_of(process.pid), process.pid):
            if Path(f"/proc/{pid}/comm").read_text() == "vapro\n":
                os.kill(pid, signal.SIGTERM)
        assert rest_of_output(process) == f"{signal.SIGTERM:d}\n"


@pytest.mark.parametrize("resume", [os.kill, os.killpg])
@pytest.mark.parametrize(
    "stop, number",
    [
        (os.kill, signal.SIGTSTP),
        (os.killpg, signal.SIGTSTP),
        (os.killpg, signal.SIGTTIN),
        (os.killpg, signal.SIGSTOP),
    ],
)
def test_vapro_stops_and_continues_with_the_job(stop, number, resume):
    command = [*RECORD, "sh", "-c", "echo $$; read line; echo $line; exit 5"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def as_a_shell_would():
        os.setpgid(0, 0)  # a group that has a session of its own cannot be stopped
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.signal(signal.SIGTTIN, signal.SIG_DFL)

    with subprocess.Popen(command, preexec_fn=as_a_shell_would, **pipes) as process:
        try:
            job = int(process.stdout.readline())
            for _ in range(2):
                stop(process.pid, number)
                until(lambda: state_of(job) == state_of(process.pid) == "T")
                resume(process.pid, signal.SIGCONT)
                until(lambda: "T" not in (state_of(job), state_of(process.pid)))
            assert process.communicate("on\n", timeout=60)[0] == "on\n"
            assert process.returncode == 5
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, signal.SIGRTMIN + 1])
def test_death_by_signal_is_repeated(number):
    run([*RECORD, "sh", "-c", f"kill -{int(number)} $$"], status=-number)
    assert Path("run/unrecorded.txt").exists()


def test_a_job_that_crashed_gets_a_report():
    run([*VAPRO, "run", "-o", "run", "sh", "-c", "kill -SEGV $$"], status=-signal.SIGSEGV)
    assert report_of("run")["verdict"] == "insufficient_data"


def test_killing_vapro_kills_the_job():
    with started(ECHOING) as process:
        process.stdout.readline()
        process.kill()
        assert process.communicate(timeout=60)[0] == ""


def ctrl_c(command, ready):
    """Type Ctrl-C at a real terminal, and return the command's status and output."""
    main, side = pty.openpty()
    with started(
        ["setsid", "--ctty", "--wait", *command], stdin=side, stdout=side, stderr=side
    ) as p:
        os.close(side)
        output, typed = b"", False
        try:
            while True:
                output += os.read(main, 4096)
                if ready in output and not typed:
                    time.sleep(0.5)
                    typed = os.write(main, b"\x03")
        except OSError:
            os.close(main)
        return p.wait(60), output.decode()


def test_ctrl_c_at_a_terminal_reaches_the_job_once():
    status, output = ctrl_c([*RECORD, sys.executable, "-c", COUNTS_INTERRUPTS], b"ready")
    assert status == 5 and "got 1\r\n" in output


@pytest.mark.alone
def test_ctrl_c_stops_mpirun_as_usual_and_still_reports(mpi):
    command = [*mpi.launcher(2), mpi.build("stress.c"), "stuck", "300"]
    status, output = ctrl_c([*VAPRO, "run", "-o", "run", *command], b"ended")
    assert status == ctrl_c(command, b"ended")[0]
    assert "Full report" in output
    assert report_of("run")["calls"]["MPI_Sendrecv_replace"] == 600
