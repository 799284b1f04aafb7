"""The job's own checkpoint, saved in the background, slowed its steps."""

from __future__ import annotations

from ..model.channels import Channel
from ..model.columns import runs
from ..model.wording import counted, listed
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Save from another process (async_checkpointer_type=AsyncCheckpointerType.PROCESS) and leave "
    "a core free for it, or save less often."
)
HOW = {
    Channel.BLOCKED: "asleep or waiting for Python's interpreter lock",
    Channel.GC: "in garbage collections",
    Channel.QUEUED: "waiting for a CPU",
    Channel.RUNNING: "computing more slowly",
    Channel.PAGING: "on page faults",
    Channel.TRANSFER: "in slower transfers",
}
LEAST_SHARE = 0.1


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if not evidence.fault.is_save:
        return None
    is_saving = evidence.ledger.evidence["saving_s"][evidence.is_culprit].sum(axis=0) > 0
    saves = len(runs(is_saving)[0])
    during = counted(saves, "background checkpoint")
    seconds: dict[Channel, float] = dict.fromkeys(HOW, 0.0)
    for part in evidence.fault.with_side_effects():
        seconds[part.channel] = seconds.get(part.channel, 0.0) + part.cells.total
    total = sum(seconds.values())
    shares = [
        f"{seconds[channel] / total:.0%} {HOW[channel]}"
        for channel in sorted(HOW, key=lambda each: -seconds[each])
        if seconds[channel] >= LEAST_SHARE * total
    ]
    lines = [
        f"steps were slower during {during} than just before and after",
        f"the extra time was spent {listed(shares, len(HOW))}",
    ]
    return Diagnosis("checkpoint", "high" if saves > 1 else "medium", lines, ADVICE)
