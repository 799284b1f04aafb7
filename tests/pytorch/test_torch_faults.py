"""Unmodified torch jobs, with a fault on rank 1 from step 30 to step 59."""

import pytest

import vapro
from harness import need_module, recorded, top_finding, torch_ranks

pytestmark = pytest.mark.alone

FAULTS = {
    "backward under DDP": ("--fault backward", "compute", "blocked", "backward"),
    "backward under FSDP": ("--fault backward --parallel fsdp", "compute", "blocked", "backward"),
    "dataset": ("--fault dataset", "io", "data_loading", "input"),
    "dataset with workers": ("--fault dataset --workers 2", "io", "data_loading", "input"),
    "pipeline stage": ("--fault forward --parallel pipeline --vary", "compute", None, "forward"),
}


def report_on(arguments):
    report = recorded(torch_ranks("train.py", *arguments.split()))[1]
    assert (report["ranks"], report["warnings"]) == (2, [])
    return report


def assert_the_summaries_agree(finding):
    """As if the job had outlasted its timeline."""
    trace = vapro.load("run")
    trace._job.needs_summaries = True
    other = top_finding(vapro.analyze(trace).to_dict())
    assert (other["category"], other["ranks"]) == (finding["category"], finding["ranks"])
    assert other["lost_s"] == pytest.approx(finding["lost_s"], rel=0.4)
    return other


@pytest.mark.parametrize("case", FAULTS)
def test_a_lasting_fault(case):
    arguments, category, cause, phase = FAULTS[case]
    report = report_on(arguments)
    finding = top_finding(report)
    assert (finding["kind"], finding["category"]) == ("degradation", category)
    assert finding["ranks"] == [1] and cause in (None, finding["cause"])
    assert finding["start_step"] == pytest.approx(30, abs=4)
    assert finding["end_step"] == pytest.approx(59, abs=4)
    assert finding["site"].startswith(phase) and "train.py:" in finding["site"]
    assert report["coverage"] > 0.8
    assert cause in (None, assert_the_summaries_agree(finding)["cause"])
    if "workers" in case:
        assert any("a worker took" in line for line in finding["evidence"])


def test_full_collections():
    finding = top_finding(report_on("--fault gc"))
    assert (finding["kind"], finding["cause"], finding["ranks"]) == ("jitter", "gc", [1])
    assert assert_the_summaries_agree(finding)["cause"] == "gc"


@pytest.mark.parametrize("function", ["torch", "async_save"])
def test_a_slow_checkpoint(function):
    finding = top_finding(report_on(f"--fault checkpoint --save-every 6 --save-with {function}"))
    assert (finding["category"], finding["cause"], finding["ranks"]) == ("io", "storage", [1])
    assert finding["site"].startswith("checkpoint")
    if function == "torch":  # summaries do not judge a background thread
        assert assert_the_summaries_agree(finding)["site"].startswith("checkpoint")


@pytest.mark.parametrize("lengths", ["", "--vary"])
def test_longer_sequences_are_more_work(lengths):
    report = report_on(f"--fault long {lengths}")
    finding = top_finding(report)
    assert (finding["kind"], finding["cause"], finding["ranks"]) == ("imbalance", "more_work", [1])
    assert finding["start_step"] == pytest.approx(30, abs=4)
    if not lengths:  # in so few steps, each of the varying lengths comes too seldom
        assert assert_the_summaries_agree(finding)["cause"] == "more_work"


def test_inference_without_an_optimizer():
    finding = top_finding(recorded(torch_ranks("inference.py"))[1])
    assert (finding["category"], finding["ranks"]) == ("compute", [1])
    assert finding["start_step"] == pytest.approx(30, abs=4)


def test_a_hugging_face_trainer():
    need_module("transformers")
    report = recorded(torch_ranks("trainer.py", "slow"))[1]
    finding = top_finding(report)
    assert (finding["cause"], finding["ranks"]) == ("data_loading", [1])
    assert (finding["start_step"], finding["end_step"]) == pytest.approx((20, 39), abs=2)
    assert finding["site"].startswith("input (trainer.py:")
    phases = {"input", "forward", "backward", "optimizer", "checkpoint", "communication"}
    assert set(report["phases_s"]) == phases
    assert report["coverage"] > 0.7
