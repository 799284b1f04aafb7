"""Finds the program's own part of the series that all ranks share: warm-up, and regular phases."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..model.columns import Array, running_median, runs
from ..model.noise import NORMAL_WIDTH, scatter
from ..settings import MIN_SCATTER, WARM_UP_SHARE
from .periods import PERIOD_TOLERANCE, period_of_trains
from .spikes import SPIKE_SIGMAS

# A pattern runs throughout if it covers this much: three evenly spaced events span two thirds.
THROUGHOUT = 0.6
# The share of its gaps that must be equal. A fault's spike may fall between two of the pattern's.
REGULAR_SHARE = 0.8
# The bins that count as a bin's surroundings.
SURROUNDINGS = 9
MAX_PATTERNS = 3
UNJUDGED_BINS = 3
# One series cannot show that its spikes are shared. Only a phase with this share is the program's.
PHASE_SHARE = 0.2


def warm_up_bins(shared: Array, sigma: float) -> int:
    """How many of the first bins are slow, if that ends early in the run."""
    latest = int(WARM_UP_SHARE * len(shared))
    later = shared[latest : 2 * latest + SURROUNDINGS]
    if len(later) < 2:
        return 0
    level = float(np.quantile(later, 0.3))
    first, stop = runs(shared > level + (NORMAL_WIDTH + 0.5) * sigma)
    # The first repeats are not judged, and the next may differ enough to be workloads of their own.
    warm = 1
    for begin, end in zip(first.tolist(), stop.tolist(), strict=True):
        if begin <= max(warm, UNJUDGED_BINS) and end <= latest + 1:
            warm = end
    # Warm-up fades. What rises far above its beginning is something else.
    height = shared[:warm] - level
    beginning = height[: max(UNJUDGED_BINS + 1, warm // 4)].max()
    rises = np.flatnonzero(height > 2 * max(beginning, sigma))
    return int(rises[0]) if len(rises) else warm


def _cuts(ordered: Array, depth: int = 3) -> Iterator[float]:
    """The values that best split a sorted sample in two, and those halves again."""
    if depth == 0 or len(ordered) < 4 or ordered[-1] - ordered[0] < SPIKE_SIGMAS * MIN_SCATTER:
        return
    below = np.arange(1, len(ordered))
    lead = np.cumsum(ordered - ordered.mean())[:-1]
    best = int(np.argmax(lead**2 / (below * (len(ordered) - below)))) + 1
    yield float(ordered[best - 1] + ordered[best]) / 2
    yield from _cuts(ordered[:best], depth - 1)
    yield from _cuts(ordered[best:], depth - 1)


def _has_long_stretch(mode: Array) -> bool:
    """One stretch far longer than the rest is a fault that a pattern happens to resemble."""
    starts, stops = runs(mode)
    return bool(np.max(stops - starts) > max(3 * np.median(stops - starts), len(mode) / 12))


def _is_regular(mode: Array) -> bool:
    starts, stops = runs(mode)
    if len(starts) < 3 or stops[-1] - starts[0] < THROUGHOUT * len(mode):
        return False
    if _has_long_stretch(mode):
        return False
    gaps = np.diff(starts)
    usual = np.median(gaps)
    # Bins of several iterations see a period that is no whole number of bins.
    equal = np.abs(gaps - usual) <= max(PERIOD_TOLERANCE * usual, 1)
    is_exact = period_of_trains(starts.astype(float), 0.5) is not None
    return bool(equal.mean() >= (REGULAR_SHARE if len(gaps) > 5 else 1) or is_exact)


def _regular_mode(level: Array, least_share: float) -> Array | None:
    """The slow bins of a pattern that recurs through the whole series."""
    for cut in _cuts(np.sort(level)):
        slow = level > cut
        rare = slow if slow.mean() < 0.5 else ~slow
        if slow.mean() < least_share or not rare.any():
            continue
        sigma = max(float(scatter(level[None, ~rare])[0]), MIN_SCATTER)
        distance = np.median(level[slow]) - np.median(level[~slow])
        is_apart = distance > SPIKE_SIGMAS * sigma
        if is_apart and _is_regular(rare) and not _has_long_stretch(slow):
            return np.asarray(slow)
    return None


def _usual_run(mode: Array) -> float:
    starts, stops = runs(mode)
    return float(np.median(stops - starts))


def _above_surroundings(level: Array) -> Array:
    """Sought against these, brief modes are not blurred by a lasting fault."""
    lower = np.minimum(level, np.append(level[1:], level[-2:-1]))
    return np.asarray(level - running_median(lower, SURROUNDINGS))


def regular_phases(shared: Array, is_alone: bool) -> Array:
    """The part of each bin's level that is a regular pattern, such as an evaluation."""
    level, least_share = shared.copy(), PHASE_SHARE * is_alone
    for _ in range(MAX_PATTERNS if len(level) > SURROUNDINGS else 0):
        phase = _regular_mode(level, least_share)
        is_long = (
            phase is not None and min(_usual_run(phase), _usual_run(~phase)) > SURROUNDINGS // 3
        )
        if (
            not is_long
            and (slow := _regular_mode(_above_surroundings(level), least_share)) is not None
        ):
            quick = np.flatnonzero(~slow)
            level[slow] = np.interp(np.flatnonzero(slow), quick, running_median(level[quick], 3))
        elif phase is not None:
            level[phase] -= np.median(level[phase]) - np.median(level[~phase])
        else:
            break
    return np.asarray(shared - level)
