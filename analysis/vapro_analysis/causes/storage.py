"""File calls took longer for the same bytes."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Check the file system for other users' load, or move these files to faster or local storage."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.STORAGE:
        return None
    line = f"file calls took {evidence.as_long} on average, for the same amount of data"
    return Diagnosis("storage", "high", [line], ADVICE)
