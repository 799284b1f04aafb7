"""Jobs that are too long to judge whole. The limit is lowered, so that small ones stand in."""

import json
import resource
import sys

import numpy as np
import pandas as pd
import pytest

import vapro
from forger import LongJob
from harness import VAPRO, need_module, run
from simulator import PATTERNS, Fault, Simulation
from vapro_analysis import thresholds

STEPS = {"bsp": 4000, "stencil": 2000, "pipeline": 1600, "workers": 3000}
SLOW = Fault("compute", (5,), (0.4, 0.65), 1.5)


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(thresholds, "SAMPLE_ROWS", (30_000, 30_000))
    monkeypatch.setattr("vapro.readers.table_parts.PART_ROWS", 50_000)
    monkeypatch.setattr("vapro.readers.table_parts.BATCH_ROWS", 20_011)


def sampled(source):
    report = vapro.analyze(source).to_dict()
    assert "to bound memory" in report["warnings"][0]
    return report


def assert_found(report, simulation, kind="degradation"):
    assert [(each["kind"], each["ranks"]) for each in report["findings"]] == [(kind, [5])]
    assert report["findings"][0]["lost_s"] == pytest.approx(simulation.true_loss(), rel=0.2)
    assert report["wall_s"] == pytest.approx(simulation.wall_s(), rel=0.01)
    assert report["coverage"] > 0.9


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_sample_finds_the_fault_and_its_cost(pattern):
    fault = Fault("compute", (5,), (0.4, 0.65), 3) if pattern == "workers" else SLOW
    simulation = Simulation(pattern, 8, STEPS[pattern], faults=(fault,), skew_s=5)
    table = simulation.table()
    report = sampled(table)
    assert_found(report, simulation)
    assert report["calls"] == dict(table[table.kind != "compute"].name.value_counts())


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_sample_of_a_clean_job_is_clean(pattern):
    def habits(step):
        return 1 + 2.0 * (step < 30) + 2.0 * (step % 200 == 199)

    simulation = Simulation(pattern, 8, STEPS[pattern], heavy_tails=True, shape=habits)
    assert sampled(simulation.table())["verdict"] == "normal"


@pytest.mark.parametrize("absent", [["step"], ["start", "end"], ["step", "start", "end"], []])
def test_a_table_is_sampled_whatever_it_lacks(absent):
    simulation = Simulation("bsp", 8, 6000, faults=(SLOW,), skew_s=5)
    table = simulation.table().eval("duration = end - start").drop(columns=absent)
    table = (
        table.sort_values("rank", kind="stable") if absent else table.sample(frac=1, random_state=0)
    )
    table.to_parquet("events", row_group_size=30_000)
    assert_found(sampled("events"), simulation)


def test_epochs_and_rows_without_a_step_keep_their_time():
    simulation = Simulation("bsp", 8, 6000)
    table = simulation.table().eval("duration = end - start").drop(columns=["start", "end"])
    table["step"] = (table.step % 2000).mask((table.name == "load") & (table.step % 5 == 0))
    assert sampled(table)["wall_s"] == pytest.approx(simulation.wall_s(), rel=0.02)


def test_a_bad_cell_outside_the_sample_is_still_refused():
    table = Simulation("bsp", 8, 6000).table()
    table.loc[77_777, "end"] = -1
    table.to_parquet("events")
    with pytest.raises(vapro.InputError, match="row 77777; the row ends before it starts"):
        vapro.analyze("events")


def test_a_recording_is_sampled_alike_on_clocks_that_disagree():
    simulation = Simulation("bsp", 8, 20_000, faults=(SLOW,), skew_s=5)
    LongJob(simulation).record("run")
    report = sampled("run")
    assert_found(report, simulation)
    assert report["calls"]["MPI_Allreduce"] == 160_000


def test_rare_stalls_are_not_passed_over():
    fault = Fault("compute", (5,), (0.1, 0.9), 40, every=500)
    simulation = Simulation("bsp", 8, 20_000, faults=(fault,))
    LongJob(simulation).record("run")
    for report in map(sampled, ("run", simulation.table())):
        assert_found(report, simulation, "jitter")
        assert report["findings"][0]["period_s"] == pytest.approx(500 * 0.04, rel=0.1)


def test_more_ranks_than_open_files():
    LongJob(Simulation("bsp", 256, 40, faults=(SLOW,))).record("run")
    done = run(
        [*VAPRO, "analyze", "run", "--json", "-"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)),
    )
    assert [each["ranks"] for each in json.loads(done.stdout)["findings"]] == [[5]]


def test_mpi_processes_give_the_serial_report(mpi):
    need_module("mpi4py")
    job = LongJob(Simulation("bsp", 8, 6000, faults=(SLOW,)))
    job.record("run")
    job.write_parquet("events")
    lowered = "import vapro_analysis.thresholds as t, vapro.cli; t.SAMPLE_ROWS = 30000, 30000"
    for source, processes in (("run", 2), ("events", 3)):
        analyze = ["-c", f"{lowered}; vapro.cli.main()", "analyze", "--mpi", source, "--json", "-"]
        done = run([*mpi.launcher(processes), sys.executable, *analyze], mpi.mpi4py_environment)
        assert json.loads(done.stdout) == sampled(source)
    command = [*mpi.launcher(2), *VAPRO, "analyze", "--mpi", "nowhere"]
    assert run(command, mpi.mpi4py_environment, status=2).stderr.count("no such file") == 1


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_all_batches_read_days_and_months_alike(monkeypatch, form):
    monkeypatch.setattr(thresholds, "SAMPLE_ROWS", (1200, 1200))
    monkeypatch.setattr("vapro.readers.table_parts.BATCH_ROWS", 500)
    start = pd.Timestamp("2026-03-01 23:30") + pd.to_timedelta(np.arange(3600), "s")
    table = pd.DataFrame({"start": start.strftime("%d/%m/%Y %H:%M:%S"), "duration": 1})
    getattr(table.assign(step=table.index), f"to_{form}")("table", index=False)
    report = vapro.analyze("table").to_dict()
    assert "to bound memory" in report["warnings"][0]
    assert report["wall_s"] == pytest.approx(3600, rel=0.05)
