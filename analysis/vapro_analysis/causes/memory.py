"""The same instructions waited longer for memory. It takes hardware counters to see that."""

from __future__ import annotations

from .counts import Counts
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Look on {hosts} for another process that uses much cache or memory bandwidth. Keep each "
    "rank's memory on its own NUMA node (numactl --localalloc, srun --mem-bind=local)."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if not (counts := Counts.of(evidence)):
        return None
    parts, priced = counts.top_down(), counts.priced()
    if max(parts, key=lambda part: parts[part], default="back end") != "back end":
        return None
    if priced:
        is_memory = priced[0].name.endswith("misses") and priced[0].name != "branch_misses"
        return Diagnosis("memory", "high", counts.lines(), ADVICE, True) if is_memory else None
    # Where cache misses were counted and explain nothing, it is not the memory.
    if not counts.has("instructions") or not counts.clock() or counts.has("cache_misses"):
        return None
    lines = [
        f"the same instructions took {evidence.as_long}",
        "the core's clock speed did not fall",
    ]
    return Diagnosis("memory", "medium", counts.lines() + lines, ADVICE, blames_host=True)
