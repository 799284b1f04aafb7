"""Programs that mark nothing: OpenMP, numerical libraries, instrumented builds and --serial."""

import functools
import sys
import time
from pathlib import Path

import pytest

import vapro
from harness import (
    PROGRAMS,
    RECORD,
    VAPRO,
    analysed,
    competitor,
    need,
    need_module,
    overlap,
    pinned,
    run,
    started,
    two_cores,
)
from test_culprits import finding_with
from test_hangs import kill_ranks

SERIAL = [*RECORD[:-1], "--serial", "--"]
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
COMPILERS = ["gcc", "clang"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sensors")

    @functools.cache
    def build(compiler, *flags, source="sensors.c"):
        program = folder / f"program{len(list(folder.iterdir()))}"
        options = ["-O2", "-g", "-w", "-pthread", "-D_GNU_SOURCE", *flags]
        run([need(compiler, compiler), PROGRAMS / source, *options, "-o", program])
        return program

    return build


def bound_threads():
    places = ",".join(f"{{{core}}}" for core in two_cores())
    return {"OMP_NUM_THREADS": "2", "OMP_PLACES": places, "OMP_PROC_BIND": "close"}


def with_competitor(command, env=None):
    """It is on the second core for 1.5 s, from a third of the way. Gives its pid and its window."""
    with started(command, env) as job:
        assert job.stdout.readline() == "begin\n"
        with competitor() as rival:
            began = time.time()
            time.sleep(1.5)
        ended = time.time()
        job.communicate()
    report = analysed()
    finding = finding_with(report, cause="cpu_contention")
    assert finding["competitors"][0]["pid"] == rival.pid
    return report, finding, (began - report["start_unix"], ended - report["start_unix"])


def sensors_in(folder="run"):
    events = vapro.load(folder).events
    return events[events["name"] == "sensor_begin"]


@pytest.mark.alone
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_disturbed_openmp_worker_is_named_with_its_core(build, compiler):
    command = [*SERIAL, build(compiler, "-fopenmp"), "openmp", 700]
    _, finding, window = with_competitor(command, bound_threads())
    assert overlap(finding, *window) > 0.5
    assert "OpenMP region in smooth" in finding["site"]
    assert f"which waited for core {two_cores()[1]}" in " ".join(finding["evidence"])
    assert f"core {two_cores()[1]} of" in finding["advice"]


@pytest.mark.alone
def test_an_uneven_split_is_no_disturbed_thread(build):
    run([*SERIAL, build("gcc", "-fopenmp"), "openmp", 600, "uneven"], bound_threads())
    assert "schedule(dynamic)" in finding_with(analysed(), cause="more_work")["advice"]


@pytest.mark.alone
def test_threads_on_one_core_are_told_to_change_the_binding(build):
    command = ["taskset", "-c", two_cores()[0], build("gcc", "-fopenmp"), "openmp", 150]
    run([*SERIAL, *command], {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"})
    finding = finding_with(analysed(), cause="cpu_contention")
    assert "Change the binding" in finding["advice"] and finding["competitors"][0]["own"]


@pytest.mark.alone
def test_a_disturbed_pthread_is_named_too(mpi):
    program = mpi.build("sensors.c", "-O2", "-D_GNU_SOURCE", "-DWITH_MPI")
    first, second = two_cores()
    command = [*mpi.launcher(1), "taskset", "-c", first, program, "pthread", 900, second]
    _, finding, _ = with_competitor([*RECORD, *command])
    assert f"core {second} of" in finding["advice"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_openmp_results_are_unchanged_and_only_long_regions_are_marked(build, compiler):
    command, threads = [build(compiler, "-fopenmp"), "openmp", 60], {"OMP_NUM_THREADS": "3"}
    threads["OMP_WAIT_POLICY"] = "passive"
    assert run([*SERIAL, *command], threads).stdout == run(command, threads).stdout
    assert set(sensors_in()["function"]) == {"OpenMP region in smooth"}


def test_routines_get_their_work_from_their_arguments(build):
    libraries = ["-l:liblapack.so.3", "-l:libblas.so.3", "-l:libfftw3.so.3"]
    if not list(Path("/usr/lib").glob("*/libfftw3.so.3")):
        pytest.skip("install libfftw3-double3 and liblapack3")
    program = build("gcc", *libraries, source="routines.c")
    # A process gets a file only once it has used some CPU time.
    warm_up = build("gcc", "-shared", "-fPIC", source="warm_up.c")
    env = ONE_THREAD | {"LD_PRELOAD": str(warm_up)}
    assert run([*SERIAL, program], env).stdout == run([program], env).stdout
    found = sensors_in()
    work = dict(zip(found["function"].str.split().str[0], found["work"], strict=True))
    n, m, k = 300, 200, 100
    assert len(found) == len(work)
    # FFTW counts a vector instruction as one operation.
    assert 0.1 < work.pop("fftw") / (5 * 2**17 * 17) <= 1
    assert work == pytest.approx(
        {
            "dgemm": 2 * n * m * k,
            "sgemm": 2 * n * n * m,
            "dsyrk": n * n * k,
            "ztrsm": 4 * n * m * m,
            "dpotrf": n**3 / 3,
            "dgeqrf": 4 * n**3 / 3,
            "dgetrf": 2 * n**3 / 3,
            "dgesv": 2 * n**3 / 3 + 2 * n * n * k,
        }
    )


def matrices(*arguments):
    return [sys.executable, PROGRAMS / "matrices.py", *arguments]


@pytest.mark.alone
def test_numpy_is_judged_though_its_sizes_vary():
    command = [*SERIAL, "taskset", "-c", two_cores()[1], *matrices(1500)]
    report, finding, window = with_competitor(command, ONE_THREAD)
    assert overlap(finding, *window) > 0.5 and report["coverage"] > 0.8


@pytest.mark.alone
def test_larger_matrices_are_more_work_and_a_competitor_is_not(mpi):
    need_module("mpi4py")
    env = ONE_THREAD | mpi.mpi4py_environment
    run([*RECORD, *pinned(mpi, *matrices(300, 1.3))], env)
    assert finding_with(analysed(), cause="more_work", kind="imbalance")["ranks"] == [1]
    Path("run").rename("larger")
    report, finding, _ = with_competitor([*RECORD, *pinned(mpi, *matrices(1200, 1))], env)
    assert finding["ranks"] == [1]
    assert all(f["confidence"] == "low" for f in report["findings"] if f["kind"] == "imbalance")


@pytest.mark.alone
def test_an_instrumented_loop_gets_its_steady_function_as_a_sensor(build):
    command = [
        "taskset",
        "-c",
        two_cores()[1],
        build("gcc", "-finstrument-functions"),
        "plain",
        600,
    ]
    report, finding, window = with_competitor([*SERIAL, *command])
    assert set(sensors_in()["function"]) == {"sweep"}
    assert overlap(finding, *window) > 0.5 and report["coverage"] > 0.9


@pytest.mark.alone
def test_without_any_sensor_the_lost_core_is_still_found(build):
    command = ["taskset", "-c", two_cores()[1], build("gcc"), "plain", 400]
    _, finding, _ = with_competitor([*SERIAL, *command])
    assert finding["lost_s"] > 0.4


def test_sensors_can_be_switched_off(build):
    run([*SERIAL, build("gcc", "-finstrument-functions"), "plain", 80], {"VAPRO_SENSORS": "off"})
    assert sensors_in().empty


def test_a_script_keeps_its_status_and_only_busy_programs_are_recorded(build):
    script = f"ls / | wc -l > count; {build('gcc')} plain 80; sleep 0.6; exit 3"
    run([*SERIAL, "bash", "-c", script], status=3)
    assert len(list(Path("run").glob("*.vapro"))) == 1
    run([*VAPRO, "exec", "--serial", "-o", "by-exec", "--", build("gcc"), "plain", 80])
    assert vapro.analyze("by-exec").to_dict()["wall_s"] > 0.4
    run([*VAPRO, "run", "--no-report", "-o", "unasked", "--", "bash", "-c", script], status=3)
    assert not list(Path("unasked").glob("*.vapro"))


def test_a_brief_serial_program_is_told_why_it_was_not_recorded():
    message = run([*VAPRO, "run", "--serial", "-o", "run", "--", "true"]).stderr
    assert "a quarter of a second" in message and "add --serial" not in message


@pytest.mark.alone
def test_a_loop_that_keeps_passing_sensors_is_still_a_hang(mpi):
    need_module("mpi4py")
    script = (
        "import numpy as np\nfrom mpi4py import MPI\n"
        "world, a = MPI.COMM_WORLD, np.ones((300, 300))\n"
        "def iterate():\n    print(flush=True)\n    while True: a @ a\n"
        "for step in range(99):\n    a @ a\n    if world.rank and step == 50: iterate()\n"
        "    world.Barrier()"
    )
    command = [*RECORD, *pinned(mpi, sys.executable, "-c", script)]
    with started(command, ONE_THREAD | mpi.mpi4py_environment) as job:
        job.stdout.readline()
        time.sleep(7)
        kill_ranks(Path("run"))
    hang = finding_with(analysed(), kind="hang", ranks=[1])
    assert "iterate" in [frame["function"] for frame in hang["stacks"][0]["frames"]]
