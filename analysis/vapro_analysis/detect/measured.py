"""Divides a measured channel among faults. Its ideal is zero, so all of it is loss, with no test.

The only questions are whose it is, and whether it lasts, comes in spikes or is always there.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, group_sum, ratio, row_quantile, running_median, runs
from ..model.fault import Cells, Fault
from ..model.ledger import Ledger
from ..model.noise import whole_scatter
from .drift import find_drift
from .episodes import lasting_episodes
from .grouping import group_lasting, main_culprits
from .lasting import MIN_LASTING_BINS
from .program import warm_up_bins

# The program itself causes these, so a steady part is waste, and the first bins are warm-up.
OF_THE_PROGRAM = (Channel.PAGING, Channel.INPUT)
# A cell that loses this share of its time is slow. An episode goes on while cells lose the smaller.
SLOW_SHARE, STILL_SLOW_SHARE = 0.1, 0.02
# The steady part is what a rank loses in the second quietest of this many parts of the run.
PARTS_OF_THE_RUN = 8
# That part scatters too, so an episode must be this many times as high, and a spike higher still.
ABOVE_FLOOR, SPIKE_ABOVE_FLOOR = 2, 4
# Threads that communicate or load data for a rank take up to this much of a core that they share.
HELPER_LOAD = 0.25
# Waits for input that are up to so many steps apart are one slow loader.
MOST_WORKERS = 8


def _steady_share(seconds: Array, busy: Array) -> Array:
    progress = np.cumsum(busy.sum(axis=0))
    firsts = np.unique(
        np.searchsorted(progress, np.arange(PARTS_OF_THE_RUN) * progress[-1] / PARTS_OF_THE_RUN)
    )
    shares = ratio(
        np.add.reduceat(seconds, firsts, axis=1), np.add.reduceat(busy, firsts, axis=1), np.nan
    )
    return np.nan_to_num(row_quantile(shares, 1.5 / PARTS_OF_THE_RUN))


def _without_warm_up(seconds: Array, busy: Array) -> Array:
    used = np.flatnonzero(busy.any(axis=0))
    shared = np.log1p(np.quantile(ratio(seconds, busy)[:, used], 0.25, axis=0, method="lower"))
    seconds = seconds.copy()
    warm = used[: warm_up_bins(shared, STILL_SLOW_SHARE)]
    seconds[:, warm] = np.minimum(seconds, _steady_share(seconds, busy)[:, None] * busy)[:, warm]
    return seconds


def _joined(is_slow: Array) -> Array:
    """A loader's workers deliver together, so a slow loader holds up only every few steps."""
    slow, joined = np.flatnonzero(is_slow), is_slow.copy()
    is_near = np.diff(slow) <= MOST_WORKERS
    for first, stop in zip(*runs(is_near), strict=True):
        if stop - first >= MIN_LASTING_BINS:
            joined[slow[first] : slow[stop]] = True
    return joined


def _episodes(channel: Channel, rise: Array) -> list[Array]:
    """The bins of one rank's lasting episodes. `rise` is NaN where the rank only waited."""
    known = np.flatnonzero(~np.isnan(rise))
    goes_on = np.append(running_median(rise[known], 5) > STILL_SLOW_SHARE, False)
    episodes, earliest = [], 0
    is_slow = rise[known] > SLOW_SHARE
    for first, stop in lasting_episodes(_joined(is_slow) if channel is Channel.INPUT else is_slow):
        while first > earliest and goes_on[first - 1]:
            first -= 1
        while goes_on[stop]:
            stop += 1
        if stop > earliest:
            episodes.append(known[max(first, earliest) : stop])
            earliest = stop
    return episodes


def _trimmed(fault: Fault) -> list[Fault]:
    """A thin spread of cells has no sharp ends, so the outermost hundredths are left as noise."""
    total = np.cumsum(group_sum(fault.cells.bin, fault.cells.seconds))
    first, last = np.searchsorted(total, np.array([0.01, 0.99]) * total[-1])
    inside = (fault.cells.bin >= first) & (fault.cells.bin <= last)
    outside = replace(fault, cells=fault.cells.take(~inside), is_noise=True)
    return [*main_culprits(replace(fault, cells=fault.cells.take(inside))), outside]


