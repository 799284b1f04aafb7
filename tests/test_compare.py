"""Why one run differs from another."""

import json

import pytest

import vapro
from harness import VAPRO, run
from simulator import PATTERNS, Fault, Simulation


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_run_that_is_slower_everywhere_from_its_first_step(pattern):
    good, bad = (
        Simulation(pattern),
        Simulation(pattern, seed=1, faults=(Fault(ranks=None, window=(0, 1), factor=1.3),)),
    )
    assert vapro.analyze(bad.table()).verdict == "normal"
    report = vapro.compare(good.table(), bad.table()).to_dict()
    (finding,) = report["findings"]
    assert (finding["kind"], finding["category"]) == ("degradation", "compute")
    assert finding["slowdown"] == pytest.approx(1.3, abs=0.05) and len(finding["ranks"]) >= 7
    assert finding["lost_s"] == pytest.approx(bad.true_loss(), rel=0.15)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("seed", range(3))
def test_two_clean_runs_do_not_differ(pattern, seed):
    runs = (Simulation(pattern, seed=seed + n, heavy_tails=True).table() for n in (10, 20))
    assert vapro.compare(*runs).verdict == "normal"


def test_the_command_is_a_gate_and_splits_the_difference():
    slow_disk = Fault("io", None, (0, 1), 3)
    for name, faults in (("good", ()), ("same", ()), ("bad", (slow_disk,))):
        table = Simulation(seed=len(faults) + len(name), faults=faults).table()
        table.assign(host=table.host.astype(str) + "b" * len(faults)).to_csv(name, index=False)
    run([*VAPRO, "compare", "good", "same", "--check"])
    done = run([*VAPRO, "compare", "good", "same", "bad", "--check", "--json", "-"], status=1)
    report = json.loads(done.stdout)
    assert [each["verdict"] for each in report["runs"]] == ["normal", "normal", "variance"]
    assert "node0b" in json.dumps(report["environment_changes"])
    shares = report["difference"]["by_category"]
    assert shares["io"] == pytest.approx(sum(shares.values()), rel=0.1)


def test_a_host_that_keeps_turning_up():
    faults = [(), (Fault(ranks=(5,)),), (), (Fault(ranks=(6,)),)]
    runs = [Simulation(seed=n, faults=each).table() for n, each in enumerate(faults)]
    assert vapro.compare(*runs).to_dict()["recurring_hosts"] == [
        {"host": "node1", "blamed": 2, "used": 4}
    ]


def test_runs_that_cannot_be_compared_get_a_reason():
    table = Simulation().table()
    for other, words in (
        (Simulation(ranks=4).table(), "has 4 ranks"),
        (table.assign(name=table.name + "2"), "different jobs"),
    ):
        with pytest.raises(vapro.InputError, match=words):
            vapro.compare(table, other)


def test_a_slow_run_that_was_cut_short_is_compared_step_for_step():
    slow = Simulation(seed=1, steps=12, faults=(Fault(ranks=None, window=(0, 1), factor=12),))
    report = vapro.compare(Simulation().table(), slow.table())
    assert slow.wall_s() < Simulation().wall_s() and report.verdict == "variance"
    difference = report.to_dict()["difference"]
    assert difference["by_category"]["compute"] == pytest.approx(slow.true_loss(), rel=0.1)
    assert difference["work"] == pytest.approx(12 / 200, rel=0.1)
    assert "step for step" in repr(report)


def test_the_gate_passes_a_faster_run_though_it_has_a_finding():
    Simulation(compute_s=0.06).table().to_csv("old", index=False)
    Simulation(seed=1, faults=(Fault(factor=1.5),)).table().to_csv("new", index=False)
    for gate in (["--check"], ["--fail-on", "notice"]):
        done = run([*VAPRO, "compare", "old", "new", *gate, "--json", "-"])
        assert json.loads(done.stdout)["findings"]
    run([*VAPRO, "compare", "new", "old", "--check"], status=1)
