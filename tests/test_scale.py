"""Jobs that are judged window by window, on any workers. The windows are made small for that."""

import json
import resource
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

import vapro
from forger import LongJob, LongStencil
from harness import VAPRO, need_module, run
from simulator import PATTERNS, Fault, Simulation
from vapro import workers

STEPS = {"bsp": 4000, "stencil": 2000, "pipeline": 1600, "workers": 3000}
SLOW = Fault("compute", (5,), (0.4, 0.65), 1.5)
SMALL = {
    "vapro.readers.large.sizes.WINDOW_EVENTS": 20_000,
    "vapro.readers.recording.large.tasks.TASK_FILES": 3,
    "vapro.readers.tables.parts.PART_ROWS": 50_000,
}


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    for name, value in SMALL.items():
        monkeypatch.setattr(name, value)


def in_windows(source):
    trace = vapro.load(source)
    assert len(trace._job.windows) > 2
    return vapro.analyze(trace).to_dict()


def assert_found(report, lost_s, wall_s, kind="degradation"):
    assert [(each["kind"], each["ranks"]) for each in report["findings"]] == [(kind, [5])]
    assert report["findings"][0]["lost_s"] == pytest.approx(lost_s, rel=0.2)
    assert report["wall_s"] == pytest.approx(wall_s, rel=0.01)
    assert report["coverage"] > 0.9


@pytest.mark.parametrize("pattern", PATTERNS)
def test_windows_show_the_fault_and_its_cost(pattern):
    fault = Fault("compute", (5,), (0.4, 0.65), 3) if pattern == "workers" else SLOW
    simulation = Simulation(pattern, 8, STEPS[pattern], faults=(fault,), skew_s=5)
    table = simulation.table()
    report = in_windows(table)
    assert_found(report, simulation.true_loss(), simulation.wall_s())
    assert report["calls"] == dict(table[table.kind != "compute"].name.value_counts())


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("seed", range(2))
def test_a_long_clean_job_is_clean(pattern, seed):
    def habits(step):
        return 1 + 2.0 * (step < 30) + 2.0 * (step % 200 == 199)

    simulation = Simulation(pattern, 8, STEPS[pattern], heavy_tails=True, shape=habits, seed=seed)
    assert in_windows(simulation.table())["verdict"] == "normal"


@pytest.mark.parametrize("absent", [["step"], ["start", "end"], ["step", "start", "end"]])
def test_a_long_table_is_judged_whatever_it_lacks(absent):
    simulation = Simulation("bsp", 8, 4000, faults=(SLOW,), skew_s=5)
    table = simulation.table().eval("duration = end - start").drop(columns=absent)
    table.sort_values("rank", kind="stable").to_parquet("events", row_group_size=30_000)
    assert_found(in_windows("events"), simulation.true_loss(), simulation.wall_s())


@pytest.mark.parametrize("form", [LongJob, LongStencil])
def test_a_long_recording_on_clocks_that_disagree(form):
    job = form(Simulation("bsp", 8, 6000, faults=(SLOW,), skew_s=5))
    job.record("run")
    healthy = form(Simulation("bsp", 8, 6000))
    report = in_windows("run")
    assert_found(report, (job.ends[-1] - healthy.ends[-1]) / 1e9, job.ends[-1] / 1e9)
    assert report["calls"]["read"] == 48_000


def test_rare_stalls_are_all_seen():
    fault = Fault("compute", (5,), (0.1, 0.9), 40, every=500)
    simulation = Simulation("bsp", 8, 10_000, faults=(fault,))
    LongJob(simulation).record("run")
    report = in_windows("run")
    assert_found(report, simulation.true_loss(), simulation.wall_s(), "jitter")
    assert report["findings"][0]["period_s"] == pytest.approx(500 * 0.04, rel=0.1)


def test_a_recording_its_events_and_its_export_agree():
    LongJob(Simulation("bsp", 8, 4000, faults=(SLOW,))).record("run")
    run([*VAPRO, "export", "run", "--to", "parquet", "-o", "export"])
    (expected,) = in_windows("run")["findings"]
    for source in ("export", vapro.load("run").events):
        report = in_windows(source)
        assert_found(report, expected["lost_s"], in_windows("run")["wall_s"])
        assert any("lacks" in each for each in report["warnings"]) != isinstance(source, str)


def test_more_ranks_than_open_files():
    LongJob(Simulation("bsp", 256, 600, faults=(SLOW,))).record("run")
    done = run(
        [*VAPRO, "analyze", "run", "--json", "-"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)),
    )
    assert [each["ranks"] for each in json.loads(done.stdout)["findings"]] == [[5]]


@pytest.fixture
def reports():
    """By source, from the default pool of processes."""
    simulation = Simulation("bsp", 8, 3000, faults=(SLOW,))
    LongStencil(simulation).record("run")
    LongJob(simulation).write_parquet("events")
    return {source: in_windows(source) for source in ("run", "events")}


def assert_same_on(executor, reports):
    for source, expected in reports.items():
        assert expected["findings"]
        assert vapro.analyze(source, executor=executor).to_dict() == expected


def test_threads_and_fresh_processes_give_the_same_report(reports):
    for executor in (ThreadPoolExecutor(1), ProcessPoolExecutor(2, get_context("spawn"))):
        with executor:
            assert_same_on(executor, reports)


def test_a_dask_cluster_gives_the_same_report(reports):
    need_module("distributed")
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        assert_same_on(client.get_executor(), reports)


def test_mpi_processes_give_the_same_report(mpi, reports):
    need_module("mpi4py")
    lines = [f"import {name.rpartition('.')[0]}; {name} = {value}" for name, value in SMALL.items()]
    program = "; ".join([*lines, "import vapro.cli; vapro.cli.main()"])
    for source, processes in (("run", 2), ("events", 3)):
        analyze = ["-c", program, "analyze", "--mpi", source, "--json", "-"]
        done = run([*mpi.launcher(processes), sys.executable, *analyze], mpi.mpi4py_environment)
        assert json.loads(done.stdout) == reports[source]
    command = [*mpi.launcher(2), *VAPRO, "analyze", "--mpi", "events"]
    summary = run(command, mpi.mpi4py_environment | {"TERM": "xterm"}).stdout
    assert summary.startswith("vapro: ") and "\x1b" not in summary
    command = [*mpi.launcher(2), *VAPRO, "analyze", "--mpi", "nowhere"]
    assert run(command, mpi.mpi4py_environment, status=2).stderr.count("no such file") == 1


def test_results_come_in_order_with_few_in_flight():
    submitted = []

    class Counting(ThreadPoolExecutor):
        def submit(self, function, item):
            submitted.append(item)
            return super().submit(function, item)

    with Counting(3) as executor, workers.using(executor):
        for item, outcome in enumerate(workers.spread(str, range(50), "Counting")):
            assert outcome == str(item) and len(submitted) <= item + 6
        assert list(workers.spread(str, [99], "Inline")) == ["99"]
    assert submitted == list(range(50))


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ValueError, match="three"):
        list(workers.spread(int, ["1", "2", "three", "4"], "Parsing"))
    with pytest.raises(vapro.InputError, match="not an executor"), workers.using(4):
        pass


def test_a_terminal_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("vapro.progress.PATIENCE_S", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert list(workers.spread(abs, [-1, -2], "Judging")) == [1, 2]
    assert "Judging" in capsys.readouterr().err
