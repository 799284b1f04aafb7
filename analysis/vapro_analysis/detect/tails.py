"""Two ways to tell that a series' highest values stand apart from its tail.

Heights are in standard deviations. `worst` has the highest value of each bin, highest first, since
ranks that are slow in one bin are one piece of evidence. Each test gives the least height that is
a fault, or None.
"""

from __future__ import annotations

import numpy as np
from scipy.special import pdtrc, softmax, stdtr

from ..model.columns import Array

# So many values below a gap show how heavy the tail is.
TAIL_VALUES = 40
# The Student distributions that noise is compared with, from very heavy to nearly normal.
DEGREES = np.array([1.5, 2, 3, 4, 6, 9, 15, 40])[:, None, None]
SCALES = np.geomspace(0.3, 2, 40)[None, :, None]
# Neighbouring values are not independent, so each counts for this much.
VALUE_WEIGHT = 0.5
# An outlier is this many times as high as the next value.
APART = 1.8


def gap_bar(worst: Array, least: float, alarm: float) -> float | None:
    """For any tail, however heavy: a gap that the values just below it would not leave.

    In a power-law tail, the k-th gap between logarithms times k is exponential, with the same mean
    for all k. A lighter tail has smaller gaps at its top, so the test is then on the safe side.
    """
    candidates = int(np.sum(worst >= least))
    if not candidates:
        return None
    # Noise of one standard deviation lies under any series, however steady its values are.
    ordered = np.maximum(np.append(worst[worst > 0], 0), 1)[: candidates + TAIL_VALUES + 1]
    spacing = -np.diff(np.log(ordered)) * np.arange(1, len(ordered))
    total = np.append(0, np.cumsum(spacing))
    above = np.arange(1, candidates + 1)
    tail = np.clip(len(worst) - above - 1, 0, TAIL_VALUES).astype(float)
    tail_total = total[np.minimum(above + tail.astype(int), len(spacing))] - total[above]
    chance = (1 + spacing[:candidates] / np.maximum(tail_total, 0.1 * tail + 1e-9)) ** -tail
    passed = np.flatnonzero(chance * above * np.log(np.e * candidates) < alarm)
    return float(ordered[passed[-1]]) if len(passed) else None


def _chance_of_outliers(values: Array, count: int, height: float) -> float:
    """That `count` values reach `height`, in noise that is shaped like the lower ones."""
    edges = np.append([0, 0.5], np.geomspace(1, height, 16))
    counts = np.histogram(values[(values > 0) & (values < height)], edges)[0]
    beyond = 2 * stdtr(DEGREES, -edges / SCALES)
    shares = -np.diff(beyond) / (1 - beyond[..., -1:])
    weights = softmax(VALUE_WEIGHT * np.log(shares + 1e-300) @ counts)
    return float(np.sum(weights * pdtrc(count - 1, counts.sum() * beyond[..., -1])))


def outlier_bar(worst: Array, values: Array, least: float, alarm: float) -> float | None:
    """For a light tail, which takes all `values` to show: heights that such noise never reaches."""
    gaps = np.flatnonzero((worst[:-1] >= least) & (worst[:-1] >= APART * worst[1:]))
    for last in gaps[::-1].tolist():
        if _chance_of_outliers(values, last + 1, worst[last]) * len(gaps) < alarm:
            return float(worst[last])
    return None
