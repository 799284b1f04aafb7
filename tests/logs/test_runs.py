"""Ranks that write one log, runs that follow each other in it, and steps that are planned long."""

import numpy as np
import pytest

import vapro
from log_samples import (
    SAMPLES,
    TIMES,
    assert_slow_middle,
    lines_of,
    mllog,
    report_on,
    save,
    step_times,
)

LABELS = {
    "none": "",
    "srun": "{:2}: ",
    "torchrun": "[rank{}]:",
    "role": "[trainer{}]:",
    "Open MPI": "[1,{}]<stdout>:",
    "MPICH": "[{}] ",
    "pdsh": "node-{}: ",
    "Ray": "(RayTrainWorker pid=71{}, ip=10.0.0.1) ",
}


def interleaved(lines, label, flush, ranks=4):
    """Ranks flush so many lines in turn, or with 0 a random number at random."""
    rng, done, mixed = np.random.default_rng(1), [0] * ranks, []
    while min(done) < len(lines):
        for rank in range(ranks) if flush else rng.permutation(ranks):
            part = lines[done[rank] :][: flush or rng.integers(1, 15)]
            mixed += [label.format(rank) + line for line in part]
            done[rank] += len(part)
    return mixed


@pytest.mark.parametrize("flush", [1, 20, 0])
@pytest.mark.parametrize("label", LABELS)
def test_ranks_in_any_order(label, flush):
    for sample in ("nanoGPT", "torchtitan"):
        assert_slow_middle(report_on(interleaved(lines_of(sample), LABELS[label], flush)))


@pytest.mark.parametrize("label", LABELS)
def test_a_thermo_table_behind_a_label(label):
    lines = lines_of(lambda n, t, total: "Step Temp CPU\n" * (n == 1) + f"{n} 1.5 {total:.4f}")
    assert_slow_middle(report_on(interleaved(lines, LABELS[label], 1, ranks=2)))


@pytest.mark.parametrize("sample", ["nanoGPT", "VASP"])
def test_labelled_ranks_that_flush_only_at_the_end(sample):
    assert_slow_middle(report_on(interleaved(lines_of(sample), "{}: ", 1000)))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("sample", ["Megatron-LM", "nanoGPT, speed run", "torchtitan"])
def test_appended_runs_are_launches(sample, ranks):
    lines = []
    for run, (count, usual) in enumerate([(50, 0.5), (90, 0.8), (70, 0.4)]):
        since = 5000 * run * (sample == "torchtitan")
        own = lines_of(sample, step_times(count, usual), since=since)
        lines += interleaved(own, "", 20, ranks)
    launches = report_on(lines)["launches"]
    assert [each["verdict"] for each in launches] == ["normal"] * 3
    assert [each["wall_s"] for each in launches] == pytest.approx([25, 72, 28], abs=1)


def test_appended_runs_without_step_numbers():
    runs = [lines_of("Quantum ESPRESSO", step_times(40, usual)) for usual in (9, 20)]
    report = report_on(runs[0] + runs[1], launch=1)
    assert report["steps"]["median_s"] == pytest.approx(9, rel=0.01)
    assert [each["verdict"] for each in report["launches"]] == ["normal"] * 2


@pytest.mark.parametrize(
    "redone, between",
    [
        (0, ["Training starts at step 71"]),
        (0, ["slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:00 DUE TO JOB REQUEUE ***"]),
        (3, []),
        (8, []),
    ],
)
def test_time_in_the_queue_is_not_the_jobs(redone, between):
    before = lines_of("torchtitan", TIMES[:70])
    after = lines_of("torchtitan", TIMES[70 - redone :], first=71 - redone, since=3600)
    report = report_on(before + between + after)
    assert_slow_middle(report)
    assert report["wall_s"] == pytest.approx(TIMES.sum() + 0.5 * (redone - 2), abs=0.3)


def test_a_stall_without_a_restart_is_lost():
    times = step_times()
    times[50] = 3600
    assert report_on(lines_of("torchtitan", times))["lost_s"] == pytest.approx(3600, abs=1)


def test_a_line_that_two_writers_garbled():
    lines = lines_of("Megatron-LM")
    lines[75] = SAMPLES["Megatron-LM"](7676, 0.5, 0)
    report = report_on(lines)
    assert_slow_middle(report)
    assert report["wall_s"] == pytest.approx(TIMES.sum(), abs=0.1)


def test_a_crash_is_named():
    report = report_on([*lines_of("nanoGPT"), "torch.OutOfMemoryError: CUDA out of memory."])
    assert "line 91: torch.OutOfMemoryError" in report["warnings"][-1]


TRACEBACK = "Traceback (most recent call last):"
DETECTRON_START = "[05/01 10:00:00 d2.engine.train_loop]: Starting training from iteration 0"


@pytest.mark.parametrize("later_lines, is_fatal", [(0, True), (1, True), (2, False)])
def test_detectron2_prints_one_more_line_after_a_crash(later_lines, is_fatal):
    lines = [DETECTRON_START, *lines_of("detectron2", step_times(40, 50))]
    row = len(lines) - later_lines
    lines.insert(row, TRACEBACK)
    first, second = (report_on(lines * 2, launch=launch)["warnings"][-1] for launch in (1, 2))
    assert (f"line {row + 1}: Traceback" in first) == is_fatal
    assert (f"line {len(lines) + row + 1}: Traceback" in second) == is_fatal


