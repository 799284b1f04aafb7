"""Finds hosts whose clocks are far off, where no messages can be matched to align them."""

from __future__ import annotations

import math

import numpy as np

from ..model.columns import Array
from ..model.job import Rank
from ..settings import HANG_S


def clock_leads(ranks: list[Rank], begins: dict[int, float]) -> Array:
    """How far each rank's clock is ahead of the first one's. `begins` is by place in `ranks`.

    Ranks begin together, so a host that began far from the first one has a wrong clock.
    """
    earliest: dict[str, float] = {}
    for place, begin in begins.items():
        clock = ranks[place].clock
        earliest[clock] = min(begin, earliest.get(clock, math.inf))
    first = next(iter(earliest.values()))
    leads = np.array([earliest.get(rank.clock, first) - first for rank in ranks])
    return np.asarray(leads * (np.abs(leads) > HANG_S / 4))
