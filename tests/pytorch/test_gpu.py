"""GPU timing: on a stand-in device everywhere, and on real cards where there are some."""

import sys

import pytest

from harness import (
    PROGRAMS,
    need_module,
    recorded,
    run,
    tallies,
    top_finding,
    torch_ranks,
    torchrun,
)

pytestmark = pytest.mark.alone


def on_stand_in(fault):
    run(["cc", "-shared", "-fPIC", PROGRAMS / "pytorch/nvml.c", "-o", "libnvidia-ml.so.1"])
    done, report = recorded(torch_ranks("stand_in_gpu.py", fault), {"LD_LIBRARY_PATH": "."})
    assert report["warnings"] == []
    assert tallies(done.stdout)["events"] < 2 * 60 * 9 / 2, "events are not reused"
    return top_finding(report)


def test_slow_kernels_name_the_device_and_its_sensors():
    finding = on_stand_in("kernels")
    assert (finding["cause"], finding["ranks"]) == ("gpu", [1])
    assert finding["devices"][0].startswith("GPU 5 (Stand-in) of ")
    assert (finding["start_step"], finding["end_step"]) == pytest.approx((20, 39), abs=2)
    assert finding["slowdown"] == pytest.approx(2, rel=0.15)
    assert "1,980 to 990 MHz" in finding["evidence"][1] and "heat" in finding["evidence"][2]


@pytest.mark.parametrize(
    "fault, cause, ranks",
    [("host", "unknown", [1]), ("gc", "gc", [1]), ("network", "network", [0, 1])],
)
def test_other_faults_are_not_the_gpus(fault, cause, ranks):
    finding = on_stand_in(fault)
    assert (finding["cause"], finding["ranks"]) == (cause, ranks)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_on_real_cards(parallel):
    need_module("torch")
    cards = int(
        run([sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]).stdout
    )
    if not cards:
        pytest.skip("needs an NVIDIA GPU")
    command = torchrun("real_gpu.py", parallel, ranks=min(cards, 4))
    done, report = recorded(command)
    assert done.stdout == run(command).stdout and report["warnings"] == []
    finding = top_finding(report)
    assert (finding["cause"], finding["ranks"]) == ("gpu", [min(cards, 4) - 1])
    assert (finding["start_step"], finding["end_step"]) == pytest.approx((20, 39), abs=2)
    assert finding["devices"] and report["calls"]["all_reduce"] >= 60
