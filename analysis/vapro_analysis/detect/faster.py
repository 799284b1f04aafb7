"""Finds a short stretch in which the whole job ran much faster than its normal speed.

Normal is the fastest speed that a fair share of the run keeps. A job that was slow nearly all the
time looks just like one that briefly had less to do, so this gives a warning and not a finding.
"""

from __future__ import annotations

import numpy as np

from ..model.channels import Channel
from ..model.columns import runs
from ..model.ledger import Ledger
from ..model.noise import NORMAL_QUANTILE
from ..model.wording import duration, factor, listed

# A core's clock alone does not change this much.
MIN_SPEEDUP = 1.5
MIN_STRETCH_BINS, MIN_STRETCH_SHARE = 5, 0.01
# More stretches than this are a pattern of the program.
MAX_STRETCHES = 2
INFERRED = (Channel.RUNNING, Channel.BLOCKED, Channel.TRANSFER, Channel.STORAGE)


def faster_stretch_warning(ledger: Ledger) -> str | None:
    expected = ledger.busy.sum(axis=0, dtype=float)
    taken = expected.copy()
    for channel in INFERRED:
        if channel in ledger.excess:
            taken += ledger.excess[channel].sum(axis=0)
    bins = np.flatnonzero((expected > 0) & (taken > 0))
    if not len(bins):
        return None
    pace = taken[bins] / expected[bins]
    normal = np.quantile(pace, NORMAL_QUANTILE)
    first, stop = runs(pace * MIN_SPEEDUP < normal)
    is_long = stop - first >= max(MIN_STRETCH_BINS, MIN_STRETCH_SHARE * len(bins))
    if not 0 < is_long.sum() <= MAX_STRETCHES:
        return None
    stretches = [slice(*ends) for ends in zip(first[is_long], stop[is_long], strict=True)]
    speedup = normal / np.median(np.concatenate([pace[each] for each in stretches]))
    times = [
        f"from {duration(ledger.start[:, bins[each]].min())} "
        f"to {duration(ledger.end[:, bins[each]].max())}"
        for each in stretches
    ]
    return (
        f"The job ran {factor(speedup)} times as fast {listed(times, MAX_STRETCHES)}. That was too "
        "short to count as its normal speed. If it had the same work to do then, all the rest of "
        "the run was slow. To check, use `vapro compare` with a good run."
    )
