"""Public traces that other people's jobs wrote. VAPRO_CORPUS names their folder."""

import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import vapro
from harness import need_module

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


def corpus(name):
    path = Path(os.environ.get("VAPRO_CORPUS", "/nonexistent"), name)
    return path if path.exists() else pytest.skip("needs VAPRO_CORPUS")


def bytedance(name):
    convert = runpy.run_path(str(BENCHMARKS / "bytedance.py"))["event_table"]
    return convert(corpus(f"bytedance/{name}/trace-{name}.parquet"))


@pytest.mark.parametrize("permuted", [False, True])
def test_bytedance_slowed_worker(permuted):
    table = bytedance("AR")
    ranks = np.unique(table["rank"])
    numbers = np.random.default_rng(0).permutation(16) if permuted else ranks
    new = dict(zip(ranks, numbers, strict=True))
    table = table.assign(rank=table["rank"].map(new), peer=table.peer.map(new))
    report = vapro.analyze(table).to_dict()
    assert [(f["kind"], f["ranks"]) for f in report["findings"]] == [("degradation", [new[0]])]
    assert report["wall_s"] / report["undisturbed_s"] == pytest.approx(1.97, rel=0.1)


def test_bytedance_heavier_last_stage():
    findings = vapro.analyze(bytedance("ST")).to_dict()["findings"]
    assert [(f["kind"], f["cause"], f["ranks"]) for f in findings] == [
        ("imbalance", "more_work", [6, 7])
    ]


def report_on(name, **options):
    return vapro.analyze(corpus(name), **options).to_dict()


def test_darshan_names_the_bad_target():
    need_module("darshan")
    (finding,) = report_on("darshan/ior_badost_2048ranks")["findings"]
    assert (finding["category"], finding["cause"], len(finding["ranks"])) == ("io", "storage", 85)
    assert "8.5 min for 256" in finding["evidence"][0] and "target 14" in finding["evidence"][1]


def test_darshan_tells_slow_ranks_from_one_with_more_data():
    need_module("darshan")
    (finding,) = report_on("darshan/openpmd_dxt_1024ranks")["findings"]
    assert {94, 95, 99} <= set(finding["ranks"]) <= set(range(80, 112)) - {96}


@pytest.mark.parametrize("name", ["ior_goodost_48ranks", "openpmd_dxt_384ranks"])
def test_darshan_even_jobs(name):
    need_module("darshan")
    report = report_on(f"darshan/{name}")
    assert (report["verdict"], report["ranks"]) == ("normal", int(name.split("_")[-1][:-5]))


def test_darshan_counts_each_segment_once():
    need_module("darshan")
    assert len(vapro.load(corpus("darshan/ior_hdf5_dxt_4ranks")).events) == 59


def test_flight_recorder():
    (finding,) = report_on("flightrecorder/nvrx_lock_gil_1st")["findings"]
    assert (finding["kind"], finding["ranks"]) == ("hang", [9, 14])


def test_flight_recorder_after_a_gpu_error():
    (finding,) = report_on("flightrecorder/nvrx_gpu_error_1st")["findings"]
    assert (finding["kind"], finding["ranks"], finding["confidence"]) == ("hang", [12, 14], "high")


def test_one_worker_profiled_twice():
    trace = vapro.load(corpus("kineto/two_windows_one_worker"))
    report = vapro.analyze(trace).to_dict()
    assert (report["ranks"], report["steps"]["count"]) == (1, 12)
    assert [each["cause"] for each in report["findings"]] == ["data_loading"]
    first = trace.events.query("step <= 10 and end < 1.1")
    assert 0.3 < first.query("name == 'input'").duration.sum() / first.end.max() < 0.4


def test_nsight():
    trace = vapro.load(corpus("nsight/two_gpus"))
    assert trace.events.query("kind == 'communication'").groupby("rank")["count"].sum().min() >= 33
    report = vapro.analyze(trace).to_dict()
    assert (report["ranks"], sum(report["calls"].values()), report["findings"]) == (2, 66, [])
    assert "4,010 kernels" in report["warnings"][1]


def test_otf2_with_gpu_contexts():
    need_module("otf2")
    report = report_on("otf2/scorep_hip")
    assert (report["ranks"], report["findings"]) == (1, [])
    assert re.search("72,670 events.* 2 GPU contexts", report["warnings"][0])


def test_one_profiled_step_shows_only_who_came_last():
    report = report_on("kineto/param_dlrm_8ranks")
    assert (report["verdict"], report["ranks"]) == ("insufficient_data", 8)
    assert re.match(r"Rank 7 came last to 5 .* 7\.\d ms", report["warnings"][-1])


@pytest.mark.parametrize(
    "name, verdict, steps_ms",
    [("steady", "normal", (75.5, 81.1)), ("jittery", "variance", (82, 166.4))],
)
def test_profiled_steps(name, verdict, steps_ms):
    report = report_on(f"kineto/hta_single_{name}")
    assert (report["verdict"], report["steps"]["count"]) == (verdict, 6)
    extremes = report["steps"]["min_s"] * 1e3, report["steps"]["max_s"] * 1e3
    assert extremes == pytest.approx(steps_ms, abs=0.1)


def test_profiled_collectives():
    trace = vapro.load(corpus("kineto/hta_single_nccl_metadata"))
    assert trace.calls == {"all_reduce": 15, "broadcast": 6}
    assert trace.events.query("kind == 'communication'").duration.sum() == pytest.approx(
        0.046876, abs=1e-6
    )


@pytest.mark.parametrize("name", ["gloo", "rocm"])
def test_profiles_too_short_to_judge(name):
    report = report_on(f"kineto/hta_single_{name}")
    assert report["verdict"] == "insufficient_data"
    assert ("records no rank" in report["warnings"][0]) == (name == "rocm")


@pytest.mark.parametrize(
    "name, ranks, call, count",
    [
        ("sstmacro_10ranks", 10, "MPI_Allreduce", 360),
        ("pipit_pingpong", 2, "MPI_Send", 16),
        ("pipit_pingpong_papi", 2, "MPI_Send", 16),
    ],
)
def test_otf2(name, ranks, call, count):
    need_module("otf2")
    trace = vapro.load(corpus(f"otf2/{name}"))
    report = vapro.analyze(trace).to_dict()
    assert (report["ranks"], report["calls"][call], report["findings"]) == (ranks, count, [])
    assert bool(trace._job.ranks[0].samples) == name.endswith("papi")
