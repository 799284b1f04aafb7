"""Decides which spikes are a fault, and which are the tail that every machine's timings have."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import bdtrc, gammainc

from . import thresholds
from .blocks import Series
from .excess import Channel
from .model.columns import Array, runs, weighted_median
from .regions import Region


def _period_of_trains(times: Array, resolution: float) -> float | None:
    """The period that one or several interleaved trains of events keep exactly."""
    if len(times) < thresholds.MIN_TRAIN_SPIKES:
        return None
    rate = len(times) / np.ptp(times)
    for trains in range(1, 5):
        gaps = np.sort(times[trains:] - times[:-trains])
        # The commonest gap, since stray spikes make shorter ones.
        near = np.searchsorted(gaps, gaps * (1 + 2 * thresholds.TRAIN_TOLERANCE), "right")
        start = int(np.argmax(near - np.arange(len(gaps))))
        guess = float(np.median(gaps[start : near[start]]))
        tolerance = max(thresholds.TRAIN_TOLERANCE * guess, resolution)
        due = times[times + guess < times[-1] + tolerance] + guess
        found = times[np.searchsorted(times, due - tolerance).clip(max=len(times) - 1)]
        close, chance = np.abs(found - due) <= tolerance, -np.expm1(-2 * tolerance * rate)
        if (
            close.mean() >= thresholds.KEEP_TRAIN
            and bdtrc(close.sum() - 2, len(due), chance) < thresholds.FALSE_ALARM / 10
        ):
            return guess + float((found - due)[close].mean())
    return None


def period_of(times: Array, resolution: float = 0.0) -> float | None:
    """The period of events that keep one, allowing for a few that are missing or extra."""
    if exact := _period_of_trains(np.sort(times), resolution):
        return exact
    gaps = np.diff(np.sort(times))
    gaps = gaps[gaps > resolution / 2]
    if len(gaps) < 3:
        return None
    usual = float(np.median(gaps))
    tolerance = min(max(thresholds.PERIOD_TOLERANCE * usual, resolution), usual / 4)
    close = np.abs(gaps - usual) <= tolerance
    # Random gaps fall that close to their median about this often.
    chance = 1.5 * tolerance / usual
    if close.mean() < thresholds.KEEP_PERIOD or (
        not close.all() and bdtrc(close.sum() - 2, len(gaps), chance) > 0.01
    ):
        return None
    return float(gaps[close].mean())


def period_in(spikes: Region) -> float | None:
    """In seconds. Spikes may keep time with the clock, or with steps of any length."""
    series = spikes.series
    if blocks := _period_of_trains(spikes.first.astype(float), 0.5):
        return blocks * float((spikes.starts[-1] - spikes.starts[0]) / np.ptp(spikes.first))
    return period_of(spikes.starts, series.block_length)


def periodic_spikes(spikes: Region) -> Region | None:
    """The spikes of a job's only series that keep a period, even if they hardly top its noise."""
    series = spikes.series
    height = series.level - median_filter(series.level, 9, mode="mirror")
    least = np.log1p(thresholds.SPIKE_EFFECT[series.channel.category])
    for sigmas in (thresholds.SPIKE_SIGMAS, thresholds.PERIODIC_SIGMAS):
        first, stop = runs(height > max(least, sigmas * series.noise))
        if _period_of_trains(first[first > 0].astype(float), 0.5):
            return Region(series, first[first > 0], stop[first > 0])
    return None


def _sizes(spikes: Region) -> Array:
    """Each spike's excess, in usual blocks of its series."""
    return np.asarray(spikes.sums(spikes.series.excess) / np.median(spikes.series.expected))


def _typical_size(sizes: Array) -> float:
    # One huge stall must not stand for a hundred ordinary ones.
    return weighted_median(sizes, np.minimum(sizes, np.sort(sizes)[-min(3, len(sizes))]))


