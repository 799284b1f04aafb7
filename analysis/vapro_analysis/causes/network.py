"""Transfers were slow after all partners had arrived."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Check the network links of {hosts} for errors and for other jobs' traffic. For ranks on the "
    "same host, check memory bandwidth."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.TRANSFER:
        return None
    line = f"transfers took {evidence.as_long} on average, not counting the wait for late ranks"
    return Diagnosis("network", "medium", [line], ADVICE, blames_host=True)
