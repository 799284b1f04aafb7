"""Judges what all ranks have in common: first the program's own phases, then job-wide faults."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, row_quantile, running_median, runs
from ..model.noise import NORMAL_QUANTILE, NORMAL_WIDTH, scatter
from ..settings import MIN_SCATTER
from .judged import Stretch, judge, spike_sigma
from .layers import Layers
from .periods import period_of_trains
from .program import PHASE_SHARE, SURROUNDINGS, regular_phases, warm_up_bins
from .spikes import FEW_RANKS, SPIKE_SIGMAS

# A shared stretch must show on this share of the ranks. With nearly all, noise hid it on the rest.
SHARED_BY, SHARED_BY_ALL = 0.75, 0.97
# The faults of few ranks can overlap by chance, but they are seldom this close in size.
SAME_SIZE = 1.5


def _take_periodic_spikes(layers: Layers, shared: Array) -> None:
    """A job's only series may keep a period with spikes that hardly top its noise."""
    height = shared - running_median(shared, SURROUNDINGS)
    sigma = max(float(scatter(shared[None])[0]), MIN_SCATTER)
    for sigmas in (SPIKE_SIGMAS, NORMAL_WIDTH):
        is_spike = height > max(layers.limits.spike or 0, sigmas * sigma)
        # Warm-up is uneven, so only a spike as high as the later ones counts there.
        later = height[is_spike & ~layers.is_warm]
        is_spike &= ~layers.is_warm | (height >= (np.median(later) if len(later) else np.inf))
        starts = runs(is_spike)[0].astype(float)
        if is_spike.mean() < PHASE_SHARE and period_of_trains(starts, 0.5):
            columns = np.flatnonzero(is_spike)
            only_row = np.zeros(1, int)
            layers.take_shared("jitter", only_row, columns, height[columns], is_pattern=True)
            return


def take_program(layers: Layers, is_alone: bool) -> None:
    """Takes out warm-up and regular phases. `is_alone` says that the job has only one series."""
    shared = layers.shared_level()
    warm = warm_up_bins(shared, float(spike_sigma(shared[None], alike=False)[0]))
    layers.is_warm[:warm] = True
    if is_alone:
        layers.find_floor()
        _take_periodic_spikes(layers, shared)
        shared = layers.shared_level()
    own = np.zeros(layers.columns)
    own[warm:] = regular_phases(shared[warm:], is_alone)
    if 0 < warm < layers.columns:
        own[:warm] = shared[:warm] - np.median((shared - own)[warm : warm + SURROUNDINGS])
    layers.level -= own
    # A slow core slows a phase like any other code. A lone series' phases may well be pauses.
    if layers.channel is Channel.RUNNING and not is_alone:
        layers.series = replace(layers.series, expected=layers.series.expected * np.exp(own))


def _members(layers: Layers, stretch: Stretch, is_normal: Array) -> Array:
    """The rows that have a part in a shared stretch; none unless most do."""
    inside = row_quantile(layers.level[:, stretch.columns], 0.5)
    rise = inside - row_quantile(layers.level[:, is_normal], 0.5)
    present, are_few = ~np.isnan(rise), layers.rows <= FEW_RANKS
    half = np.quantile(rise[present], 0.5, method="lower") / 2 if present.any() else 0
    shown = rise > max(half, layers.limits.lasting / 2)
    if are_few and layers.channel is Channel.RUNNING:
        shown &= rise * SAME_SIZE > np.nanmax(rise, initial=0)
    if shown.sum() < (1 if are_few else SHARED_BY) * present.sum() or half <= 0:
        return np.zeros(0, np.int64)
    members = rise > half - 3 * layers.sigma / np.sqrt(len(stretch.columns))
    return np.flatnonzero(present if members.sum() >= SHARED_BY_ALL * present.sum() else members)


def _is_normal_pace(layers: Layers, stretch: Stretch) -> bool:
    """Where nearly all of a run is level with the baseline, the rest is a dip."""
    if stretch.drifts or len(stretch.columns) < (1 - 2 * NORMAL_QUANTILE) * layers.columns:
        return False
    level = layers.level[:, stretch.columns]
    return bool(row_quantile(level.ravel(), 0.5) < layers.limits.lasting / 3)


def take_shared(layers: Layers) -> Array:
    """Returns what is left of the shared level: noise that the ranks have in common."""
    layers.find_floor()
    shared = layers.shared_level()
    found = judge(shared[None], layers.limits, shared[None], ~layers.is_warm)
    found.stretches = [each for each in found.stretches if not _is_normal_pace(layers, each)]
    is_normal = np.ones(layers.columns, bool)
    for stretch in found.stretches:
        is_early = stretch.columns < np.quantile(stretch.columns, 0.1)
        is_normal[stretch.columns] &= stretch.drifts and is_early
    for stretch in found.stretches:
        if len(rows := _members(layers, stretch, is_normal)):
            rise = shared[stretch.columns] - stretch.floor
            layers.take_shared("degradation", rows, stretch.columns, rise, drifts=stretch.drifts)
            shared[stretch.columns] -= rise
    spikes = found.own_spikes | found.other_spikes
    for mask, is_noise in ((spikes[0], False), (found.noise[0], True)):
        if len(columns := np.flatnonzero(mask)):
            rise = shared[columns] - found.floor[0]
            layers.take_shared("jitter", np.arange(layers.rows), columns, rise, is_noise=is_noise)
            shared[columns] -= rise
    return np.asarray(shared - found.floor[0])
