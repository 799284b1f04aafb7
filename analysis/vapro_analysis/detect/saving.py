"""Finds the steps that a rank's own checkpoint slowed, while another thread was saving it.

A save takes the interpreter lock, a core and memory, and sets off collections. So its cost lies on
several channels, and is one fault. The steps before and after each save are the control.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, ratio, runs
from ..model.fault import Cells, Fault
from ..model.ledger import Ledger
from ..settings import MIN_REPEATS, Settings

DISTURBED = (
    *(Channel.BLOCKED, Channel.GC, Channel.QUEUED),
    *(Channel.RUNNING, Channel.PAGING, Channel.TRANSFER),
)
# A save that cost this many times what the rank's typical one did has met another fault.
UNUSUAL_SAVE = 4


def _beyond_neighbours(excess: Array, busy: Array, is_saving: Array, save: slice) -> Array | None:
    """One save's excess by channel and bin, less that of the steps around it. None without any."""
    reach = max(save.stop - save.start, MIN_REPEATS)
    is_near = np.zeros(len(busy), bool)
    is_near[max(save.start - reach, 0) : save.stop + reach] = True
    is_near &= ~is_saving & (busy > 0)
    if not is_near.any():
        return None
    usual = np.median(excess[:, is_near] / busy[is_near], axis=1)
    extra = excess[:, save] - usual[:, None] * busy[save]
    gross = np.minimum(extra, excess[:, save]).clip(min=0)
    # Counting only the bins above the control would add their noise.
    share = ratio(extra.sum(axis=1), gross.sum(axis=1)).clip(0, 1)
    return np.asarray(gross * share[:, None])


def _of_rank(excess: Array, busy: Array, is_saving: Array, least_effect: float) -> Array:
    """What a rank's saves cost it, by channel and bin."""
    found, saves = np.zeros(excess.shape), []
    for first, stop in zip(*runs(is_saving), strict=True):
        extra = _beyond_neighbours(excess, busy, is_saving, save := slice(first, stop))
        if extra is not None and busy[save].any():
            saves.append((save, extra, extra.sum() / busy[save].sum()))
    typical = np.quantile([size for _, _, size in saves], 0.5, method="lower") if saves else 0.0
    if typical >= least_effect:
        for save, extra, size in saves:
            found[:, save] = extra * min(UNUSUAL_SAVE * typical / max(size, 1e-12), 1)
    return found


def take_saves(ledger: Ledger, settings: Settings) -> tuple[list[Fault], Ledger]:
    """The fault if there is one, and the ledger without its seconds."""
    channels = [each for each in DISTURBED if each in ledger.excess]
    if "saving_s" not in ledger.evidence or not channels:
        return [], ledger
    is_saving = ledger.evidence["saving_s"] > 0
    least_effect = settings.spike_effect(Channel.RUNNING.category)
    lost = np.zeros((len(channels), ledger.ranks, ledger.bins), np.float32)
    for rank in np.flatnonzero(is_saving.any(axis=1)).tolist():
        excess = np.array([ledger.excess[each][rank] for each in channels], float)
        lost[:, rank] = _of_rank(excess, ledger.busy[rank], is_saving[rank], least_effect)
    parts = [
        Fault("jitter", channel, Cells.where(seconds > 0, seconds), is_save=True)
        for channel, seconds in zip(channels, lost, strict=True)
        if seconds.any()
    ]
    own = [each for each in parts if each.channel is not Channel.TRANSFER]
    if not own:
        return [], ledger
    fault = max(own, key=lambda each: each.cells.total)
    # It lasts all through each save, also where one channel lost nothing.
    is_slowed = is_saving & (lost.sum(axis=(0, 2)) > 0)[:, None]
    fault.cells = Cells.where(is_slowed, lost[channels.index(fault.channel)])
    fault.side_effects = [each for each in parts if each is not fault]
    rest = {each: ledger.excess[each] - own for each, own in zip(channels, lost, strict=True)}
    return [fault], replace(ledger, excess=ledger.excess | rest)
