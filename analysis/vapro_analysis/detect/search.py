"""Goes through the ledger's channels, and keeps the faults that are in the selection."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array
from ..model.fault import Fault
from ..model.job import Job
from ..model.ledger import Ledger
from ..settings import Selection, Settings
from .compiling import find_compilations
from .fragments import with_slow_fragments
from .growth import find_growing_io
from .inferred import find_inferred
from .measured import find_measured
from .saving import take_saves
from .series import Series


def find_faults(ledger: Ledger, is_slower: Array, settings: Settings) -> list[Fault]:
    """Each cell of excess is in at most one of them. Some are only noise.

    `is_slower` marks, by category and rank, those whose baselines are not their own.
    """
    faults, ledger = take_saves(ledger, settings)
    faults += find_growing_io(ledger)
    for channel in ledger.excess:
        if channel is Channel.COMPILATION:
            faults += find_compilations(ledger)
        elif channel.is_measured:
            faults += find_measured(ledger, channel)
        elif not settings.measured_only and (series := Series.of(ledger, channel)):
            found = find_inferred(series, is_slower[channel.category], ledger.ranks == 1, settings)
            is_computing = channel is Channel.RUNNING
            faults += with_slow_fragments(found, ledger, settings) if is_computing else found
    return faults


def narrowed(faults: list[Fault], ledger: Ledger, job: Job, selection: Selection) -> list[Fault]:
    if selection == Selection():
        return faults
    middle = (ledger.start + ledger.end) / 2
    is_chosen = (middle >= selection.start) & (middle <= selection.end)
    is_chosen &= np.array([selection.has_rank(rank.number) for rank in job.ranks])[:, None]

    def narrow(some: list[Fault]) -> list[Fault]:
        found = [
            replace(
                fault,
                cells=fault.cells.take(is_chosen[fault.cells.rank, fault.cells.bin]),
                side_effects=narrow(fault.side_effects),
            )
            for fault in some
        ]
        return [fault for fault in found if fault.cells.total > 0]

    return narrow(faults)
