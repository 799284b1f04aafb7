"""The time that each piece spent on minor page faults, which the kernel only counts."""

from __future__ import annotations

import numpy as np

from . import thresholds
from .absence import Absence
from .model.columns import Array


def _price(samples: dict[str, Array]) -> float:
    """A fault's cost: how kernel time rises with their number."""
    seen = samples["elapsed_s"] > 0
    faults, kernel, elapsed = (
        samples[name][seen] for name in ("minor_faults", "system_s", "elapsed_s")
    )
    if (
        len(faults) < thresholds.MIN_REPEATS
        or kernel.sum() < thresholds.MIN_KERNEL_SHARE * elapsed.sum()
    ):
        return 0.0
    price = np.linalg.lstsq(np.column_stack([faults, elapsed]), kernel, rcond=None)[0][0]
    # Kernel time that merely comes with a few faults is something else.
    return float(price) if 0 < price <= thresholds.SLOWEST_MINOR_FAULT_S else 0.0


def paging_time(absence: Absence) -> Array:
    timeline = absence.timeline
    time = np.zeros(2 * len(timeline.events))
    for lane, samples in enumerate(absence.samples):
        if {"minor_faults", "system_s"} <= set(samples) and (price := _price(samples)):
            own = timeline.pieces_of(lane)
            total = price * np.cumsum(samples["minor_faults"])
            low, high = (
                np.interp(edge[own], samples["time"], total)
                for edge in (timeline.piece_start, timeline.piece_end)
            )
            time[own] = high - low
    return np.minimum(time, timeline.piece_length)
