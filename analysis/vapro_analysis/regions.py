"""Finds the slow stretches of one series, and tells lasting ones from spikes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, ndtri

from . import thresholds
from .blocks import Series
from .excess import Channel
from .model.columns import Array, ranges


@dataclass(eq=False)
class Region:
    """Slow blocks of one series: one run of them for a degradation, and many for jitter."""

    series: Series
    first: Array
    stop: Array
    drifts: bool = False
    is_shared: bool = False  # a lane's part in what a whole job or host felt

    @property
    def blocks(self) -> Array:
        return ranges(self.first, self.stop)

    @property
    def pieces(self) -> Array:
        return ranges(self.series.first[self.first], self.series.stop[self.stop - 1])

    @property
    def starts(self) -> Array:
        return np.asarray(self.series.start[self.first])

    @property
    def ends(self) -> Array:
        return np.asarray(self.series.end[self.stop - 1])

    def sums(self, column: Array) -> Array:
        total = np.append(0, np.cumsum(column))
        return np.asarray(total[self.stop] - total[self.first])

    @property
    def excess(self) -> float:
        return float(self.series.excess[self.blocks].sum())

    @property
    def size(self) -> float:
        return self.excess / float(self.series.expected[self.blocks].sum())

    def only(self, which: Array) -> Region:
        return Region(self.series, self.first[which], self.stop[which])


@dataclass
class Stretch:
    first: int
    stop: int
    level: float

    def __len__(self) -> int:
        return self.stop - self.first


def _best_run(votes: Array) -> tuple[int, int]:
    """The run with the largest sum."""
    total = np.append(0, np.cumsum(votes))
    stop = int(np.argmax(total - np.minimum.accumulate(total)))
    return stop - int(np.argmin(total[stop::-1])), stop


def _slowest_stretch(level: Array, least: float, noise: float) -> Stretch | None:
    """The stretch in which most blocks are slow, at the height that explains the most."""
    best, gain = None, 0.0
    bar, highest = least / 2, level.max(initial=0)
    while bar < highest:
        # Capped votes keep a few spikes from passing for a lasting change.
        first, stop = _best_run(np.clip((level - bar) / max(bar, 2 * noise), -1, 1))
        if stop - first >= thresholds.MIN_LASTING_BLOCKS:
            height = float(np.median(level[first:stop]))
            capped = float(np.minimum(level[first:stop], height + 2 * noise + height / 2).mean())
            if height >= least and capped**2 * (stop - first) > gain:
                best, gain = Stretch(first, stop, height), capped**2 * (stop - first)
        bar *= 1.5
    return best


def _stretches(series: Series, tests: int) -> Iterator[Stretch]:
    effects = (
        thresholds.STEADY_EFFECT if series.channel == Channel.SURPLUS else thresholds.LASTING_EFFECT
    )
    least = float(np.log1p(effects[series.channel.category]))
    # Every start and length in every series is a chance of a false alarm.
    sigmas = -ndtri(thresholds.FALSE_ALARM / (tests * 10 * len(series)))
    pending = [(0, len(series))]
    while pending:
        low, high = pending.pop()
        found = _slowest_stretch(series.level[low:high], least, series.noise)
        if found is None:
            continue
        # A median is a quarter noisier than a mean, and the noise is itself an estimate.
        doubt = 1 / len(found) + 1 / (series.normal_share * len(series))
        # Surplus is measured against peers at the same moment, and so from a known zero.
        doubt = 1 / len(found) if series.channel == Channel.SURPLUS else doubt * series.wander**2
        error = 1.25 * series.noise * np.sqrt(doubt)
        # Heavy tails put two or three spikes close together, somewhere among many series.
        held = np.sort(series.level[low + found.first : low + found.stop])[(len(found) - 2) // 3]
        level = held if len(found) < 2 * thresholds.MIN_LASTING_BLOCKS else found.level
        if level >= (sigmas + 3 / np.sqrt(len(found))) * error:
            yield Stretch(low + found.first, low + found.stop, found.level)
            pending += [(low, low + found.first), (low + found.stop, high)]


def _joined(stretches: list[Stretch]) -> list[Stretch]:
    """Join neighbours that are one fault with a dip in it, or the steps of one drift."""
    result: list[Stretch] = []
    for each in sorted(stretches, key=lambda stretch: stretch.first):
        while result:
            last = result[-1]
            close = each.first - last.stop <= max(2, min(len(last), len(each)) / 2)
            weak, strong = sorted((last, each), key=lambda stretch: stretch.level)
            if not close or weak.level < strong.level / (5 if len(weak) < len(strong) else 2.5):
                break
            level = (last.level * len(last) + each.level * len(each)) / (len(last) + len(each))
            each = Stretch(result.pop().first, each.stop, level)
        result.append(each)
    return result


def _is_coincidence(series: Series, stretch: Stretch, stretches: list[Stretch]) -> bool:
    """Whether the series' scattered spikes would fall this close together by chance."""
    slow = series.level > stretch.level / 2
    outside = np.ones(len(series), bool)
    for each in stretches:
        outside[each.first : each.stop] = False
    if not np.any(slow & outside):
        return False
    count = int(slow[stretch.first : stretch.stop].sum())
    rate = np.sum(slow & outside) / outside.sum()
    return bool(bdtrc(count - 1, len(stretch), rate) * len(series) > 25 * thresholds.FALSE_ALARM)


def _lasting(series: Series, stretches: list[Stretch]) -> list[Stretch]:
    """Brief stretches are spikes, and so are those that come again and again."""
    run = series.end[-1] - series.start[0]
    spans = np.array([series.end[s.stop - 1] - series.start[s.first] for s in stretches])
    return [
        stretch
        for stretch, span in zip(stretches, spans, strict=True)
        if span >= thresholds.MIN_LASTING_SHARE * run
        and (span > run / 6 or np.sum((spans > span / 2.5) & (spans < span * 2.5)) < 3)
    ]


def find_regions(series: Series, tests: int) -> tuple[list[Region], Region]:
    """A series' degradations, and its spikes outside them. `tests` is the number of series."""
    found = list(_stretches(series, tests))
    stretches = _joined([each for each in found if not _is_coincidence(series, each, found)])
    effect = np.log1p(thresholds.SPIKE_EFFECT[series.channel.category])
    spiky = series.level > max(effect, thresholds.SPIKE_SIGMAS * series.noise)
    for stretch in stretches:
        spiky[stretch.first : stretch.stop] = True
    lasting = _lasting(series, stretches)
    for stretch in lasting:
        spiky[max(stretch.first - 1, 0) : stretch.stop + 1] = False
    degradations = [Region(series, np.array([s.first]), np.array([s.stop])) for s in lasting]
    # Blocks that follow each other in a series may be far apart, as checkpoints are.
    apart = series.start[1:] - series.end[:-1] > series.block_length / 2
    goes_on = spiky[1:] & spiky[:-1] & ~apart
    first, last = spiky & ~np.append(False, goes_on), spiky & ~np.append(goes_on, False)
    return degradations, Region(series, np.flatnonzero(first), np.flatnonzero(last) + 1)
