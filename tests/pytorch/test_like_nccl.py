"""torch's own parallel code on the stand-in GPU, with a backend that returns what NCCL's does.

In each job the last rank's kernels are slow in steps 15 to 29, and the network in steps 45 to 59.
"""

import importlib.util
from pathlib import Path

import pytest

from harness import PROGRAMS, RECORD, analysed, need, need_module, recorded, run, torch_ranks

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    need_module("torch")
    torch = Path(importlib.util.find_spec("torch").origin).parent
    library = tmp_path_factory.mktemp("backend") / "like_nccl.so"
    options = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib"]
    source = PROGRAMS / "pytorch/like_nccl.cpp"
    run([need("c++", "g++"), *options, source, "-ltorch_cpu", "-lc10", "-o", library])
    return library


def report_on(backend, style, ranks=2):
    report = recorded(torch_ranks("on_like_nccl.py", backend, style, ranks=ranks))[1]
    assert report["warnings"] == []
    return report


def blamed(report, cause):
    return [each for each in report["findings"] if each["cause"] == cause]


@pytest.mark.parametrize(
    "style, ranks",
    [("ddp", 2), ("hsdp", 4), ("synchronize", 2), ("unseen wait", 2)],
)
def test_the_slow_gpu_and_the_slow_network_are_told_apart(backend, style, ranks):
    report = report_on(backend, style, ranks)
    (gpu,), network = blamed(report, "gpu"), blamed(report, "network")[0]
    assert gpu["ranks"] == [ranks - 1] and gpu["devices"][0].startswith(f"GPU {ranks - 1} ")
    assert (gpu["start_step"], gpu["end_step"]) == pytest.approx((15, 29), abs=2)
    assert (network["start_step"], network["end_step"]) == pytest.approx((45, 59), abs=2)
    assert report["phases_s"]["backward"] > report["phases_s"]["forward"]


def test_a_job_without_phases(backend):
    report = report_on(backend, "no phases")
    assert [each["ranks"] for each in blamed(report, "gpu")] == [[1]]
    assert blamed(report, "network") and report["coverage"] > 0.9


def test_collectives_in_a_graph_are_never_blamed_on_a_gpu(backend):
    report = report_on(backend, "graph")
    assert not blamed(report, "gpu")
    assert "cannot be told apart" in " ".join(blamed(report, "unknown")[0]["evidence"])


@pytest.mark.parametrize("style", ["stuck kernel", "stuck host"])
def test_a_collective_that_never_ends_on_the_device_is_a_hang(backend, style):
    run([*RECORD, *torch_ranks("on_like_nccl.py", backend, style)], status=1)
    hang = analysed()["findings"][0]
    assert (hang["kind"], hang["ranks"]) == ("hang", [1])
    assert "all_reduce" in " ".join(hang["evidence"])
