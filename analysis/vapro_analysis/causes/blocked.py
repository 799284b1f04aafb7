"""The rank slept or was stopped, outside recorded IO."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Look at what this code waits for: a lock, another thread, a sleep, a stop signal or a mapped "
    "file."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.BLOCKED:
        return None
    if evidence.has("runqueue_s") or evidence.has("involuntary_switches"):
        return Diagnosis(
            "blocked", "high", ["it was asleep or stopped, outside any recorded IO"], ADVICE
        )
    doubt = "it slept or waited for a core, and `runqueue_s` would tell which"
    return Diagnosis("blocked", "low", [doubt], ADVICE)
