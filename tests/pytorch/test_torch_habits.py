"""Training jobs as people write them, each with one fault that the report must name."""

import re
import sys

import pytest

import vapro
from harness import PROGRAMS, recorded, top_finding, torch_ranks

pytestmark = pytest.mark.alone


def report_on(*arguments):
    report = recorded(torch_ranks("habits.py", *arguments))[1]
    assert (report["ranks"], report["warnings"]) == (2, [])
    return report


def with_cause(report, cause):
    found = [each for each in report["findings"] if each["cause"] == cause]
    assert found, report["findings"]
    return found[0]


def as_if_it_were_long(monkeypatch):
    """The reports from the summaries alone, and from many windows."""
    trace = vapro.load("run")
    trace._job.needs_summaries = True
    yield vapro.analyze(trace).to_dict()
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", 500)
    yield vapro.analyze("run").to_dict()


def spikes_of(finding):
    return sorted((each["rank"], each["step"]) for each in finding["spikes"])


def assert_rank_1_in_the_middle(finding, first=30, last=59):
    assert finding["ranks"] == [1]
    assert (finding["start_step"], finding["end_step"]) == pytest.approx((first, last), abs=4)


def test_compiling_again_after_warm_up(monkeypatch):
    finding = with_cause(report_on("new_shapes", "recompile"), "compilation")
    assert spikes_of(finding) == [(1, 35), (1, 50), (1, 70)]
    assert finding["lost_s"] > 0.5 and finding["site"].startswith("compilation (habits.py:")
    assert any(re.search(r"reason: .*size mismatch", line) for line in finding["evidence"])
    steps = vapro.analyze("run").steps
    assert sorted(steps.step[(steps.compilation > 0) & (steps["rank"] == 1)]) == [0, 35, 50, 70]
    for report in as_if_it_were_long(monkeypatch):
        assert with_cause(report, "compilation")["ranks"] == [1]


def test_a_stall_on_a_new_shape():
    findings = report_on("new_shapes", "new shape")["findings"]
    (finding,) = (each for each in findings if "new shape" in " ".join(each["evidence"]))
    assert spikes_of(finding) == [(1, 35), (1, 50), (1, 70)] and finding["lost_s"] > 0.6
    assert finding["site"].startswith("forward Net (habits.py:")


def test_a_save_in_the_background():
    finding = with_cause(report_on("background_save"), "checkpoint")
    assert finding["start_step"] == pytest.approx(11, abs=2) and finding["end_step"] >= 70
    assert "3 background checkpoints" in " ".join(finding["evidence"])


def test_declared_work_tells_more_work_from_a_slow_rank():
    finding = with_cause(report_on("packed", "long"), "more_work")
    assert (finding["kind"], finding["confidence"]) == ("imbalance", "high")
    assert_rank_1_in_the_middle(finding)


def test_an_input_section_takes_in_a_loader_and_a_module():
    finding = with_cause(report_on("own_iterator", "slow"), "data_loading")
    assert finding["site"].startswith("input: next batch")
    assert_rank_1_in_the_middle(finding)


def test_an_optimizers_closure_and_the_start_up_before_it():
    summary = report_on("closure", "backward")
    assert_rank_1_in_the_middle(top_finding(summary))
    assert summary["phases_s"]["optimizer"] >= 90 * 0.005 and summary["steps"]["count"] == 90
    report = vapro.analyze("run")
    steps = report.steps
    assert len(steps) == 2 * 90 and steps.optimizer.min() >= 0.005
    assert steps.iloc[:, 3:].sum(axis=1).to_numpy() == pytest.approx(steps.duration)
    assert steps.other.max() < 1, "the set-up is part of a step"
    slow = steps[steps.step.between(30, 59) & (steps["rank"] == 1)]
    assert slow.backward.min() > 0.03
    for axes in (report.plot.steps(), report.plot.timeline()):
        labels = {each.get_text() for each in axes.get_legend().get_texts()}
        assert {"input", "forward", "backward", "optimizer"} <= labels
    assert not re.search("phase_(begin|end)|_io_File", report.to_html() + str(summary))


def test_a_1f1b_pipeline():
    assert_rank_1_in_the_middle(top_finding(recorded(torch_ranks("pipelined.py"))[1]), 20, 39)


def test_lightning():
    pytest.importorskip("lightning_utilities", reason="runs only where Lightning is present")
    report = recorded([sys.executable, PROGRAMS / "pytorch/under_lightning.py"])[1]
    assert (len(report["launches"]), report["ranks"]) == (1, 2)
    assert_rank_1_in_the_middle(top_finding(report))
    assert {"input", "forward", "backward", "optimizer"} <= set(report["phases_s"])
