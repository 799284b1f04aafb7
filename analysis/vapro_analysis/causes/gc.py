"""Python's garbage collector ran in the program's place."""

from __future__ import annotations

from ..model.channels import Channel
from ..model.wording import counted
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Call gc.freeze() once the program has started. Or call gc.disable(), and run gc.collect() on "
    "all ranks at the same step."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.GC:
        return None
    full, count = int(evidence.total("pauses.full")), int(evidence.total("pauses.rows"))
    collections = counted(full, "full collection") if full else counted(count, "collection")
    line = f"garbage collection in Python took {evidence.for_each_rank(evidence.excess)}"
    if count:
        line += f", with {collections} in all"
    return Diagnosis("gc", "high", [line], ADVICE)