def _drifts(share: Array) -> bool:
    known = np.log1p(share[~np.isnan(share)])
    drift = find_drift(known, 0, float(whole_scatter(known[None])[0]))
    return drift is not None and np.mean(known[-len(known) // 4 :]) > 2 * np.mean(
        known[: len(known) // 4]
    )


def _lasting(
    channel: Channel, seconds: Array, floor: Array, share: Array, rise: Array
) -> list[Fault]:
    """Takes the episodes out of `seconds` and `rise`. `floor` is the steady part's seconds."""
    parts = []
    for rank in np.flatnonzero((rise > SLOW_SHARE).any(axis=1)).tolist():
        episodes = _episodes(channel, rise[rank])
        # What grows all through the run has no steady part.
        drifts = bool(episodes) and channel in OF_THE_PROGRAM and _drifts(share[rank])
        # A steady loss may come in lumps. Only an episode that is high on the whole is a change.
        episodes = [
            bins
            for bins in episodes
            if seconds[rank, bins].sum() > ABOVE_FLOOR * floor[rank, bins].sum()
        ]
        for bins in [np.flatnonzero(~np.isnan(rise[rank]))] if drifts else episodes:
            own = np.maximum(seconds[rank, bins] - floor[rank, bins] * (not drifts), 0)
            cells = Cells(np.full(len(bins), rank), bins, own)
            parts.append(Fault("degradation", channel, cells, drifts=drifts))
            seconds[rank, bins] -= own
            rise[rank, bins] = 0
    return group_lasting(parts)


def _spikes(rise: Array) -> Array:
    """A spike may fill only a part of its first and last bins, so less is asked of those."""
    is_slow = np.pad(rise > SLOW_SHARE, ((0, 0), (1, 1)))
    is_beside = is_slow[:, :-2] | is_slow[:, 2:]
    return np.asarray(is_slow[:, 1:-1] | (is_beside & (rise > STILL_SLOW_SHARE)))


def find_measured(ledger: Ledger, channel: Channel) -> list[Fault]:
    seconds = np.maximum(ledger.excess[channel].astype(float), 0)
    is_own = channel in OF_THE_PROGRAM
    # Only judged code has these, so the rest of the run says nothing of them.
    busy = (ledger.busy - ledger.not_judged if is_own else ledger.busy).astype(float).clip(min=0)
    if not busy.any():
        busy = seconds.copy()
    if is_own:
        seconds = _without_warm_up(seconds, busy)
    steady = _steady_share(seconds, busy)[:, None]
    floor = steady * busy * (is_own | (steady < HELPER_LOAD))
    share = np.where(busy + seconds > 0, seconds / np.maximum(busy, 1e-12), np.nan)
    rise = share - ABOVE_FLOOR * ratio(floor, busy)
    faults = _lasting(channel, seconds, floor, share, rise)

    is_wasted = is_own & (floor.sum(axis=1) * 2 > seconds.sum(axis=1))
    wasted = Cells.where((seconds > 0) & is_wasted[:, None], seconds)
    faults += main_culprits(Fault("waste", channel, wasted))
    seconds[is_wasted] = 0

    is_spike = _spikes(rise - SPIKE_ABOVE_FLOOR * ratio(floor, busy)) & (seconds > 0)
    if seconds[is_spike].sum() * 2 > seconds.sum() - ABOVE_FLOOR * floor.sum():
        faults += main_culprits(Fault("jitter", channel, Cells.where(is_spike, seconds)))
        seconds[is_spike] = 0
    if seconds.any():
        background = Cells.where(seconds > 0, seconds)
        faults += _trimmed(Fault("degradation", channel, background, is_background=True))
    return [fault for fault in faults if fault.cells.total > 0]
