"""A GPU had work queued, and its kernels took longer."""

from __future__ import annotations

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, ratio
from ..model.wording import counted
from .evidence import CAUSE_SHARE, Diagnosis, Evidence

ADVICE = (
    "Check {devices} with `nvidia-smi -q -d PERFORMANCE,TEMPERATURE` for throttling, and look for "
    "other processes on it. If this happens again, keep jobs off that GPU."
)
UNSEEN = (
    "no GPU's sensors show a fault, and a GPU that only waits for another one also looks slow",
    "collectives inside a CUDA graph are not seen, so a slow GPU and a slow network cannot be "
    "told apart",
)
UNSEEN_ADVICE = (
    "Record a run without CUDA graphs, or give vapro a torch.profiler trace, in which each "
    "collective can be seen."
)
# NVML's bits. The others say that the device is idle or follows its settings.
THROTTLE_REASONS = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "a power brake",
}
CLOCK_EFFECT = 0.05


def _signs(evidence: Evidence) -> list[str]:
    """What the device's sensors show in the fault, and not at other times."""
    if not evidence.total("gpu.rows"):
        return []

    def now_and_usual(name: str) -> tuple[float, float]:
        usual = evidence.median(f"gpu.{name}", "gpu.rows", evidence.elsewhere)
        return evidence.median(f"gpu.{name}", "gpu.rows"), float(np.nan_to_num(usual))

    signs = []
    clock, usual_clock = now_and_usual("clock_mhz")
    if 0 < clock * (1 + CLOCK_EFFECT) < usual_clock:
        signs.append(f"the GPU's clock fell from {usual_clock:,.0f} to {clock:,.0f} MHz")
    # A busy GPU is at its power cap all day.
    reasons = {
        reason
        for bit, reason in THROTTLE_REASONS.items()
        if np.subtract(*now_and_usual(f"throttled.{bit}")) >= CAUSE_SHARE
    }
    if reasons:
        temperature = evidence.median("gpu.temperature_c", "gpu.rows")
        throttled_by = " and ".join(sorted(reasons))
        signs.append(f"the GPU was throttled by {throttled_by}, at {temperature:.0f} C")
    if retries := int(evidence.total("gpu.allocator_retries")):
        signs.append(f"the allocator ran out of GPU memory and retried {counted(retries, 'time')}")
    return signs


def _may_be_unseen_waiting(evidence: Evidence) -> bool:
    """A collective that is not recorded makes all of its members seem to compute for longer."""
    if any(rank.details.get("captured_collectives") for rank in evidence.culprits):
        return True
    if evidence.ledger.ranks == 1:
        return False
    if not evidence.expected[evidence.peers].any():
        return True
    excess = evidence.ledger.excess[evidence.channel]
    bins = evidence.inside.any(axis=0)
    level = ratio(excess[:, bins].sum(axis=1), evidence.expected[:, bins].sum(axis=1))
    return bool(np.median(level[~evidence.is_culprit]) > level[evidence.is_culprit].mean() / 2)


def _with_signs(evidence: Evidence) -> Array:
    """The culprits whose own sensors show something."""
    ranks = evidence.fault.ranks
    return np.asarray(ranks[[bool(_signs(evidence.of_rank(rank))) for rank in ranks.tolist()]])


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.RUNNING or not evidence.culprits[0].device:
        return None
    share, signs = evidence.mean("device.queued", "device.excess"), _signs(evidence)
    busy = f"the GPU had work queued during {min(share, 1):.0%} of the extra time"
    behind = [busy] if share >= 0.5 else []
    culprits = None
    if behind and _may_be_unseen_waiting(evidence):
        if not len(culprits := _with_signs(evidence)):
            return Diagnosis("unknown", "medium", [*behind, *UNSEEN], UNSEEN_ADVICE)
        signs = _signs(evidence.of_rank(int(culprits[0])))
    if not behind and not signs:
        return None
    confidence = "high" if behind and signs else "medium"
    return Diagnosis("gpu", confidence, behind + signs, ADVICE, True, ranks=culprits)
