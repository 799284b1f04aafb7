"""torch.compile compiled again after warm-up, while the other ranks waited."""

from __future__ import annotations

from collections import defaultdict

from ..model.channels import Channel
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Pad the inputs to a few fixed shapes, or mark the size that varies with "
    "torch._dynamo.mark_dynamic. TORCH_LOGS=recompiles shows every reason in full."
)
PREFIX = "compiling."
MAX_REASONS = 3


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.COMPILATION:
        return None
    reasons: dict[str, float] = defaultdict(float)
    for name in (each for each in evidence.ledger.evidence if each.startswith(PREFIX)):
        if seconds := evidence.total(name):
            reasons[evidence.job.sites[int(name.removeprefix(PREFIX))].reason] += seconds
    lines = [f"after warm-up, torch.compile ran for {evidence.for_each_rank(evidence.excess)}"]
    largest = sorted(filter(None, reasons), key=lambda each: -reasons[each])[:MAX_REASONS]
    lines += [f"the compiler gave this reason: {each}" for each in largest]
    if not largest:
        lines.append("the compiler gave no reason, so this code probably ran for the first time")
    return Diagnosis("compilation", "high", lines, ADVICE)
