"""The rank waited for a core while its cgroup was out of quota."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import CAUSE_SHARE, Diagnosis, Evidence

ADVICE = (
    "A CPU quota held the job back on {hosts}. Raise the limit of its cgroup or container, or run "
    "fewer threads."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.QUEUED:
        return None
    throttled = evidence.around("host.throttled_s")
    # The total is read only now and then, so the fault's own cells hold just a part of it.
    if (
        min(throttled / CAUSE_SHARE, evidence.total("host.throttled_s") / CAUSE_SHARE**2)
        < evidence.excess
    ):
        return None
    # The kernel sums the throttled time over CPUs, so it can exceed what the ranks lost.
    held = evidence.for_each_rank(min(throttled, evidence.excess))
    line = f"the job's cgroup used up its CPU quota, and was throttled for {held}"
    return Diagnosis("cpu_throttling", "high", [line], ADVICE)
