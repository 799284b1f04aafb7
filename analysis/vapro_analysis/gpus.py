"""Reads a GPU's sensors for signs of why its kernels were slow."""

from __future__ import annotations

import numpy as np

from . import thresholds
from .model.columns import Array

# NVML's bits. The others say that the device is idle or follows its settings.
THROTTLE_REASONS = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "a power brake",
}


def _throttled(samples: dict[str, Array], bit: int) -> float:
    return float(np.mean(samples["throttle_reasons"] & bit > 0)) if samples else 0.0


def gpu_signs(slow: dict[str, Array], usual: dict[str, Array]) -> list[str]:
    """What differs in the samples from the slow stretch. Either set may be empty."""
    if not slow:
        return []
    signs = []
    clock = float(np.median(slow["clock_mhz"]))
    normal = float(np.median(usual["clock_mhz"])) if usual else 0
    if 0 < clock * (1 + thresholds.PROBE_EFFECT) < normal:
        signs.append(f"its clock fell from {normal:,.0f} to {clock:,.0f} MHz")
    # A busy GPU is at its power cap all day.
    reasons = {
        reason
        for bit, reason in THROTTLE_REASONS.items()
        if _throttled(slow, bit) - _throttled(usual, bit) >= thresholds.CAUSE_SHARE
    }
    if reasons:
        signs.append(
            f"it was throttled by {' and '.join(sorted(reasons))}, "
            f"at up to {slow['temperature_c'].max()} C"
        )
    if retries := int(slow["allocator_retries"].sum()):
        signs.append(f"its allocator ran out of memory and retried {retries:,} times")
    return signs
