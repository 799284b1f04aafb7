"""Folds into a fault the smaller slowdowns that it accounts for.

A rank that loses its core also loses its caches. A slow core copies messages slowly, a late rank
exposes transfers that used to overlap, and a slow link shows at both of its ends.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, ratio
from ..model.fault import Cells, Fault, overlap, shared_bins
from ..model.job import IO
from ..model.ledger import Ledger
from .grouping import SAME_WINDOW
from .spikes import FEW_RANKS

# This share of a side effect's window lies within its cause's.
DURING_ITS_CAUSE = 0.7
# Noise is a fault's own if it is this many times as dense in the fault's cells as in its controls.
ABOVE_CONTROLS = 1.5


def _is_during(effect: Fault, cause: Fault) -> bool:
    first, stop = effect.window
    return shared_bins(effect.window, cause.window) >= DURING_ITS_CAUSE * (stop - first)


def is_within(effect: Fault, cause: Fault) -> bool:
    """On the cause's ranks, and during it."""
    return _is_during(effect, cause) and bool(np.isin(effect.ranks, cause.ranks).all())


def _follows_from(effect: Fault, cause: Fault, ledger: Ledger) -> bool:
    # A save has taken its own seconds, and what is left beside it has another cause.
    if cause.is_save and not np.isin(effect.cells.bin, cause.cells.bin).all():
        return False
    if not _is_during(effect, cause):
        return False
    coincides = overlap(effect.window, cause.window) >= SAME_WINDOW
    if cause.is_intermittent:
        near = np.concatenate([cause.cells.bin + side for side in (-1, 0, 1)])
        coincides &= bool(np.isin(effect.cells.bin, near).mean() >= DURING_ITS_CAUSE)
    on_culprits = bool(np.isin(effect.ranks, cause.ranks).all())
    is_small = effect.per_rank < cause.per_rank / 2

    if effect.channel is cause.channel:
        if effect.is_background or cause.is_background or effect.is_growth != cause.is_growth:
            return False
        # A steady loss and an episode on top of it have different cures.
        if cause.kind == "waste" and effect.kind == "degradation":
            return False
        if effect.channel in (Channel.TRANSFER, Channel.STORAGE) and coincides:
            return on_culprits or effect.channel is Channel.TRANSFER
        # One fault is not equally strong on all its ranks, or at all times.
        as_wide = 2 * len(effect.ranks) >= len(cause.ranks)
        if len(cause.ranks) > FEW_RANKS:
            # Among many ranks, a few that stand out have a fault of their own.
            is_ripple = effect.is_intermittent and coincides and is_small
            is_alike = effect.kind == cause.kind or is_ripple
            return on_culprits and as_wide and is_alike
        return on_culprits and (as_wide or (coincides and is_small))
    if effect.channel is Channel.TRANSFER:
        # Whether page faults strike a call or the computation beside it can change with time.
        coincides |= cause.channel is Channel.PAGING and cause.kind != "waste"
        is_near = coincides and len(effect.ranks) <= 3 * len(cause.ranks) + 1
        is_slight = effect.size(ledger.expected_for(effect.channel)) < 1
        return is_small and (is_slight or is_near)
    follows = (
        effect.channel in (Channel.RUNNING, Channel.STOLEN)
        and cause.channel is not Channel.TRANSFER
    )
    if cause.channel is Channel.PAGING:  # fresh pages are cold, and the kernel's time is sampled
        is_small = effect.per_rank < cause.per_rank
    return follows and cause.channel.category != IO and is_small and coincides and on_culprits


def _claim_noise(cause: Fault, noise: Fault, ledger: Ledger) -> Fault:
    """Returns what is left of the noise."""
    inside = np.zeros((ledger.ranks, ledger.bins), bool)
    inside[cause.cells.rank, cause.cells.bin] = True
    seconds, expected = noise.cells.dense(*inside.shape), ledger.expected_for(noise.channel)

    def rate(where: Array) -> float:
        return float(ratio(seconds[where].sum(), expected[where].sum()))

    elsewhere, peers = inside.any(axis=1, keepdims=True) & ~inside, inside.any(axis=0) & ~inside
    own, usual = rate(inside), max(rate(elsewhere), rate(peers))
    if own <= ABOVE_CONTROLS * usual or not elsewhere.any():
        return noise
    share = min(1 - usual / own, cause.cells.total / seconds[inside].sum())
    cells = noise.cells
    is_inside = inside[cells.rank, cells.bin]
    claimed = replace(cells, seconds=cells.seconds * share).take(is_inside)
    cause.side_effects.append(Fault(cause.kind, noise.channel, claimed))
    return replace(noise, cells=replace(cells, seconds=cells.seconds * (1 - share * is_inside)))


def without_side_effects(noise: list[Fault], faults: list[Fault], ledger: Ledger) -> list[Fault]:
    """Gives each lasting measured fault the noise that is far denser in its cells than elsewhere.

    Knowing where to look needs less evidence. Returns the rest of the noise.
    """
    causes = [
        fault
        for fault in faults
        if fault.channel in (Channel.QUEUED, Channel.PAGING)
        and fault.kind == "degradation"
        and not fault.is_background
    ]
    rest = []
    for part in noise:
        for cause in causes if part.channel is Channel.RUNNING else ():
            part = _claim_noise(cause, part, ledger)
        rest.append(part)
    return rest


def transfers_during(cause: Fault, ledger: Ledger) -> Fault | None:
    """How much longer transfers took in a fault's window than outside it, if at all.

    That need not be more than chance, so it counts only where other evidence ties it to the fault.
    """
    if Channel.TRANSFER not in ledger.excess:
        return None
    excess, expected = ledger.excess[Channel.TRANSFER], ledger.expected_for(Channel.TRANSFER)
    inside = np.zeros(ledger.bins, bool)
    inside[slice(*cause.window)] = True
    usual = ratio(excess[:, ~inside].sum(axis=1), expected[:, ~inside].sum(axis=1))
    rise = (excess - usual[:, None] * expected) * inside
    chosen = (rise.sum(axis=1, keepdims=True) > 0) & inside & (expected > 0)
    if inside.all() or not chosen[cause.ranks].any():
        return None
    return Fault("degradation", Channel.TRANSFER, Cells.where(chosen, rise))


def with_side_effects(faults: list[Fault], ledger: Ledger) -> list[Fault]:
    """The faults that no other accounts for."""
    kept: list[Fault] = []
    # On one channel the wider fault is the cause, and between channels the stronger.
    for fault in sorted(faults, key=lambda fault: -fault.per_rank * np.sqrt(len(fault.ranks))):
        cause = next((each for each in kept if _follows_from(fault, each, ledger)), None)
        if cause and not (fault.is_pattern or fault.is_save):
            cause.side_effects += fault.with_side_effects()
        else:
            kept.append(fault)
    return kept