def _without_strays(spikes: Region) -> Region:
    """Leave out the background's spikes, which are smaller or far from the rest."""
    sizes = _sizes(spikes)
    spikes = spikes.only(sizes >= _typical_size(sizes) / 3)
    gaps = spikes.starts[1:] - spikes.ends[:-1]
    if len(gaps) < 4:
        return spikes
    train = np.append(0, np.cumsum(gaps > 8 * np.median(np.diff(spikes.starts))))
    large = np.flatnonzero(np.bincount(train) >= 3)
    return spikes.only((train >= large[0]) & (train <= large[-1])) if len(large) else spikes


def _stands_out(spikes: Region, sizes: Array, blocks: int, alarm: float) -> bool:
    """Whether a lane has more spikes of its kind than its share of all `sizes` in all `blocks`."""
    own = _sizes(spikes)
    bar = _typical_size(own) / 2
    count, share = int(np.sum(own >= bar)), len(spikes.series) / blocks
    if count < thresholds.MIN_SPIKES or share >= 1:
        return False
    return bool(bdtrc(count - 1, int(np.sum(sizes >= bar)), share) < alarm)


def episodes(spikes: list[Region]) -> Array:
    """When spikes began, counting those that overlap on several lanes once."""
    starts = np.concatenate([each.starts for each in spikes])
    ends = np.concatenate([each.ends for each in spikes])
    order = np.argsort(starts)
    covered = np.append(-np.inf, np.maximum.accumulate(ends[order])[:-1])
    return np.asarray(starts[order][starts[order] >= covered - spikes[0].series.block_length / 2])


def _beyond_tail(sizes: Array, count: int) -> bool:
    """Whether the largest few lie further out than the tail below them would ever reach.

    Among a hundred thousand blocks, a heavy tail makes a lone giant now and then.
    """
    ordered = np.sort(sizes)[::-1]
    tail = ordered[count : count + thresholds.TAIL_SPIKES + 1]
    if len(tail) <= thresholds.TAIL_SPIKES or tail[-1] <= 0:
        return True
    # Hill's estimate, also on the logarithms: slowdowns multiply, and so outgrow any power law.
    for values in (ordered, np.log1p(ordered.clip(min=0))):
        tail = values[count : count + len(tail)]
        spread = max(float(np.mean(np.log(tail[:-1] / tail[-1]))), 1e-3)
        expected = len(tail) * (values[count - 1] / tail[-1]) ** (-1 / spread)
        if gammainc(count, expected) >= thresholds.FALSE_ALARM:
            return False
    return True


def _equal_spikes(spikes: list[Region], everything: Array) -> float | None:
    """The size from which spikes crowd far more closely than the tail just below them."""
    level = np.sort(np.log1p(everything[everything > 0]))
    width = max(thresholds.EQUAL_SPIKES, 5 * float(np.median([s.series.noise for s in spikes])))
    lows = np.log1p(np.sort(np.concatenate([_sizes(each) for each in spikes]))[-200:].clip(min=0))
    below, at, above = (np.searchsorted(level, lows + n * width) for n in (-1, 0, 1))
    chance = bdtrc(above - at - 1, above - below, 0.45)
    if chance.min() > thresholds.FALSE_ALARM / 20:
        return None
    low = np.expm1(lows[np.argmin(chance)])
    cluster = [each.only(_sizes(each) >= low) for each in spikes]
    # One slow collective is a spike on every rank, and still only one piece of evidence.
    return float(low) if len(episodes(cluster)) > sum(len(c.first) for c in cluster) / 2 else None


