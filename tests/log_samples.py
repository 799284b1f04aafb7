"""What each known application prints for one step, and the helpers that the tests of logs share."""

import json
from pathlib import Path

import numpy as np
import pytest

import vapro

STEPS = 90


def step_times(count=STEPS, usual=0.5, seed=0):
    return np.random.default_rng(seed).normal(usual, usual / 100, count)


# The middle third takes 1.5 times as long.
TIMES = step_times() * np.repeat([1, 1.5, 1], STEPS // 3)


def date(seconds):
    """The run passes midnight."""
    return f"{np.datetime64('2026-05-01T23:59:50.000') + round(seconds * 1e3)}".replace("T", " ")


def minutes(seconds):
    hours, rest = divmod(int(seconds), 3600)
    return f"{hours}:" * bool(hours) + f"{rest // 60:02}:{rest % 60:02}"


def mllog(key, seconds, value=None, **details):
    event = {"time_ms": round(1.7e12 + seconds * 1e3), "key": key, "value": value}
    return ":::MLLOG " + json.dumps(event | {"metadata": details})


def bar(done, total, seconds, title=""):
    share = f"{100 * done // total:3}%|██▌   | {done}/{total}"
    return f"{title}{share} [{minutes(seconds)}<00:10,  1.5s/it]"


# Each gets the step's number, its seconds, and the seconds so far.
SAMPLES = {
    "Megatron-LM": lambda n, t, total: (
        f" [10:00:00] iteration {n:8}/ 900 | elapsed time per iteration (ms): {t * 1e3:.1f} |"
        " global batch size:   512 |"
    ),
    "torchtitan": lambda n, t, total: (
        f"[titan] {date(total).replace('.', ',')} - root - INFO - \x1b[31mstep: {n:2}  "
        "\x1b[32mloss:  8.1  \x1b[34mtps: 1,234  mfu: 3%\x1b[39m"
    ),
    "nanoGPT": lambda n, t, total: f"iter {n}: loss 3.1, time {t * 1e3:.2f}ms, mfu 9%",
    "nanoGPT, speed run": lambda n, t, total: (
        f"step:{n}/90 train_time:{total * 1e3:.0f}ms step_avg:1ms"
    ),
    "nanoGPT, in seconds": lambda n, t, total: f"step:{n}/90 train_time:{total:.3f}s step_avg:1ms",
    "nanochat": lambda n, t, total: (
        f"step {n:05}/00090 (1.00%) | loss: 9.4 | lrm: 1.00 | dt: {t * 1e3:.2f}ms | tok/sec: 1,075"
    ),
    "llm.c": lambda n, t, total: (
        f"step {n:4}/90 | loss 5.3 (+nanz)| norm 1.2 | lr 3e-04 | {t * 1e3:.2f} ms | 9 tok/s"
    ),
    "MLPerf, reference code": lambda n, t, total: (
        f"TRAIN [{n // 40}][{n % 40}/40]\tTime {t:.3f} (0.449)\tData 3.63e-01"
    ),
    "MLPerf, samples": lambda n, t, total: (
        f"{mllog('global_batch_size', 0, 64)}\n" * (n == 1)
        + mllog("train_loss", total, 2.1, samples_count=64 * n)
    ),
    "MLPerf, steps": lambda n, t, total: (
        f"{mllog('tracked_stats', total, {'reduced_train_loss': 2.1}, step=n)}\n"
        + mllog("tracked_stats", total, {"validation_step_time": 0.04}, step=1)
    ),
    "MLPerf, step times": lambda n, t, total: (
        f"{mllog('run_start', 0)}\n" * (n == 1)
        + mllog("tracked_stats", total, {"train_step_time": t}, step=n * 1152)
    ),
    "MLPerf, throughput": lambda n, t, total: mllog(
        "tracked_stats", total, {"throughput": 9}, step_num=n
    ),
    "fairseq": lambda n, t, total: (
        f"{date(total)} | INFO | train_inner | epoch 001:  {n} / 900 loss=9.1, num_updates={n}, "
        f"train_wall=0, wall={total:.0f}"
    ),
    "fairseq, JSON": lambda n, t, total: (
        f'[{date(total)}][train_inner][INFO] - {{"num_updates": "{n}", "wall": "{total:.0f}"}}'
    ),
    "detectron2": lambda n, t, total: (
        f"[05/01 {date(total)[11:19]} d2.utils.events]:  eta: 3:30:43  iter: {n}  total_loss: 1.1"
        f"  time: {total / n:.4f}  data_time: 0.07"
    ),
    "mmengine or mmcv": lambda n, t, total: (
        f"05/01 10:00:00 - mmengine - INFO - Epoch(train)  [{(n + 39) // 40}]"
        f"[{(n - 1) % 40 + 1:2}/40]  lr: 1e-02  eta: 3:42:14  time: {t:.4f}  data_time: 0.0100"
    ),
    "mmengine or mmcv, before mmengine": lambda n, t, total: (
        f"mmseg - INFO - Iter [{n}/90]\tlr: 2e-04, eta: 1:02:03, time: {t:.3f}, data_time: 0.011"
    ),
    "mmengine or mmcv, JSON": lambda n, t, total: json.dumps(
        {"mode": "train", "epoch": 1, "iter": n, "data_time": 0.01, "time": round(t, 5)}
    ),
    "DeepSpeed": lambda n, t, total: (
        f"[{date(total)}] [INFO] [logging.py:96:log_dist] [Rank 0] step={n}, skipped=0, lr=[1e-05]"
    ),
    "DeepSpeed, pipeline": lambda n, t, total: (
        f"steps: {n} loss: 2.1000 iter time (s): {t:.3f} samples/sec: 9.000"
    ),
    "DeepSpeed, timer": lambda n, t, total: (
        f"[{date(total)}] [INFO] [timer.py:199:stop] epoch=0/micro_step={4 * n}/global_step={n}, "
        "RunningAvgSamplesPerSec=173.4, CurrSamplesPerSec=171.9"
    ),
    "tqdm": lambda n, t, total: bar(n, STEPS, total),
    "LAMMPS or SPARTA": lambda n, t, total: (
        "Temp Step CPU Press\n" * (n == 1) + f"1.5 {n} {total:.4f} -2e-3"
    ),
    "LAMMPS or SPARTA, speed": lambda n, t, total: "Step S/CPU\n" * (n == 1) + f"{n} {1 / t:.6f}",
    "LAMMPS or SPARTA, multi": lambda n, t, total: (
        f"------------ Step {n:14} ----- CPU = {total:12.4f} (sec) -------------"
    ),
    "WRF": lambda n, t, total: "\n".join(
        f"Timing for main: time 2026-01-24_12:03:00 on domain {domain:3}: {s:10.5f} elapsed seconds"
        for domain, s in ((2, t / 3), (11, t / 9), (1, t))
    ),
    "OpenFOAM": lambda n, t, total: (
        f"Time = {n / 100}\nExecutionTime = {total:.2f} s  ClockTime = {int(total)} s"
    ),
    "OpenFOAM, waiting": lambda n, t, total: f"ExecutionTime = {n} s  ClockTime = {int(total)} s",
    "NAMD": lambda n, t, total: (
        f"TIMING: {n}  CPU: {n}, 1/step  Wall: {total:.6g}, {t:.6g}/step, 0 hours remaining"
    ),
    "VASP": lambda n, t, total: f"      LOOP:  cpu time    1.0000: real time {t:9.4f}",
    "CP2K": lambda n, t, total: f" MD| CPU time per MD step [s] {t:20.6f} {total / n:20.6f}",
    "CP2K, optimisation": lambda n, t, total: f"  Used time                  = {t:20.3f}",
    "CP2K, one energy": lambda n, t, total: f"{n:6} Broy./Diag. 0.40E+00 {t:6.1f}     0.04194340",
    "Quantum ESPRESSO": lambda n, t, total: (
        f"     total cpu time spent up to now is {total:10.1f} secs"
    ),
    "nekRS": lambda n, t, total: (
        f"step= {n}  t= 6.0e+00  dt=6.0e-03  elapsedStep= {t:.2e}s  elapsedStepSum= {total:.5e}s"
    ),
}


def lines_of(sample, times=TIMES, first=1, since=0.0, every=1):
    """`times` are a step's mean on each line."""
    totals = since + np.cumsum(times) * every
    steps = range(first, first + every * len(times), every)
    write = SAMPLES[sample] if isinstance(sample, str) else sample
    rows = zip(steps, np.asarray(times).tolist(), totals.tolist(), strict=True)
    return [line for row in rows for line in write(*row).split("\n")]


def save(content, name="job.log"):
    text = "".join(f"{line}\n" for line in content) if isinstance(content, list) else content
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def report_on(content, **options):
    return vapro.analyze(vapro.load(save(content), **options)).to_dict()


def assert_slow_middle(report, lost_s=7.5, steps=(31, 60), within=0):
    (finding,) = report["findings"]
    assert finding["kind"] == "degradation"
    assert (finding["start_step"], finding["end_step"]) == pytest.approx(steps, abs=within)
    assert finding["lost_s"] == pytest.approx(lost_s, rel=0.05)
    assert len(report["launches"]) == 1
