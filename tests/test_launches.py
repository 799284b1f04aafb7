"""Every launch of a recording is judged, and findings and reports have a severity."""

import json
from pathlib import Path

import pytest

import vapro
from forger import LongJob, RankWriter, note
from harness import VAPRO, run
from simulator import Fault, Simulation
from vapro_analysis.severity import severity_of

HOUR_NS = 3600 * 10**9
LONG_AND_CLEAN = Simulation(ranks=4, steps=1500)
LONG_AND_MILD = Simulation(ranks=4, steps=3000, faults=(Fault(window=(0.4, 0.6), factor=1.25),))
SHORT_AND_CLEAN = Simulation(ranks=2, steps=200)
SHORT_AND_SLOW = Simulation(ranks=2, steps=200, faults=(Fault(factor=2.5),))
TOO_SHORT = Simulation(ranks=3, steps=1)


def recording(name, *simulations):
    """A launch for each simulation, an hour after the one before."""
    for number, simulation in enumerate(simulations):
        job, folder = LongJob(simulation), Path(name, str(number))
        folder.mkdir(parents=True)
        for rank in range(simulation.ranks):
            writer = RankWriter(folder, rank, simulation.ranks, skew_ns=number * HOUR_NS)
            with writer.path.open("ab") as file:
                file.write(note(process=100 * number + rank))
            writer.add(*job.calls(rank), int(job.ends[-1]) + 2000, complete=True)
    return name


def verdicts(report):
    return [(each["launch"], each["verdict"]) for each in report["launches"]]


@pytest.mark.parametrize(
    "kind, lost_s, wall_s, confidence, severity",
    [
        ("hang", None, None, "medium", "critical"),
        ("degradation", 20, 100, "high", "critical"),
        ("degradation", 0.2, 0.5, "high", "critical"),
        ("degradation", 19.9, 100, "high", "warning"),
        ("degradation", 70, 100, "medium", "warning"),
        ("jitter", 1, 20, "medium", "warning"),
        ("jitter", 0.99, 10, "high", "notice"),
        ("jitter", 4.9, 100, "high", "notice"),
        ("imbalance", 70, 100, "low", "notice"),
        ("degradation", None, 100, "high", "notice"),
        ("degradation", 1, 0, "high", "notice"),
    ],
)
def test_severity_follows_cost_and_confidence(kind, lost_s, wall_s, confidence, severity):
    assert severity_of(kind, lost_s, wall_s, confidence) == severity


def test_a_short_slow_launch_is_not_hidden_by_a_long_clean_one():
    folder = recording("run", LONG_AND_CLEAN, SHORT_AND_SLOW)
    report = json.loads(run([*VAPRO, "analyze", folder, "--json", "-", "--check"], status=1).stdout)
    assert verdicts(report) == [(1, "normal"), (2, "variance")]
    assert (report["ranks"], report["findings"][0]["ranks"]) == (2, [1])
    described = {name: report[name] for name in ("verdict", "severity", "wall_s", "lost_s")}
    assert report["launches"][1] == {"launch": 2, **described}
    assert report["launches"][0]["severity"] is None
    assert "This is launch 2" in report["warnings"][0]
    assert vapro.analyze(vapro.load(folder)).to_dict() == report


def test_a_picked_launch_decides_the_status_alone():
    folder = recording("run", LONG_AND_CLEAN, SHORT_AND_SLOW)
    options = ["--launch", "1", "--check", "--fail-on", "notice", "--json", "-"]
    report = json.loads(run([*VAPRO, "analyze", folder, *options]).stdout)
    assert (report["ranks"], report["severity"]) == (4, None)
    assert verdicts(report) == [(1, "normal"), (2, "variance")]


def test_without_findings_the_largest_launch_is_described():
    report = vapro.analyze(recording("run", TOO_SHORT, LONG_AND_CLEAN, SHORT_AND_CLEAN)).to_dict()
    assert (report["verdict"], report["ranks"]) == ("normal", 4)
    assert verdicts(report) == [(1, "insufficient_data"), (2, "normal"), (3, "normal")]


def test_the_costliest_launch_is_described_and_the_most_severe_fails_the_gate():
    folder = recording("run", SHORT_AND_SLOW, LONG_AND_MILD)
    report = vapro.analyze(folder)
    short, long = report.to_dict()["launches"]
    assert long["lost_s"] > short["lost_s"]
    assert report.severity == long["severity"] == report.findings.severity[0] == "notice"
    assert f"findings too: 1 ({short['severity']})" in report.to_dict()["warnings"][1]
    run([*VAPRO, "analyze", folder, "--fail-on", "warning"], status=1)
    run([*VAPRO, "analyze", folder, "--fail-on", "warning", "--launch", "2"])


def test_narrowing_applies_to_the_launches_that_it_fits():
    folder = recording("run", LONG_AND_MILD, SHORT_AND_SLOW)
    report = vapro.analyze(folder, ranks=iter([3])).to_dict()
    assert verdicts(report) == [(1, "normal"), (2, "insufficient_data")]
    assert "Launch 2 was not judged: none of the chosen ranks" in report["warnings"][1]
    with pytest.raises(vapro.InputError, match="none of the chosen ranks"):
        vapro.analyze(folder, ranks=[4])


def test_runs_are_compared_launch_by_launch():
    always_slow = Simulation(ranks=2, faults=(Fault(ranks=None, window=(0, 1), factor=1.5),))
    before = recording("before", LONG_AND_CLEAN, SHORT_AND_CLEAN)
    after = recording("after", LONG_AND_CLEAN, always_slow)
    done = run([*VAPRO, "compare", before, after, "--fail-on", "notice", "--json", "-"], status=1)
    report = json.loads(done.stdout)
    assert verdicts(report) == [(1, "normal"), (2, "variance")]
    assert report["difference"]["wall_s"] == pytest.approx(always_slow.true_loss(), rel=0.1)
    other = recording("other", Simulation(ranks=5, steps=1500), SHORT_AND_CLEAN)
    with pytest.raises(vapro.InputError, match="has 5 ranks"):
        vapro.compare(before, other)


def test_each_log_is_a_launch():
    for name, times in {
        "a.log": [100] * 900,
        "b.log": [100] * 99 + [300] * 99 + [100] * 99,
    }.items():
        lines = (f"iter {n}: loss 3.1, time {ms}.00ms, mfu 9%\n" for n, ms in enumerate(times))
        Path(name).write_text("".join(lines))
    report = vapro.analyze("a.log", "b.log").to_dict()
    assert verdicts(report) == [(1, "normal"), (2, "variance")]
    assert report["verdict"] == "variance" and "2: b.log" in report["warnings"][0]
