"""Jobs whose timeline does not fit the budget, fed through the real collector on a fast clock."""

import random
from pathlib import Path

import pytest

import vapro
from days import DAY, HOUR, TROUBLES, Day, Fault, is_named, placed
from harness import VAPRO, run
from vapro.live.outputs import Output
from vapro.live.watch import Watcher

# A small budget brings an hour of these steps to where a real job is after a day.
BRIEF = {"seconds": HOUR, "step_s": 0.05, "tick_s": 4, "budget_mb": 1}


def judged(day):
    """The report, and what each fault truly cost."""
    costs = day.record("run")
    assert max(path.stat().st_size for path in Path("run").iterdir()) <= (day.budget_mb or 32) * 1e6
    report = vapro.analyze("run").to_dict()
    assert "judged from its summaries" in " ".join(report["warnings"])
    return report, costs


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_fault_anywhere_in_the_day_is_named_with_its_cost(trouble):
    fault = placed(trouble, random.Random(trouble), 3)
    report, (cost,) = judged(Day((fault,), ranks=3, step_s=0.5, tick_s=120, budget_mb=2))
    (finding,) = report["findings"]
    assert is_named(finding, trouble, fault, 3), finding
    assert finding["lost_s"] == pytest.approx(cost, rel=0.1)


def test_a_day_of_quick_steps_fits_the_default_budget_and_its_times_are_as_exact_as_stated():
    fault = Fault("slow", 1, 20 * HOUR, 20 * HOUR + 1200, 0.5)
    report, (cost,) = judged(Day((fault,), ranks=2, step_s=0.01))
    (finding,) = report["findings"]
    (stated,) = (each for each in report["warnings"] if "exact to about" in each)
    exact_s = float(stated.split()[-2])
    assert exact_s < 60 and finding["ranks"] == [1]
    assert finding["start_s"] == pytest.approx(fault.start_s, abs=1.1 * exact_s)
    assert finding["end_s"] == pytest.approx(fault.end_s, abs=1.1 * exact_s)
    assert finding["lost_s"] == pytest.approx(cost, rel=0.05)


@pytest.mark.parametrize("trouble", ["slowdown", "stalls", "hang"])
def test_steps_of_half_a_minute_between_many_calls(trouble):
    fault = placed(trouble, random.Random(trouble), 2)
    report, (cost,) = judged(Day((fault,), ranks=2, step_s=30, sends=1000))
    (finding,) = report["findings"]
    assert is_named(finding, trouble, fault, 2), finding
    assert finding["lost_s"] == pytest.approx(cost, rel=0.1)


def test_stalls_in_a_tiny_part_of_the_code_are_found():
    fault = Fault("stall", 1, HOUR, DAY, 30, 600)
    day = Day((fault,), ranks=2, seconds=3 * HOUR, step_s=10, sends=4000, budget_mb=8)
    report, (cost,) = judged(day)
    (finding,) = report["findings"]
    assert is_named(finding, "stalls", fault, 2), finding
    assert finding["lost_s"] == pytest.approx(cost, rel=0.1)


