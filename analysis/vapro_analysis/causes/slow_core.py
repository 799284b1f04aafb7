"""The core itself ran more slowly."""

from __future__ import annotations

from ..model.channels import Channel
from ..model.wording import times_as_long
from .counts import Counts
from .evidence import CAUSE_SHARE, Diagnosis, Evidence
from .probe import read_probe

ADVICE = "Check {cores} for a busy sibling hyperthread and for thermal or power throttling."


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.RUNNING or evidence.culprits[0].device:
        return None
    counts = Counts.of(evidence)
    clock = counts and counts.clock()
    if clock and clock[0] / clock[1] - 1 >= 2 * CAUSE_SHARE * evidence.size:
        line = f"the core's clock fell from {clock[0] / 1e9:.2f} to {clock[1] / 1e9:.2f} GHz"
        return Diagnosis("slow_core", "high", [line], ADVICE, blames_host=True)
    probe = read_probe(evidence)
    if (
        not probe
        or not probe.is_raised
        or not probe.moves_with_excess
        or (counts and counts.priced())
    ):
        return None
    line = f"a small speed test on the same core also took {times_as_long(probe.slowdown)}"
    # A rank that is always slow has no other times of its own to compare with.
    confidence = "low" if evidence.fault.is_steady else "medium"
    return Diagnosis("slow_core", confidence, [line], ADVICE, blames_host=True)
