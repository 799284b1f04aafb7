"""Finds slowdowns that a whole job or host shares, by pooling its lanes.

Together they show a change too small for any one of them. Taking it out then leaves each lane's
own faults to be found, even those that come at the same time.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from . import thresholds
from .blocks import Series
from .excess import Channel
from .floors import from_its_start, settled
from .model.columns import Array
from .model.job import COMPUTE
from .regions import Region, find_regions


def degradations(series: Series, tests: int) -> tuple[list[Region], Region]:
    """As `find_regions`, from the series' true floor and with drifts in their full length."""
    found, spikes = find_regions(settled(series), tests)
    ends = [0, *(int(region.stop[0]) + 1 for region in found)]
    whole = [
        from_its_start(r, min(end, int(r.first[0]))) for r, end in zip(found, ends, strict=False)
    ]
    for region in whole:
        spikes = spikes.only((spikes.stop <= region.first[0]) | (spikes.first >= region.stop[0]))
    return whole, spikes


def _blocks_at(series: Series, other: Series) -> Array:
    """The block of `series` that is nearest to each of `other`'s."""
    middle = (series.start + series.end) / 2
    bounds = (middle[1:] + middle[:-1]) / 2
    return np.asarray(np.searchsorted(bounds, (other.start + other.end) / 2))


def _members(group: list[Series], levels: Array, blocks: Array) -> Array:
    """Which lanes share a pooled slowdown; none unless nearly all do."""
    own, noise = np.median(levels[:, blocks], axis=1), np.array([each.noise for each in group])
    half = np.median(own) / 2
    shown = own > half
    if len(group) <= thresholds.FEW_LANES and group[0].channel.category == COMPUTE:
        # Two lanes' own faults can overlap by chance, but seldom in both their size and their ends.
        outside = np.delete(levels, blocks, axis=1)
        shown &= own * thresholds.SAME_FAULT_SPREAD > own.max()
        if outside.shape[1] >= thresholds.MIN_LASTING_BLOCKS:
            shown &= np.mean(outside > half, axis=1) < 0.25 + np.mean(outside > half, axis=1).min()
    if half <= 0 or shown.mean() < (
        1 if len(group) <= thresholds.FEW_LANES else thresholds.SHARED_BY
    ):
        return np.zeros(len(group), bool)
    members = own > half - 3 * noise / np.sqrt(len(blocks))
    return np.asarray(members | (members.mean() >= thresholds.SHARED_BY_ALL))


def _take_out(series: Series, pooled: Region) -> tuple[Region | None, Series]:
    """A lane's part in a pooled slowdown, and the series that is left without it."""
    profile = np.zeros(len(pooled.series))
    profile[pooled.blocks] = median_filter(pooled.series.level[pooled.blocks], 5, mode="mirror")
    at = _blocks_at(pooled.series, series)
    common, inside = profile[at].clip(min=0), np.flatnonzero(np.isin(at, pooled.blocks))
    if not len(inside):
        return None, series
    floor = min(float(np.median(series.level - common)), 0)
    if series.channel == Channel.RUNNING and floor > -common.max():
        series = series.measured_from(np.expm1(floor))
    first, stop = inside[0], inside[-1] + 1
    if series.channel == Channel.RUNNING:
        # Lanes differ somewhat in what they feel. Far more than the rest is a fault of its own.
        felt = np.median(series.level[inside]) / max(np.median(common[inside]), 1e-9)
        common *= felt if 0 < felt < thresholds.SAME_FAULT_SPREAD else 1
    else:
        common[inside] = series.level[inside]
    # Lanes do not cut their blocks at the same moments.
    height = common.max()
    for edge in {first - 1, first, stop - 1, stop} - {-1, len(series)}:
        common[edge] = np.clip(series.level[edge], 0, height)
    left = (series.expected + series.excess) * np.exp(-common) - series.expected
    first -= first > 0 and common[first - 1] > height / 2
    stop += stop < len(series) and common[stop] > height / 2
    part = series.with_excess(series.excess - left)
    region = Region(part, np.array([first]), np.array([stop]), pooled.drifts, is_shared=True)
    return region, series.with_excess(left)


def split_shared(group: list[Series], tests: int) -> tuple[list[list[Region]], list[Series]]:
    """The slowdowns that one channel's series share, and those series without them."""
    if len(group) < 2:
        return [], group
    grid = sorted(group, key=len)[len(group) // 2]
    levels = np.array([each.level[_blocks_at(each, grid)] for each in group])
    pooled = replace(grid, excess=grid.expected * np.expm1(np.median(levels, axis=0)))
    found, group = [], list(group)
    for region in degradations(pooled, tests)[0]:
        parts = []
        for index in np.flatnonzero(_members(group, levels, region.blocks)):
            part, group[index] = _take_out(group[index], region)
            parts += [part] if part and part.excess > 0 else []
        found += [parts] if parts else []
    return found, group
