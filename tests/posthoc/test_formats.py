"""Files written for the purpose: what the formats allow, and damage."""

import gzip
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import vapro
from harness import VAPRO, assert_survives_damage, run

STEPS = 90
TIMES = np.random.default_rng(0).normal(0.5, 0.005, STEPS) * np.repeat([1, 1.5, 1], STEPS // 3)


def clock(seconds):
    return f"{np.datetime64('2026-05-01T23:59:50.000') + int(seconds * 1e3)}".replace("T", " ")


def mllog(key, seconds, **details):
    return ":::MLLOG " + json.dumps(
        {"time_ms": 1e12 + seconds * 1e3, "key": key, "metadata": details}
    )


LOGS = {
    "Megatron": lambda n, t, total: (
        f" [10:00:00] iteration {n:8}/ 900 | elapsed time per iteration (ms): {t * 1e3:.1f} |"
    ),
    "torchtitan": lambda n, t, total: (
        f"[titan] {clock(total).replace('.', ',')} - root - INFO - \x1b[31mstep: {n:2}  "
        "\x1b[32mloss:  8.1  \x1b[34mtps: 1,234  mfu: 3%\x1b[39m"
    ),
    "nanoGPT": lambda n, t, total: f"iter {n}: loss 3.1, time {t * 1e3:.2f}ms, mfu 9%",
    "speed run": lambda n, t, total: f"step:{n}/90 train_time:{total * 1e3:.0f}ms step_avg:1ms",
    "MLPerf": lambda n, t, total: mllog("train_loss", total, samples_count=n),
    "thermo": lambda n, t, total: "Step Temp CPU\n" * (n == 1) + f"{n} 1.5 {total:.4f}",
}
LAUNCHERS = {
    "plain": [""],
    "torchrun": ["[rank0]:", "[rank1]:"],
    "srun": [" 0: ", "10: "],
    "pdsh": ["node-1: "],
    "mpirun": ["[1,0]<stdout>:"],
}


def log_text(program, launcher="plain"):
    steps = zip(range(1, STEPS + 1), TIMES, np.cumsum(TIMES), strict=True)
    lines = [line for each in steps for line in LOGS[program](*each).split("\n")]
    return "".join(f"{prefix}{line}\n" for line in lines for prefix in LAUNCHERS[launcher])


def save(content, name="file"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def assert_slow_middle(report):
    (finding,) = report["findings"]
    assert (finding["kind"], finding["start_step"], finding["end_step"]) == ("degradation", 31, 60)
    assert finding["lost_s"] == pytest.approx(7.5, rel=0.03)


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("program", LOGS)
def test_logs(program, launcher):
    report = vapro.analyze(save(log_text(program, launcher))).to_dict()
    assert_slow_middle(report)
    assert "cannot show which rank" in report["warnings"][0]


def test_a_log_whose_lines_end_in_carriage_returns():
    text = "a setting\n" * 1000 + log_text("Megatron")
    assert_slow_middle(vapro.analyze(save(text.replace("\n", "\r"))).to_dict())


def test_an_evaluation_between_steps_is_expected():
    lines, now = [], 0
    for step in range(100):
        if step in (33, 41, 90):
            lines += [mllog("eval_start", now), mllog("eval_stop", now := now + 30)]
        lines.append(mllog("train_loss", now := now + 1, samples_count=step))
    assert vapro.analyze(save("\n".join(lines) + "\n")).to_dict()["findings"] == []


@pytest.mark.parametrize(
    "pattern",
    [
        r"#(?P<step>\d+) took (?P<duration_ms>\S+)",
        r"#(?<step>\d+).* total (?<elapsed_s>\S+)",
        r"^(?P<timestamp>\S+ \S+) #(?P<step>\d+)",
    ],
)
def test_a_pattern(pattern):
    steps = zip(range(1, STEPS + 1), TIMES, np.cumsum(TIMES), strict=True)
    save("".join(f"{clock(s)} #{n} took {t * 1e3:.1f} total {s:.3f}\n" for n, t, s in steps))
    assert_slow_middle(
        json.loads(run([*VAPRO, "analyze", "file", "--pattern", pattern, "--json", "-"]).stdout)
    )


@pytest.mark.parametrize(
    "pattern, message",
    [
        ("(", "not a regular"),
        ("(?P<step>1)", "no time"),
        ("(?P<x>1)", "no column"),
        ("(?P<time>z)", "no line"),
    ],
)
def test_a_bad_pattern(pattern, message):
    with pytest.raises(vapro.InputError, match=message):
        vapro.load(save("1\n"), pattern=pattern)


def test_other_headers():
    save("Iter;Latency\n" + "".join(f"{n};{t * 1e3}\n" for n, t in enumerate(TIMES, 1)))
    options = ["--column", "duration_ms=latency", "--column", "step=Iter", "--json", "-"]
    assert_slow_middle(json.loads(run([*VAPRO, "analyze", "file", *options]).stdout))
    assert "--column" in run([*VAPRO, "analyze", "file"], status=2).stderr


def gpu_profile(rank, metadata, vendor="nccl"):
    """Two layers and an overlapped allreduce for each. Rank 1's kernels are slow for a third."""
    events, now = [], 1e6

    def add(cat, name, start, length, tid=1, **args):
        events.append({"ph": "X", "cat": cat, "name": name, "tid": tid, "ts": start, "dur": length})
        events[-1]["args"] = args

    def launch(name, at, start, length, stream, **args):
        add("cuda_runtime", "cudaLaunchKernel", at, 5, correlation=len(events) + 1)
        add("kernel", name, start, length, stream, correlation=len(events), **args)

    for step in range(45):
        layers = [10_000, 10_000 * (1 + (15 <= step < 30))]
        own, done = layers[rank], now + 20 + 2 * max(layers) + 2000
        for layer in (1, 2):
            launch("gemm", now + 100 * layer - 90, now + 20 + own * (layer - 1), own, 7)
            args = {"Collective name": "allreduce", "Process Group Name": "0"} if metadata else {}
            end = now + 20 + max(layers) * layer + 2000
            start = max(now + 20 + own * layer, end - max(layers))
            launch(
                f"{vendor}DevKernel_AllReduce_Sum", now + 100 * layer, start, end - start, 9, **args
            )
        add("user_annotation", "Optimizer.step#SGD.step", now + 300, 100)
        launch("sgd", now + 350, done, 1000, 7)
        for cat in ("user_annotation", "gpu_user_annotation"):
            add(cat, f"ProfilerStep#{step}", now, done + 1100 - now)
        now = done + 1100
    return json.dumps({"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events})


@pytest.mark.parametrize("metadata, vendor", [(True, "nccl"), (False, "rccl")])
def test_a_gpu_profile(metadata, vendor):
    files = [save(gpu_profile(rank, metadata, vendor), "ab"[rank]) for rank in (0, 1)]
    report = vapro.analyze(files).to_dict()
    (finding,) = report["findings"]
    assert (finding["category"], finding["ranks"], finding["start_step"]) == ("compute", [1], 15)
    assert finding["lost_s"] == pytest.approx(15 * 0.02, rel=0.1)
    assert report["calls"] == {"all_reduce": 180}


def test_a_victims_profile_alone_blames_nobody():
    (finding,) = vapro.analyze(save(gpu_profile(0, True))).to_dict()["findings"]
    assert (finding["ranks"], finding["confidence"]) == ([], "low")


def dump(last="nccl:all_reduce", count=40, slow=lambda n: 0, late=lambda n: 0):
    entries = [
        {
            "process_group": ["0", "default_pg"],
            "collective_seq_id": n,
            "profiling_name": last if n == 40 else "nccl:all_reduce",
            "time_created_ns": int((1e9 + n * 0.1 + sum(map(slow, range(n))) + late(n)) * 1e9),
            "state": "scheduled" if n == 40 else "completed",
            "duration_ms": None if n == 40 else 5 + 1e3 * (slow(n) - late(n)),
        }
        for n in range(1, count + 1)
    ]
    return pickle.dumps({"pg_config": {"0": {"ranks": "[0, 1, 2]"}}, "entries": entries})


def blame(*dumps):
    files = [save(content, f"trace_{rank}") for rank, content in enumerate(dumps) if content]
    return [(f["kind"], f["ranks"]) for f in vapro.analyze(files).to_dict()["findings"]]


def test_dumps():
    assert blame(dump(), dump(count=39), dump()) == [("hang", [1])]
    assert blame(dump(), dump(), dump("nccl:broadcast")) == [("hang", [2])]
    assert blame(dump(), None, dump()) == [("hang", [1])]
    assert blame(dump(), dump(), dump()) == []

    def slow(n):
        return 0.1 * (15 < n < 30)

    assert blame(dump(slow=slow), dump(slow=slow, late=slow), dump(slow=slow)) == [
        ("degradation", [1])
    ]


def test_a_dump_runs_no_code():
    class Harmful:
        def __reduce__(self):
            return open, ("harmed", "w")

    with pytest.raises(vapro.InputError, match="refers to the code"):
        vapro.load(save(pickle.dumps({"entries": [Harmful()]}), "trace_0"))
    assert not Path("harmed").exists()


def test_limits():
    with pytest.raises(vapro.InputError, match="expands past"):
        vapro.load(save(gzip.compress(b'{"traceEvents":[' + b" " * (200 << 20))))
    with pytest.raises(vapro.InputError, match="nested more deeply"):
        vapro.load(save('{"traceEvents":[], "x":' + "[" * 1_000_000))


@pytest.mark.parametrize(
    "package, head",
    [("darshan", b"3.41\0\0\0\0" + (6567223).to_bytes(8, "little")), ("otf2", b"\3BOTF2\0")],
)
def test_an_absent_extra_is_named(monkeypatch, package, head):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(vapro.InputError, match=f"pip install {package}"):
        vapro.load(save(head))


def test_progress_shows_at_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr("vapro.readers.progress.PATIENCE_S", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    vapro.load(save(gpu_profile(0, True)))
    assert "Reading 1 of 1" in capsys.readouterr().err


@pytest.mark.parametrize("name", [*LOGS, "profile", "dump"])
def test_damage_gives_a_result_or_a_message(name):
    write = {"profile": lambda: gpu_profile(0, True), "dump": dump}.get(
        name, lambda: log_text(name)
    )
    assert_survives_damage(Path(save(write())).read_bytes(), "trace_0", 40)
