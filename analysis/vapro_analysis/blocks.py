"""Cuts each lane into blocks of whole iterations, the unit in which slowness is judged."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import thresholds
from .excess import Channel, Excess
from .model.columns import Array, far_lag, ranges, run_starts, scatter
from .timeline import Timeline


@dataclass(eq=False)
class Series:
    """One channel of one lane, block by block."""

    lane: int
    channel: Channel
    first: Array  # each block's first piece
    stop: Array
    start: Array  # seconds
    end: Array
    expected: Array
    excess: Array
    measured: Array | None = None  # the blocks' whole excess, if this series is a part of it
    most_noise: float = np.inf
    normal_share: float = 0.5  # about how much of the series its baseline rests on

    def __post_init__(self) -> None:
        self.size: Array = self.excess / self.expected
        self.level: Array = np.log1p(np.maximum(self.size, -0.9))
        near, far = scatter(self.level), scatter(self.level, int(far_lag(len(self))))
        self.noise = max(min(max(near, far), self.most_noise), thresholds.MIN_SCATTER)
        # Noise that wanders averages out more slowly, by this factor.
        ratio = max(far, thresholds.MIN_SCATTER) / max(near, thresholds.MIN_SCATTER)
        self.wander = float(np.sqrt(np.clip(2 * ratio**2 - 1, 1, 9)))

    @cached_property
    def block_length(self) -> float:
        return float(np.median(self.end - self.start))

    def __len__(self) -> int:
        return len(self.first)

    def with_excess(self, excess: Array) -> Series:
        whole = self.excess if self.measured is None else self.measured
        return replace(self, excess=excess, measured=whole)

    def measured_from(self, floor: float) -> Series:
        """The series against a baseline that is longer by the share `floor`."""
        return self.with_excess((self.excess - floor * self.expected) / (1 + floor))


def _cuts(baseline: Array, workload: Array, step: Array) -> Array:
    """Where blocks begin among one lane's judged pieces.

    Progress is counted in baseline time, so a slowdown does not move the cuts. They fall between
    steps, or else before repeats of the heaviest workload, which marks the iterations.
    """
    progress = np.cumsum(baseline) - baseline
    total = progress[-1] + baseline[-1]
    anchors = np.flatnonzero(run_starts(step))
    if np.isnan(step).any() or len(anchors) < 2 * thresholds.MIN_BLOCKS_PER_RUN:
        anchors = np.flatnonzero(workload == np.argmax(np.bincount(workload, baseline)))
    longest = total / thresholds.MIN_BLOCKS_PER_RUN
    iteration = float(np.median(np.diff(progress[anchors]))) if len(anchors) > 1 else longest
    length = min(max(thresholds.BLOCK_S, iteration), longest)
    anchors = anchors[:: max(int(np.ceil(length / max(iteration, 1e-12) - 1e-6)), 1)]
    # Phases that lack that workload are cut evenly.
    begins = np.union1d(0, anchors)
    span = np.diff(progress[begins], append=total)
    stretch = np.searchsorted(begins, np.arange(len(baseline)), "right") - 1
    parts = np.where(span > 2.5 * length, np.floor(span / length), 1)
    share = (progress - progress[begins][stretch]) / np.maximum(span, 1e-12)[stretch]
    cuts = np.flatnonzero(run_starts(stretch) | run_starts(np.floor(share * parts[stretch])))
    # A scrap of a block is noisier than the rest, so it joins the next one.
    scrap = np.diff(progress[cuts], append=total) < length / 4
    keep = np.append(True, ~scrap[:-1])
    keep[-1] &= len(cuts) == 1 or not scrap[-1]
    return np.asarray(cuts[keep])


def _against_peers(series: list[Series]) -> list[Series]:
    """Spikes that are so many as to pass for noise show against the other lanes."""
    noise = [each.noise for each in series if each.channel == Channel.RUNNING] or [0.0]
    usual = float(np.quantile(noise, 0.5, method="lower"))
    most = thresholds.NOISIER_THAN_PEERS * usual
    return [
        replace(each, most_noise=usual)
        if each.channel == Channel.RUNNING and each.noise > most
        else each
        for each in series
    ]


def _queued_throughout(timeline: Timeline, excess: Excess, lane: int, whole: slice) -> Series:
    """Even blocks over all of a lane's time. A long piece is spread over several."""
    own = whole.start + np.flatnonzero(excess.on_core[whole] > 0)
    time, queued = excess.on_core[own], excess.of(Channel.QUEUED, own) * (excess.owner[own] == lane)
    length = max(thresholds.BLOCK_S, time.sum() / 500)
    is_long = time > 2 * length
    cuts = np.flatnonzero(run_starts((np.cumsum(time) - time) // length) | is_long)
    first, last = own[cuts], own[np.append(cuts[1:], len(own)) - 1]
    parts = np.where(is_long[cuts], time[cuts] // length, 1).astype(np.int64)
    block, part = np.repeat(np.arange(len(cuts)), parts), ranges(0 * parts, parts)
    span = ((timeline.piece_end[last] - timeline.piece_start[first]) / parts)[block]
    start = timeline.piece_start[first][block] + part * span
    expected, amount = ((np.add.reduceat(each, cuts) / parts)[block] for each in (time, queued))
    columns = first[block], last[block] + 1, start, start + span, expected, amount
    return Series(
        lane, Channel.QUEUED, *(each[expected >= expected.max() / 50] for each in columns)
    )


def find_series(timeline: Timeline, excess: Excess) -> list[Series]:
    piece = excess.workloads.piece
    bounds = np.searchsorted(piece, 2 * timeline.lane_bounds)
    found, channels = [], [channel for channel in Channel if excess.of(channel).any()]
    for lane in range(timeline.lanes):
        rows = slice(bounds[lane], bounds[lane + 1])
        own = piece[rows]
        if not excess.baseline[own].any():
            continue
        cuts = _cuts(
            excess.baseline[own], excess.workloads.workload[rows], timeline.events.step[own // 2]
        )
        first, last = own[cuts], own[np.append(cuts[1:], len(own)) - 1]
        whole = timeline.pieces_of(lane)
        is_partial = not np.array_equal(excess.on_core[whole], excess.baseline[whole])
        for channel in channels:
            if channel == Channel.QUEUED and is_partial:
                found.append(_queued_throughout(timeline, excess, lane, whole))
                continue
            amount = excess.of(channel, own)
            if channel.is_absence:
                amount = amount * (excess.owner[own] == lane)
            expected = np.add.reduceat(excess.expected(channel, own), cuts)
            if not amount.any() or not expected.any():
                continue
            # Blocks with a trace of this channel would be as loud as those with its real load.
            used = expected > 0.02 * (expected @ expected) / expected.sum()
            columns = first, last + 1, timeline.piece_start[first], timeline.piece_end[last]
            sums = expected, np.add.reduceat(amount, cuts)
            found.append(Series(lane, channel, *(column[used] for column in (*columns, *sums))))
    return _against_peers(found)
