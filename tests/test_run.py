"""`vapro run` and `vapro exec` leave the job as it was."""

import os
import pty
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import PROGRAMS, VAPRO, need, report_of, run, started

RUN = [*VAPRO, "run", "-o", "run", "--"]
EXEC = [*VAPRO, "exec", "-o", "run", "--"]

COUNTS_SIGNALS = """
import os, signal, sys
watched = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", os.getpid(), flush=True)
got = [signal.sigwait(watched)]
while extra := signal.sigtimedwait(watched, 1):
    got.append(extra.si_signo)
print("got", *map(int, got), flush=True)
sys.exit(5)
"""


@pytest.mark.parametrize("wrapper", [RUN, EXEC])
def test_streams_arguments_and_status_pass_through(wrapper):
    script = 'cat; printf "[%s]" "$@"; echo oops >&2; exit 7'
    done = run(
        [*wrapper, "sh", "-c", script, "sh", "a b", "", "--help", "-o"], status=7, input="in"
    )
    assert done.stdout == "in[a b][][--help][-o]"
    assert done.stderr.startswith("oops\n")


@pytest.mark.parametrize("wrapper", [RUN, EXEC])
def test_the_job_starts_as_it_would_alone(wrapper):
    look = ["sh", "-c", "grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; env | sort"]
    start = ["env", "-u", "LC_CTYPE", "-u", "LC_ALL", "LANG=C", "LD_PRELOAD=libm.so.6", "nohup"]
    bare, wrapped = (set(run([*start, *w, *look]).stdout.splitlines()) for w in ([], wrapper))
    assert bare - wrapped == {"LD_PRELOAD=libm.so.6"}
    added = dict(line.split("=") for line in wrapped - bare)
    added.pop("_VAPRO_PACKAGE", None)  # only an editable install needs it
    assert set(added) == {"LD_PRELOAD", "VAPRO_DIR"}
    assert added["LD_PRELOAD"].startswith("libm.so.6:")


def test_lammps_computes_the_same(mpi):
    lammps = [*mpi.launcher(2), need("lmp", "lammps"), "-in", PROGRAMS / "in.lj", "-log", "none"]

    def thermo(output):
        return output[output.index("Step") : output.index("Loop time")]

    assert thermo(run([*RUN, *lammps]).stdout) == thermo(run(lammps).stdout)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGSEGV, signal.SIGKILL])
def test_death_by_signal_is_repeated(number):
    run([*RUN, "sh", "-c", f"kill -{int(number)} $$"], status=-number)
    assert report_of("run")["verdict"] == "insufficient_data"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once(send, number):
    with started([*RUN, sys.executable, "-c", COUNTS_SIGNALS]) as process:
        process.stdout.readline()
        send(process.pid, number)
        assert process.communicate(timeout=60)[0] == f"got {int(number)}\n"
        assert process.returncode == 5


def test_killing_vapro_kills_the_job():
    with started([*RUN, sys.executable, "-c", COUNTS_SIGNALS]) as process:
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
    status, output = ctrl_c([*RUN, sys.executable, "-c", COUNTS_SIGNALS], b"ready")
    assert status == 5 and "got 2\r\n" in output


@pytest.mark.alone
def test_ctrl_c_stops_mpirun_as_usual_and_still_reports(mpi):
    command = [*mpi.launcher(2), mpi.build("stress.c"), "stuck", "300"]
    status, output = ctrl_c([*RUN, *command], b"ended")
    assert status == ctrl_c(command, b"ended")[0]
    assert "Full report" in output
    assert report_of("run")["calls"]["MPI_Sendrecv_replace"] == 600


def test_a_job_without_mpi_is_insufficient_data():
    assert "insufficient data" in run([*RUN, "true"]).stderr
    report = report_of("run")
    assert report["verdict"] == "insufficient_data" and report["wall_s"] is None
    assert "no process called MPI" in report["warnings"][0]
    run([*VAPRO, "analyze", "run"])
    run([*VAPRO, "analyze", "run", "--check"], status=1)


def test_a_static_binary_is_named(mpi):
    Path("app.c").write_text("int main(void) { return 0; }")
    run(["cc", "-static", "app.c", "-o", "app"])
    run([*RUN, *mpi.launcher(2), "./app"])
    assert "./app is linked statically" in report_of("run")["warnings"][0]


def test_default_folders_are_new_each_time():
    for _ in range(3):
        run([*VAPRO, "run", "--no-report", "true"])
    assert len(list(Path().glob("vapro-*"))) == 3
    assert not list(Path().glob("*/report.json"))


def test_a_recording_is_never_overwritten():
    run([*RUN, "true"])
    assert "already holds a recording" in run([*RUN, "touch", "ran"], status=2).stderr
    assert not Path("ran").exists()


def test_a_failed_report_does_not_change_the_status():
    done = run([*RUN, "sh", "-c", "rm -r run; exit 4"], status=4)
    assert done.stderr.startswith("vapro: no report") and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["run"], "no command"),
        (["run", "--", "no-such-program"], "no-such-program: command not found"),
        (["run", "--", "./file"], "not an executable"),
        (["run", "-o", "/proc/nowhere", "--", "true"], "/proc/nowhere: cannot record"),
        (["run", "-o", "file", "--", "true"], "file: cannot record"),
        (["run", "--nonsense", "true"], "--nonsense"),
        (["exec", "true"], "-o"),
        (["analyze"], "PATHS"),
        (["analyze", "no\nwhere"], "no such file"),
        (["analyze", "file"], "file: not a vapro recording"),
        (["analyze", "empty"], "empty: empty"),
        (["analyze", "."], "no recording in it"),
        (["nonsense"], "nonsense"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause):
    Path("file").write_text("some text")
    Path("empty").touch()
    done = run([*VAPRO, *arguments], status=2)
    assert done.stdout == "" and done.stderr.count("\n") == 1 and cause in done.stderr
    assert not list(Path().glob("vapro-*"))


def test_doctor_tries_the_collector():
    assert run([*VAPRO, "doctor"]).stdout.split()[:2] == ["yes", "collector"]


def test_exec_and_sections_import_no_heavy_library():
    script = "import sys, vapro.cli, vapro.launch.run; vapro.section; print(*sys.modules)"
    assert not {"numpy", "rich"} & set(run([sys.executable, "-c", script]).stdout.split())
