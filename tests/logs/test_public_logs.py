"""Logs that other people's jobs wrote. VAPRO_CORPUS names their folder."""

import os
import shlex
from collections import Counter
from pathlib import Path

import pytest

import vapro


def report_on(name, **options):
    folder = Path(os.environ.get("VAPRO_CORPUS", "/nonexistent"))
    path = min(folder.glob(name), default=None) or pytest.skip("needs VAPRO_CORPUS")
    return vapro.analyze(vapro.load(path, **options)).to_dict()


@pytest.mark.parametrize(
    "name, lines, step_s",
    [
        ("trainlog/mlperf51_llama_64gpu/*", 180, 0.190),
        ("trainlog/mlperf51_flux_512gpu/*", 537, 0.171),
        ("trainlog/fairseq/*", 4036, 65 / 200),
        ("trainlog/detectron2/*", 2093, 0.68),
        ("trainlog/mmseg/*", 800, 0.143),
        ("trainlog/gnmt_mlperf_16gpu/*", 776, 0.068),
        ("trainlog/megatron_bigscience_64gpu/*on.out", 49, 137.138),
        ("trainlog/megatron_bigscience_64gpu/*off.out", 62, 126.667),
        ("trainlog/megatron_deepspeed_superbench/*", 5, 75.25),
        ("applog/nekrs_6144ranks/*", 7266, 0.088),
        ("applog/namd/*", 201, 1.05 / 100),
        ("applog/vasp/*", 11, 18.8),
        ("applog/cp2k/*", 12, 49),
        ("applog/espresso/*", 59, 1.5),
        ("thermo/sparta_57344ranks/*748060*", 69, 0.116),
        ("thermo/sparta_57344ranks/*748271*", 14, 0.116),
    ],
)
def test_a_healthy_run(name, lines, step_s):
    report = report_on(name)
    assert (report["verdict"], report["steps"]["count"]) == ("normal", lines)
    assert report["steps"]["median_s"] == pytest.approx(step_s, rel=0.03)


def test_irregular_slow_steps():
    report = report_on("trainlog/mlperf_deepcam_128gpu/*")
    assert report["verdict"] == "variance" and report["lost_s"] == pytest.approx(520, rel=0.05)


def test_a_timeout():
    (hang,) = report_on("trainlog/nccl_watchdog/*")["findings"]
    assert (hang["kind"], hang["ranks"], round(hang["lost_s"])) == ("hang", [7], 600)
    assert "all_reduce 92" in hang["evidence"][0] and "dataloader.py" in hang["evidence"][1]


def test_a_batch_ramp():
    report = report_on("trainlog/nanogpt_batch_ramp/*")
    assert report["findings"] == []
    assert all(
        each in report["warnings"][0] for each in ("changed work", "34 ms", "60 ms", "88 ms")
    )


@pytest.mark.parametrize(
    "name, launches, step_s", [("three_runs_appended", 3, 0.048), ("nanogpt_seconds", 20, 0.147)]
)
def test_appended_runs(name, launches, step_s):
    report = report_on(f"trainlog/{name}/*")
    assert [each["verdict"] for each in report["launches"]] == ["normal"] * launches
    assert report["steps"]["median_s"] == pytest.approx(step_s, rel=0.02)


def test_the_suggested_pattern_counts_200_steps_a_line():
    with pytest.raises(vapro.InputError) as refusal:
        report_on("trainlog/transformer_xl/*")
    (pattern,) = shlex.split(str(refusal.value).rpartition("--pattern ")[2])
    (finding,) = report_on("trainlog/transformer_xl/*", pattern=pattern)["findings"]
    assert (round(finding["slowdown"], 1), finding["end_step"]) == (1.7, 50_600)
    assert finding["lost_s"] == pytest.approx(50_600 * 0.43 * 0.66, rel=0.05)


def test_four_ranks_progress_bars():
    report = report_on("trainlog/tqdm_trainer/*")
    assert (report["steps"]["count"], report["wall_s"]) == (16, 919)


def test_checkpoints_are_named():
    assert "4 x step with a checkpoint" in report_on("applog/nekrs_6144ranks/*")["warnings"][1]


def test_two_ranks_periodic_stalls():
    report = report_on("trainlog/nanogpt_muon/*")
    (jitter,) = report["findings"]
    assert report["steps"]["count"] == 6200
    assert jitter["period_steps"] == pytest.approx(189.5, abs=0.6)


@pytest.mark.parametrize("run, lines, step_s", [(0, 4416, 6.276), (1, 4800, 5.483)])
def test_a_drift_between_evaluations(run, lines, step_s):
    report = report_on(f"trainlog/mllog_primus/run_{run}*")
    assert [each["kind"] for each in report["findings"]] == ["degradation"]
    assert report["steps"]["count"] == lines
    assert report["steps"]["median_s"] == pytest.approx(step_s, abs=0.002)


def test_a_thermo_table_without_times():
    report = report_on("thermo/lammps_reax_no_cpu_column/*")
    assert report["verdict"] == "insufficient_data" and "`cpu` keyword" in report["warnings"][0]


@pytest.mark.parametrize("name", ["greedy", "nolb"])
def test_a_users_pattern(name):
    pattern = r"Step (?P<step>\d+) Benchmark Time (?P<duration_ms>[\d.]+)"
    findings = report_on(f"thermo/charm_leanmd/*_{name}.res", pattern=pattern)["findings"]
    (jitter,) = (each for each in findings if each["kind"] == "jitter")
    # The file has ten runs of 100 steps, and each balances its load at steps 11, 41 and 71.
    assert (jitter["start_step"], round(jitter["period_steps"])) == (11, 100)
    places = Counter(spike["step"] % 100 for spike in jitter["spikes"])
    assert {step for step, _ in places.most_common(3)} == {11, 41, 71}


def test_an_event_file():
    report = report_on("tensorboard/one_run")
    assert (report["steps"]["count"], report["findings"]) == (208, [])
