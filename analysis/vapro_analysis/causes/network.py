"""Transfers were slow after all partners had arrived."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Check the links of {hosts} for errors and for other jobs' traffic. Within one host, check "
    "memory bandwidth."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.TRANSFER:
        return None
    line = f"transfers took {1 + evidence.size:.1f} times as long, after all had arrived"
    return Diagnosis("network", "medium", [line], ADVICE, blames_host=True)
