"""Names the cause of a fault. Each cause is one file, with its evidence, test, wording and advice.

A cause's `diagnose` gets the `Evidence` of a fault, and gives a `Diagnosis` or None.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

from .evidence import Diagnosis, Evidence

# The files' names. They are asked in this order, and the first answer stands.
CAUSES = (
    "cpu_throttling",
    "cpu_contention",
    "hypervisor_steal",
    "gc",
    "data_loading",
    "page_faults",
    "blocked",
    "more_work",
    "network",
    "storage",
    "gpu",
    "slow_core",
    "memory",
    "unknown",
)


def diagnose(evidence: Evidence) -> Diagnosis:
    for name in CAUSES:
        ask: Callable[[Evidence], Diagnosis | None] = import_module(f"{__name__}.{name}").diagnose
        if diagnosis := ask(evidence):
            return diagnosis
    raise AssertionError("the last cause always answers")
