"""Whichever torch is on the path. `make torch-versions` runs this with the oldest and newest."""

import json

import vapro
from harness import recorded, run, torch_ranks

FULLY_RECORDED = [2, 5]


def test_steps_are_recorded_and_the_results_are_identical():
    command = torch_ranks("any_version.py")
    done, report = recorded(command)
    assert done.stdout == run(command).stdout
    job, steps = json.loads(done.stdout), vapro.analyze("run").steps
    assert len(steps) == 2 * 12 and report["steps"]["count"] == 12
    assert (steps[["input", "forward", "backward", "optimizer"]] > 0).all(axis=None)

    lacks = [each for each in report["warnings"] if "not fully recorded" in each]
    missing = [
        name for name, count in job["called"].items() if report["calls"].get(name, 0) < count
    ]
    if job["version"] >= FULLY_RECORDED:
        assert not lacks and not missing and report["calls"]["all_reduce"] >= 2 * 12
        assert set(steps.step[steps.compilation > 0]) == {0, 9}
        assert any("size mismatch" in site.reason for site in vapro.load("run")._job.sites)
    elif missing:
        assert any("collectives" in each for each in lacks)
