"""The rank stalled when its model first met an input of some shape."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import CAUSE_SHARE, Diagnosis, Evidence

ADVICE = (
    "A library may compile or tune its kernels for each new shape, as Triton and "
    "torch.backends.cudnn.benchmark do. Pad the inputs to a few fixed shapes."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel not in (Channel.RUNNING, Channel.BLOCKED):
        return None
    if evidence.total("new_shape_s") < 2 * CAUSE_SHARE * evidence.excess:
        return None
    line = "the delay came with inputs of a new shape, and their size does not explain it"
    return Diagnosis("unknown", "medium", [line], ADVICE)
