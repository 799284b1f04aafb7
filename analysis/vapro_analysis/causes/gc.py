"""Python's garbage collector ran in the program's place."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Call gc.freeze() once the program has started, or gc.disable() and then gc.collect() on all "
    "ranks at the same step."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.GC:
        return None
    full, count = int(evidence.total("pauses.full")), int(evidence.total("pauses.rows"))
    counted = f"{full:,} full collections" if full else f"{count:,} collections"
    return Diagnosis(
        "gc", "high", [f"{counted} took {evidence.excess * 1e3:,.0f} ms in all"], ADVICE
    )
