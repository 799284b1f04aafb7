"""The fleet takes its facts from a report's fields, and from its words only if it is old."""

from pathlib import Path

import pytest

import vapro
from simulator import Fault, Simulation
from vapro.fleets.summary import summary_of

FAULTS = Path(__file__).parent.parent / "recordings" / "faults"
NEW_FIELDS = ("core", "own_contention")


def findings_of(report):
    """As they are, in other words, and as an older vapro stored them."""
    findings = report["findings"]
    reworded = [each | {"evidence": [], "advice": ""} for each in findings]
    old = [{name: v for name, v in each.items() if name not in NEW_FIELDS} for each in findings]
    return [summary_of(report | {"findings": each}).findings for each in (findings, reworded, old)]


def test_the_core_at_fault():
    for findings in findings_of(vapro.analyze(FAULTS / "lammps-quota").to_dict()):
        places = {each.cause: each.place_on("vm") for each in findings}
        assert (places["slow_core"], places["cpu_throttling"]) == ("core 1", None)


@pytest.mark.parametrize("affinity, rival", [("0-1", "own"), ("0-3", None)])
def test_ranks_that_take_each_others_cores(affinity, rival):
    table, calm = (Simulation(steps=100, faults=each).table() for each in ((Fault(),), ()))
    lost = ((table.end - table.start) - (calm.end - calm.start)) * (table.name == "solve")
    trace = vapro.load(table.assign(runqueue_s=lost.clip(lower=0)))
    for rank in trace._job.ranks:
        rank.details["affinity"] = affinity
    for findings in findings_of(vapro.analyze(trace).to_dict()):
        assert (findings[0].cause, findings[0].rival) == ("cpu_contention", rival)
