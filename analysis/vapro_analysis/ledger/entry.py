"""Enters a window's judged pieces in the ledger."""

from __future__ import annotations

import numpy as np

from ..model.channels import OFF_CPU
from ..model.columns import Array
from ..model.job import CATEGORIES, Kind
from ..model.ledger import Ledger
from ..model.timeline import interleave
from ..waiting.readings import main_threads
from .bins import Bins
from .evidence import sum_evidence
from .pieces import Pieces


def unrecorded_time(pieces: Pieces) -> Array | float:
    """For each piece."""
    timeline = pieces.observation.timeline
    if Kind.HOLE not in timeline.kinds:
        return 0.0
    is_hole = interleave(False, timeline.events.kind == Kind.HOLE)
    return np.asarray(timeline.piece_length * (is_hole & timeline.in_scope))


def enter(pieces: Pieces, bins: Bins) -> Ledger:
    observation, timeline = pieces.observation, pieces.observation.timeline
    excess = {}
    for channel, seconds in pieces.excess.items():
        if channel in OFF_CPU:
            # A partner's absence is in that partner's cells. Here it is waiting.
            seconds = seconds * (observation.owner == timeline.piece_thread)
        excess[channel] = bins.sum(seconds)
    expected = {
        category: cells
        for category in range(len(CATEGORIES))
        if (cells := bins.sum(pieces.expected * (timeline.category == category))).any()
    }
    not_judged = bins.sum(pieces.not_judged + unrecorded_time(pieces))
    own = sum([*expected.values(), *excess.values()], not_judged)
    waiting = bins.sum(timeline.piece_length * timeline.in_scope) - own

    main = main_threads(timeline)
    edges = np.where(
        main[:, None] >= 0, bins.time[main], np.median(bins.time[timeline.active], axis=0)
    )
    ledger = Ledger(
        edges[:, :-1],
        edges[:, 1:],
        *bins.steps(),
        {category: cells.astype(np.float32) for category, cells in expected.items()},
        waiting.astype(np.float32),
        not_judged.astype(np.float32),
        {channel: cells.astype(np.float32) for channel, cells in excess.items()},
        sum_evidence(pieces, bins),
    )
    return ledger