def test_a_week_stays_within_the_budget_and_its_last_day_is_seen():
    fault = Fault("slow", 0, 6.5 * DAY, 6.8 * DAY, 0.5)
    day = Day((fault,), ranks=2, seconds=7 * DAY, step_s=5, tick_s=600, budget_mb=1)
    report, (cost,) = judged(day)
    (finding,) = report["findings"]
    assert finding["ranks"] == [0] and finding["lost_s"] == pytest.approx(cost, rel=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_clean_job_is_normal_and_its_counts_are_exact(seed):
    report, _ = judged(Day(seed=seed, sends=seed, **BRIEF))
    assert (report["verdict"], report["findings"]) == ("normal", [])
    assert report["coverage"] > 0.95
    assert report["calls"].get("MPI_Send", 0) == seed * report["calls"]["MPI_Allreduce"]


def test_two_faults_at_different_times_are_told_apart_and_add_up():
    faults = Fault("slow", 0, 1000, 1400, 0.6), Fault("crowded", 2, 2500, 2800, 1)
    report, costs = judged(Day(faults, **BRIEF))
    found = sorted(report["findings"], key=lambda each: each["start_s"])
    assert [each["ranks"] for each in found] == [[0], [2]]
    assert found[1]["cause"] == "cpu_contention"
    assert [each["lost_s"] for each in found] == pytest.approx(costs, rel=0.1)
    shares = sum(each["share_s"] for each in found) + report["noise_s"]
    assert shares == pytest.approx(report["lost_s"], abs=1e-3)


def test_waiting_for_a_culprit_that_changes_at_every_step_is_not_a_slow_network():
    report, (cost,) = judged(Day((Fault("hopping", 0, 2000, 3000, 0.8),), **BRIEF))
    (finding,) = report["findings"]
    assert (finding["cause"], finding["ranks"]) == ("cpu_contention", [0, 1, 2, 3])
    assert finding["lost_s"] == pytest.approx(cost, rel=0.1)


@pytest.mark.parametrize("kind", ["slow", "crowded"])
def test_a_culprit_is_found_among_calls_that_are_too_dense_to_time(kind):
    fault = Fault(kind, 1, 30, 45, 0.5)
    day = Day((fault,), ranks=2, seconds=60, step_s=0.02, sends=4000, tick_s=0.5)
    report, (cost,) = judged(day)
    assert "only a sample of them was timed" in " ".join(report["warnings"])
    assert report["calls"]["MPI_Send"] == 4000 * report["calls"]["MPI_Allreduce"]
    (finding,) = report["findings"]
    assert (finding["category"], finding["ranks"]) == ("compute", [1])
    assert finding["lost_s"] == pytest.approx(cost, rel=0.1)


def test_every_call_is_kept_around_the_start_of_trouble_and_at_the_end():
    fault = Fault("stall", 1, 3000, HOUR, 5)
    Day((fault,), **BRIEF).record("run")
    trace = vapro.load("run")
    calls = trace.events.query("rank == 1 and name == 'MPI_Allreduce'")
    since_start = calls.start - calls.start.min()
    assert since_start.between(3005, 3010).sum() > 10
    assert (since_start > HOUR - 10).sum() > 100
    assert 0 < since_start.between(1000, 2900).sum() < 0.2 * 1900 / BRIEF["step_s"]


def test_a_long_run_is_compared_with_a_short_one_whose_timeline_is_whole():
    Day(**BRIEF | {"seconds": 60, "budget_mb": None}).record("good")
    everywhere = tuple(Fault("slow", rank, 0, HOUR, 0.3) for rank in range(4))
    Day(everywhere, **BRIEF).record("bad")
    finding = vapro.compare("good", "bad").to_dict()["findings"][0]
    assert (finding["category"], finding["ranks"]) == ("compute", [0, 1, 2, 3])
    assert finding["slowdown"] == pytest.approx(1.3, abs=0.03)


def test_events_and_exports_say_that_they_lack_the_summaries():
    Day((Fault("slow", 1, 2000, 2600, 0.5),), **BRIEF).record("run")
    done = run([*VAPRO, "export", "run", "--to", "parquet", "-o", "run.parquet"])
    assert "the export holds only those parts" in done.stderr
    for source in ("run.parquet", vapro.load("run").events):
        report = vapro.analyze(source).to_dict()
        assert report["verdict"] != "normal"
        assert "analyse the" in " ".join(report["warnings"])


class Opened(Output):
    def __init__(self):
        self.findings = []

    def publish(self, update):
        self.findings += update.opened


@pytest.mark.parametrize("kind, found_kind", [("slow", "degradation"), ("hang", "hang")])
def test_a_watcher_finds_a_late_fault_and_holds_no_more_as_the_job_ages(kind, found_kind):
    opened, held = Opened(), []
    watcher = Watcher(Path("run"), [opened])
    fault = Fault(kind, 1, 16 * HOUR, 18 * HOUR, 1)
    day = Day((fault,), ranks=2, seconds=18 * HOUR, step_s=0.2, tick_s=10, budget_mb=4)
    for now in day.stream("run", 1800):
        watcher.catch_up()
        watcher.analyze()
        held.append(sum(map(len, watcher.follower.ranks[0].file.pieces.values())))
        assert now > fault.start_s or not opened.findings
    assert [(each.kind, each.ranks) for each in opened.findings] == [(found_kind, [1])]
    assert max(held[22:]) <= 1.2 * max(held[:22])
