"""The tests on real jobs overlook a finding only if the machine can have caused it."""

import pytest

import machine
from harness import top_finding

NOTHING = dict.fromkeys(machine.totals(), 0.0)


@pytest.mark.parametrize(
    "cause, counted_s, lost_s, is_overlooked",
    [
        ("cpu_contention", 3, 3, True),
        ("cpu_contention", 0.5, 3, False),
        ("cpu_throttling", 3, 3, True),
        ("cpu_throttling", 0, 3, False),
        ("hypervisor_steal", 8, 8, True),
        ("hypervisor_steal", 0, 8, False),
        ("slow_core", 0, 3, True),
        ("slow_core", 0, 8, False),
        ("unknown", 8, 3, False),
    ],
)
def test_a_finding_is_held_against_the_kernels_counts(
    monkeypatch, cause, counted_s, lost_s, is_overlooked
):
    later = {name: total + counted_s * (name == cause) for name, total in NOTHING.items()}
    monkeypatch.setattr(machine, "totals", iter([NOTHING, later]).__next__)
    machine.start_counting()
    first, injected = {"cause": cause, "lost_s": lost_s}, {"cause": "gc", "lost_s": 1}
    found = top_finding({"wall_s": 10, "findings": [first, injected]})
    assert found is (injected if is_overlooked else first)
