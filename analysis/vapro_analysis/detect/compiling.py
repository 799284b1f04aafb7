"""Finds the time that torch.compile took after warm-up. It is measured, so it needs no test."""

from __future__ import annotations

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array
from ..model.fault import Cells, Fault
from ..model.ledger import Ledger
from ..settings import MIN_REPEATS, WARM_UP_SHARE
from .grouping import main_culprits


def _is_warm_up(compiles: Array, step: Array) -> Array:
    """By bin. Warm-up lasts until several steps in a row compile nothing, but must end early."""
    latest, reached = max(WARM_UP_SHARE * step.max(), MIN_REPEATS), 0.0
    for each in np.sort(step[compiles]).tolist():
        if each > min(reached + MIN_REPEATS, latest):
            break
        reached = each
    return np.asarray(step <= reached)


def find_compilations(ledger: Ledger) -> list[Fault]:
    seconds = ledger.excess[Channel.COMPILATION]
    has_steps = np.isfinite(ledger.first_step).any()
    step = np.nan_to_num(np.fmax.accumulate(ledger.first_step))
    is_warm_up = _is_warm_up(seconds.sum(axis=0) > 0, step if has_steps else np.arange(ledger.bins))
    cells = Cells.where((seconds > 0) & ~is_warm_up, seconds)
    return main_culprits(Fault("jitter", Channel.COMPILATION, cells))
