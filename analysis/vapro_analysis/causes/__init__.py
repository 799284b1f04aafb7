"""Names the cause of a fault. Each cause is one file, with its evidence, test, wording and advice.

A cause's `diagnose` gets the `Evidence` of a fault, and gives a `Diagnosis` or None.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

from .code import describe_code, excess_by_function
from .evidence import Diagnosis, Evidence

# The files' names. They are asked in this order, and the first answer stands.
CAUSES = (
    "checkpoint",
    "compilation",
    "new_shape",
    "cpu_throttling",
    "cpu_contention",
    "hypervisor_steal",
    "gc",
    "data_loading",
    "page_faults",
    "gil",
    "workers",
    "blocked",
    "more_work",
    "mpi_backlog",
    "network",
    "storage",
    "gpu",
    "slow_core",
    "memory",
    "unknown",
)
# These slow down whatever code runs, so naming some would mislead.
SLOW_EVERYWHERE = ("slow_core", "gpu", "checkpoint", "cpu_contention")


def _with_code(diagnosis: Diagnosis, evidence: Evidence) -> Diagnosis:
    if diagnosis.is_program or diagnosis.cause in SLOW_EVERYWHERE:
        return diagnosis
    functions, total = excess_by_function(evidence)
    if functions:
        diagnosis.code, line = describe_code(functions, total)
        diagnosis.evidence = [*diagnosis.evidence, line]
    return diagnosis


def diagnose(evidence: Evidence) -> Diagnosis:
    for name in CAUSES:
        ask: Callable[[Evidence], Diagnosis | None] = import_module(f"{__name__}.{name}").diagnose
        if diagnosis := ask(evidence):
            return _with_code(diagnosis, evidence)
    raise AssertionError("the last cause always answers")