@pytest.mark.parametrize("failed_first", [True, False])
@pytest.mark.parametrize("sample", ["detectron2", "torchtitan"])
def test_a_run_that_crashes_at_its_first_line_is_not_the_healthy_one(sample, failed_first):
    start = DETECTRON_START if sample == "detectron2" else "Training starts at step 1"
    healthy = [start, *lines_of(sample, step_times(40, 50), since=1000)]
    (line,) = lines_of(sample, [50], since=0 if failed_first else 9000)
    failed = [start, TRACEBACK, line] if sample == "detectron2" else [start, line, TRACEBACK]
    lines = failed + healthy if failed_first else healthy + failed
    (warning,) = (each for each in report_on(lines)["warnings"] if "Traceback" in each)
    assert warning.startswith("Another run") and f"line {lines.index(TRACEBACK) + 1}:" in warning


def planned(count=1200):
    """Radiation every 10th step, whose cost follows the sun, and output every 100th."""
    step = np.arange(1, count + 1)
    radiation = (step % 10 == 1) * (2 + np.sin(step / 200))
    return step_times(count) * (1 + radiation + 12 * (step % 100 == 0))


@pytest.mark.parametrize("sample", ["WRF", "Megatron-LM"])
def test_long_steps_at_exact_multiples_are_not_lost(sample):
    report = report_on(lines_of(sample, planned()))
    assert report["verdict"] == "normal" and report["lost_s"] < 1
    assert "every 10 and every 100 steps" in report["warnings"][1]


def test_a_fault_shows_among_planned_steps():
    slow = planned() * np.repeat([1, 1.5, 1], 400)
    lost_s = slow.sum() - planned().sum()
    assert_slow_middle(report_on(lines_of("WRF", slow)), lost_s, (401, 800), within=2)


def test_one_output_that_takes_far_longer_is_lost():
    times = planned()
    times[699] += 100
    (finding,) = report_on(lines_of("WRF", times))["findings"]
    assert finding["start_step"] == 700 and finding["lost_s"] == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize(
    "spikes",
    [np.round(np.arange(7, 1200, 33.4)), np.arange(399, 800, 10)],
    ids=["by the clock", "for a while"],
)
def test_other_periodic_spikes_are_lost(spikes):
    times = step_times(1200)
    times[spikes.astype(int)] += 1
    assert report_on(lines_of("nanoGPT", times))["lost_s"] == pytest.approx(len(spikes), rel=0.1)


@pytest.mark.parametrize("mark", ["validate step: 5  loss: 3.2  tps: 9", "Saving the checkpoint"])
def test_what_the_log_announces_is_expected(mark):
    times = step_times()
    times[[17, 40, 71]] += 60
    lines = lines_of("torchtitan", times)
    for row in (71, 40, 17):
        lines.insert(row, f"[titan] 2026-05-02 00:00:00,000 - root - INFO - {mark}")
    report = report_on(lines)
    assert report["verdict"] == "normal"
    assert report["wall_s"] == pytest.approx(times[1:].sum(), abs=0.1)


def test_an_evaluation_with_a_start_and_a_stop_is_expected():
    lines, now = [], 0
    for step in range(100):
        if step in (33, 41, 90):
            lines += [mllog("eval_start", now)] * 2 + [mllog("eval_stop", now := now + 30)] * 2
        lines.append(mllog("train_loss", now := now + 1, samples_count=step))
    report = report_on(lines)
    assert (report["verdict"], report["wall_s"], report["steps"]["max_s"]) == ("normal", 189, 1)


def test_a_staircase_is_changed_work():
    report = report_on(lines_of("nanoGPT", step_times(900) * np.repeat([1, 1.8, 2.6], 300)))
    assert report["verdict"] == "normal" and "changed work" in report["warnings"][0]


@pytest.mark.parametrize("factors", [np.repeat([1, 1.5], 450), np.linspace(1, 2.6, 900)])
def test_one_rise_or_a_drift_is_not(factors):
    assert report_on(lines_of("nanoGPT", step_times(900) * factors))["verdict"] == "variance"


def test_irregular_slow_steps_are_lost():
    rng = np.random.default_rng(0)
    excess = (rng.random(420) < 0.4) * rng.uniform(1.5, 5, 420)
    report = report_on(lines_of("Megatron-LM", rng.normal(2.8, 0.1, 420) + excess))
    assert report["lost_s"] == pytest.approx(excess.sum(), rel=0.1)
    assert {each["confidence"] for each in report["findings"]} == {"low"}


@pytest.mark.parametrize(
    "sample, ranks", [("Megatron-LM", 3), ("torchtitan", 1), ("WRF", 1), ("LAMMPS or SPARTA", 1)]
)
def test_a_long_log_is_read_in_parts(monkeypatch, sample, ranks):
    times = step_times(6000) * np.repeat([1, 1.5, 1], 2000)
    save(interleaved(lines_of(sample, times), "", 20, ranks))
    monkeypatch.setattr("vapro.readers.text.HEAD_BYTES", 20_000)
    monkeypatch.setattr("vapro.readers.logs.lines.BLOCK_CHARACTERS", 20_000)
    monkeypatch.setattr("vapro.readers.logs.launches.BATCH_LINES", 1500)
    monkeypatch.setattr("vapro.readers.logs.launches.MAX_INTERVALS", 2000)
    report = vapro.analyze("job.log").to_dict()
    assert_slow_middle(report, 500, (2000, 4000), within=10)
    assert report["wall_s"] == pytest.approx(times.sum(), abs=0.6)
    assert "every 10 steps were judged together" in report["warnings"][1]


def test_too_many_launches_are_refused():
    with pytest.raises(vapro.InputError, match="at most 1,000 launches"):
        vapro.load(save(lines_of("nanoGPT", TIMES[:8]) * 1100))
