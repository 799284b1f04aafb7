"""Finds IO that grows through the run.

Each call is as fast as its bytes allow, so no baseline shows it. But the same computation comes
with ever more file time, as when a program reads its whole history again at every step.
"""

from __future__ import annotations

import numpy as np

from ..model.channels import Channel
from ..model.columns import ratio
from ..model.fault import Cells, Fault
from ..model.job import COMPUTE
from ..model.ledger import Ledger
from ..settings import MIN_BINS
from .grouping import group_lasting

# The run is looked at in this many parts, and the bytes must rise from nearly each to the next.
PARTS = 8
LEAST_GROWTH = 2.0


def find_growing_io(ledger: Ledger) -> list[Fault]:
    compute = ledger.expected_in(COMPUTE).astype(float)
    bins = np.flatnonzero(compute.any(axis=0))
    if "file_bytes" not in ledger.evidence or len(bins) < MIN_BINS:
        return []
    # Time beyond a call's baseline is slow storage, and is judged there.
    seconds = ledger.evidence["file_s"] - ledger.excess.get(Channel.STORAGE, 0)
    firsts = bins[np.arange(PARTS) * len(bins) // PARTS]
    work, moved, spent = (
        np.add.reduceat(each[:, : bins[-1] + 1], firsts, axis=1, dtype=float)
        for each in (compute, ledger.evidence["file_bytes"], seconds)
    )
    rate = ratio(moved, work)
    rises = np.sum(rate[:, 2:] > 1.02 * rate[:, 1:-1], axis=1) >= PARTS - 3
    # The first part may hold the input, so growth counts from the second.
    rises &= rate[:, -1] > LEAST_GROWTH * rate[:, 1]
    parts = []
    for rank in np.flatnonzero(rises).tolist():
        share = ratio(spent[rank], work[rank])
        # Followed back to the start of the run, at the pace of its growth there.
        at_first = max(min(share[0], share[1]) - max(share[2] - share[1], 0) / 2, 0)
        own = bins[bins >= (firsts[0] if share[0] <= share[1] else firsts[1])]
        excess = np.maximum(seconds[rank, own] - at_first * compute[rank, own], 0)
        cells = Cells(np.full(len(own), rank), own, excess)
        parts.append(Fault("degradation", Channel.STORAGE, cells, is_growth=True))
    return group_lasting(parts)
