"""The rank lost its core without the kernel switching it out."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import CAUSE_SHARE, Diagnosis, Evidence

ADVICE = (
    "The hypervisor gave {cores} to another virtual machine. Use dedicated instances, or move to "
    "another host."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.STOLEN:
        return None
    lines = [f"{evidence.who} lost CPU time that the kernel did not give to any other process"]
    stolen = evidence.around("host.steal_s")
    if stolen < CAUSE_SHARE * evidence.excess:
        return Diagnosis("hypervisor_steal", "low", lines, ADVICE, blames_host=True)
    lines.append(f"the hypervisor reported a steal time of {evidence.for_each_rank(stolen)}")
    return Diagnosis("hypervisor_steal", "high", lines, ADVICE, blames_host=True)
