"""What a fault cost a job of which only summaries remain.

Nothing can be replayed. But the summaries count the work exactly, so they show how far the culprits
fell behind their normal pace, with what they saved by waiting less.
"""

from __future__ import annotations

import numpy as np

from ..model.channels import LOST_CORE, Channel
from ..model.columns import Array, ratio
from ..model.fault import Cells, Fault
from ..model.ledger import Ledger
from .entry import Pace

# The normal pace is known if the job kept it outside the fault for this share of the run.
CONTROL_SHARE = 0.02
# Where a drift begins, it takes less than this share of the time, and counts as outside.
FAINT_SHARE = 0.01


def _saved(faults: list[Fault], ledger: Ledger) -> Array:
    cells = Cells.join([part.cells for fault in faults for part in fault.with_side_effects()])
    return cells.dense(ledger.ranks, ledger.bins)


def _delays(pace: Pace, saved: Array, drifts: bool) -> Array | None:
    """How far each rank fell behind in the bins with `saved`. None without a normal pace."""
    during = saved.any(axis=0)
    is_faint = np.max(ratio(np.abs(saved), pace.elapsed), axis=0) < FAINT_SHARE
    control = pace.is_normal & (~during | is_faint * drifts)
    if pace.elapsed[:, control].sum() < CONTROL_SHARE * pace.elapsed.sum():
        return None
    elapsed, usual = (each.astype(float) for each in (pace.elapsed, pace.usual))
    return np.asarray(elapsed @ during - usual @ during * ratio(elapsed @ control, usual @ control))


def _room(ledger: Ledger, pace: Pace, saved: Array) -> float:
    """The job cannot end before its busiest rank has done what it would have left to do."""
    elapsed = pace.elapsed.sum(axis=1, dtype=float)
    busy = elapsed - ledger.waiting.sum(axis=1, dtype=float).clip(min=0)
    return float(elapsed.max() - np.max(busy - saved.sum(axis=1)))


def cost_of(fault: Fault, ledger: Ledger, pace: Pace) -> float:
    saved = _saved([fault], ledger)
    delays = _delays(pace, saved, fault.drifts)
    # Ranks that are slow at the same moments hide each other. Those that take turns add up.
    is_thin = fault.is_noise or fault.is_background
    is_at_once = fault.is_shared or fault.channel is Channel.TRANSFER
    may_take_turns = fault.channel in LOST_CORE if delays is None else not is_at_once
    most = saved.sum() if may_take_turns and not is_thin else saved.max(axis=0).sum()
    cost = min(float(most), _room(ledger, pace, saved))
    if delays is None:
        return max(cost, 0.0)
    # Where ranks share the work out as they go, the job loses the mean of their delays.
    shared_out = min(saved.sum() / ledger.ranks, delays.mean())
    return float(max(min(cost, delays[fault.ranks].mean()), shared_out, 0))


def cost_of_all(faults: list[Fault], costs: list[float], ledger: Ledger, pace: Pace) -> float:
    """`costs` are those of each alone. Faults at the same time hide each other."""
    pairs = list(zip(faults, costs, strict=True))
    noise = sum(cost for fault, cost in pairs if fault.is_noise)
    total = sum(costs) - noise
    if clear := [fault for fault in faults if not fault.is_noise]:
        saved = _saved(clear, ledger)
        delays = _delays(pace, saved, any(fault.drifts for fault in clear))
        total = min(total, _room(ledger, pace, saved), np.inf if delays is None else delays.max())
    return float(max(total + noise, *costs))
