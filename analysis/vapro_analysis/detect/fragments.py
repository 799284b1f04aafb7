"""Finds a short fragment of code that stays many times slower.

In its rank's whole computation that can be less than the noise of the long fragments. So the excess
of the repeats that took several times their baseline is scanned by itself.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..model.channels import Channel
from ..model.fault import Cells, Fault
from ..model.ledger import Ledger
from ..settings import Settings
from .inferred import find_inferred
from .series import Series

# A stretch is known already if faults own this share of its cells.
KNOWN_SHARE = 0.3


def _lasting(ledger: Ledger, settings: Settings) -> list[Fault]:
    alone = replace(ledger, excess={Channel.RUNNING: ledger.evidence["overrun_s"]})
    if not (series := Series.of(alone, Channel.RUNNING)):
        return []
    found = find_inferred(series, np.zeros(ledger.ranks, bool), ledger.ranks == 1, settings)
    # What all ranks do at once may be a phase of the program.
    return [each for each in found if not (each.is_noise or each.is_intermittent or each.is_shared)]


def with_slow_fragments(faults: list[Fault], ledger: Ledger, settings: Settings) -> list[Fault]:
    """`faults` are those of the channel `RUNNING`. The new ones take their cells from the noise."""
    if "overrun_s" not in ledger.evidence:
        return faults
    is_owned, is_taken = np.zeros((2, ledger.ranks, ledger.bins), bool)
    for fault in faults:
        is_owned[fault.cells.rank, fault.cells.bin] |= not (fault.is_noise or fault.is_scatter)
    new = []
    for fault in _lasting(ledger, settings):
        is_known = is_owned[fault.cells.rank, fault.cells.bin]
        if is_known.mean() < KNOWN_SHARE:
            new.append(replace(fault, cells=fault.cells.take(~is_known)))
            is_taken[new[-1].cells.rank, new[-1].cells.bin] = True

    def rest(cells: Cells) -> Cells:
        return cells.take(~is_taken[cells.rank, cells.bin])

    old = [replace(fault, cells=rest(fault.cells)) for fault in faults]
    return [fault for fault in old + new if fault.cells.total > 0]
