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


def save(content, name="file"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def assert_slow_middle(report):
    (finding,) = report["findings"]
    assert (finding["kind"], finding["start_step"], finding["end_step"]) == ("degradation", 31, 60)
    assert finding["lost_s"] == pytest.approx(7.5, rel=0.03)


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
    with pytest.raises(vapro.InputError, match="unpacks to more than"):
        vapro.load(save(gzip.compress(b'{"traceEvents":[' + b" " * (200 << 20))))
    with pytest.raises(vapro.InputError, match="nested too deeply"):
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
    monkeypatch.setattr("vapro.progress.PATIENCE_S", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    vapro.load(save(gpu_profile(0, True)))
    assert "Reading 1 of 1" in capsys.readouterr().err


@pytest.mark.parametrize("write", [lambda: gpu_profile(0, True), dump], ids=["profile", "dump"])
def test_damage_gives_a_result_or_a_message(write):
    assert_survives_damage(Path(save(write())).read_bytes(), "trace_0", 40)