def _apart_from_tail(spikes: list[Region], background: Array, wall: float) -> float | None:
    """The size from which spikes form a cluster of their own, instead of thinning out."""
    each_sizes = [_sizes(each) for each in spikes]
    sizes = np.concatenate(each_sizes)
    everything = np.append(sizes, background)
    for centre in (_typical_size(sizes), float(np.sort(sizes)[-min(3, len(sizes))])):
        low, high = centre / np.sqrt(2), centre * np.sqrt(2)
        cluster = [s.only((z >= low) & (z < high)) for s, z in zip(spikes, each_sizes, strict=True)]
        # One slow collective is a spike on every rank, and still only one piece of evidence.
        inside = len(episodes(cluster))
        sharing = sum(len(each.first) for each in cluster) / inside
        below = round(np.sum((everything >= low / 2) & (everything < low)) / sharing)
        chance = bdtrc(inside - 1, inside + below, thresholds.TAIL_SHARE)
        # Three or four spikes can never reach the usual significance, so their cost must speak.
        costly = sum(s.excess for s in cluster) / sharing >= thresholds.LONE_STALL_COST / 2 * wall
        # Among thousands of spikes, any tail departs significantly from a power law.
        bump = chance < thresholds.FALSE_ALARM and inside > thresholds.BUMP * below
        # The far end of a long tail is flat, so a few spikes there must also lie beyond it.
        if bump and inside < 4 * thresholds.MIN_SPIKES:
            bump = _beyond_tail(sizes, int(np.sum(sizes >= low)))
        costly = costly and _beyond_tail(sizes, int(np.sum(sizes >= low)))
        if bump or (inside >= thresholds.MIN_SPIKES and not below and costly):
            return float(low / np.sqrt(2))
    return _equal_spikes(spikes, everything)


def _lone_stalls(spikes: list[Region], wall: float) -> list[Region]:
    costs = [each.sums(each.series.excess) for each in spikes]
    ordered = np.append(np.sort(np.concatenate(costs))[::-1], 0)
    apart = ordered[:-1] >= thresholds.LONE_STALL_FACTOR * ordered[1:]
    bars = ordered[:-1][apart & (ordered[:-1] >= thresholds.LONE_STALL_COST * wall)]
    if not len(bars) or not _beyond_tail(ordered[:-1], int(np.sum(ordered >= bars[-1]))):
        return []
    return [each.only(cost >= bars[-1]) for each, cost in zip(spikes, costs, strict=True)]


def _quiet_blocks(series: list[Series], spikes: list[Region]) -> Array:
    taken = {id(each.series): each.blocks for each in spikes}
    # Against their neighbours, or a lane's lasting slowdown would pass for a crowd of spikes.
    heights = (s.excess - s.expected * median_filter(s.size, 9, mode="mirror") for s in series)
    return np.concatenate(
        [
            np.delete(height, taken.get(id(s), [])) / np.median(s.expected)
            for s, height in zip(series, heights, strict=True)
        ]
    )


def _costly(spikes: list[Region]) -> list[Region]:
    """Leave out the lanes with next to nothing, unless together they have much."""
    excess = np.array([each.excess for each in spikes])
    minor = excess < thresholds.MINOR_SHARE * excess.max()
    minor &= excess[minor].sum() < excess.sum() / 4
    return [_without_strays(each) for each, small in zip(spikes, minor, strict=True) if not small]


def find_jitter(
    series: list[Series], spikes: list[Region], lanes: int, wall: float
) -> Iterator[list[Region]]:
    """Groups of spikes that are each one fault, within one channel."""
    spikes = [each for each in spikes if len(each.first)]
    if not spikes:
        return
    if series[0].channel == Channel.PAUSED and len(episodes(spikes)) >= thresholds.MIN_SPIKES:
        # Pauses were timed directly, so none of them is the machine's noise.
        yield _costly(spikes)
        return
    sizes = np.concatenate([_sizes(each) for each in spikes])
    # A lane with no excess at all in this channel has no series, but still shows what is normal.
    blocks = sum(map(len, series)) * max(lanes, len(series)) // len(series)
    rest = []
    for each in spikes:
        # Few lanes cannot show that one has more than its share, but noise keeps no period.
        periodic = (
            lanes <= thresholds.FEW_LANES
            and len(each.first) > 4
            and period_of(each.starts, each.series.block_length)
        )
        if periodic or _stands_out(each, sizes, blocks, thresholds.FALSE_ALARM / len(series)):
            yield [_without_strays(each)]
        else:
            rest.append(each)
    if not rest:
        return
    bar = _apart_from_tail(rest, _quiet_blocks(series, spikes), wall)
    shared = [s.only(_sizes(s) >= bar) for s in rest] if bar else _lone_stalls(rest, wall)
    shared = [each for each in shared if len(each.first)]
    if shared:
        yield _costly(shared)
