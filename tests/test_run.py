"""`vapro run` and `vapro exec` leave the job as it was."""

import sys
from pathlib import Path

import pytest

from harness import PROGRAMS, RECORD, VAPRO, need, report_of, run

RUN = [*VAPRO, "run", "-o", "run", "--"]
EXEC = [*VAPRO, "exec", "-o", "run", "--"]


@pytest.mark.parametrize("wrapper", [RECORD, EXEC])
def test_streams_arguments_and_status_pass_through(wrapper):
    script = 'cat; printf "[%s]" "$@"; echo oops >&2; exit 7'
    done = run(
        [*wrapper, "sh", "-c", script, "sh", "a b", "", "--help", "-o"], status=7, input="in"
    )
    assert done.stdout == "in[a b][][--help][-o]"
    assert done.stderr.startswith("oops\n")


@pytest.mark.parametrize("wrapper", [RECORD, EXEC])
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

    assert thermo(run([*RECORD, *lammps]).stdout) == thermo(run(lammps).stdout)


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
    run([*RECORD, "true"])
    assert "already holds a recording" in run([*RUN, "touch", "ran"], status=2).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("job", ["true", "import vapro\nwith vapro.section('a'): pass"])
def test_other_users_get_no_access_to_a_recording(job):
    command = [sys.executable, "-c", job] if "import" in job else [job]
    run([*VAPRO, "run", "-o", "runs/today/run", *command], umask=0)
    made = [path for path in Path().rglob("*") if path.suffix != ".vapro"]
    assert len(made) >= 5
    assert {path.stat().st_mode & 0o777 for path in made} == {0o770, 0o660}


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
        (["analyze", "empty"], "empty: the file is empty"),
        (["analyze", "."], "holds no recording"),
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


def test_a_run_without_a_report_needs_no_analysis_library():
    script = "import sys, vapro.readers.recording.symbols; print(*sys.modules)"
    assert not {"pandas", "scipy"} & set(run([sys.executable, "-c", script]).stdout.split())


def test_exec_and_sections_import_no_heavy_library():
    script = "import sys, vapro.cli, vapro.launch.run; vapro.section; print(*sys.modules)"
    assert not {"numpy", "rich"} & set(run([sys.executable, "-c", script]).stdout.split())
