"""The rank slept or was stopped, outside recorded IO."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Find out what this code waits for. It may be a lock, another thread, a sleep call, a stop "
    "signal or a memory-mapped file."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.BLOCKED:
        return None
    if evidence.has("runqueue_s") or evidence.has("involuntary_switches"):
        line = f"{evidence.who} slept or stood still, but not in any recorded IO call"
        return Diagnosis("blocked", "high", [line], ADVICE)
    doubt = f"{evidence.who} either slept or waited for a core; a `runqueue_s` column would tell"
    return Diagnosis("blocked", "low", [doubt], ADVICE)
