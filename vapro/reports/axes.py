"""Axes for the page's charts and the figures: their ranges, ticks and labels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array

# Shorter times cannot be measured. They are rounding errors.
SHORTEST_S = 1e-9
# An axis is logarithmic if its largest value is this many times its usual one.
WIDE = 12
MOST_TICKS = 7


@dataclass
class Axis:
    low: float
    high: float
    is_log: bool
    ticks: list[float]
    labels: list[str]


def number_label(value: float) -> str:
    """Three digits, and never an exponent."""
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def time_label(seconds: float) -> str:
    if seconds < SHORTEST_S / 2:
        return "0"
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    unit, size = next((each for each in units if seconds >= 0.9995 * each[1]), units[-1])
    return f"{number_label(seconds / size)} {unit}"


def even_ticks(low: float, high: float, least_step: float = 0.0) -> list[float]:
    rough = max((high - low) / 6, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def log_ticks(low: float, high: float) -> list[float]:
    """As many round values as there is room for."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        values = (digit * 10.0**power for power in powers for digit in digits)
        ticks = [value for value in values if low <= value <= high]
        if len(ticks) <= MOST_TICKS:
            return ticks
    return ticks[:: -math.ceil(len(ticks) / MOST_TICKS)][::-1]


def _ticks(low: float, high: float, is_log: bool) -> list[float]:
    return log_ticks(low, high) if is_log else even_ticks(low, high)


def duration_axis(seconds: Array, usual: float) -> Axis:
    """It starts at zero, unless the times differ so widely that it is logarithmic."""
    longest = max(float(seconds.max()), usual, 10 * SHORTEST_S)
    is_log = longest > WIDE * max(usual, SHORTEST_S)
    low, high = 0.0, 1.08 * longest
    if is_log:
        shortest = min(float(np.quantile(seconds, 0.02)), usual)
        low, high = max(shortest, usual / 10, SHORTEST_S) / 1.3, 1.3 * longest
    ticks = _ticks(low, high, is_log)
    return Axis(low, high, is_log, ticks, list(map(time_label, ticks)))


def factor_axis(low: float, high: float) -> Axis:
    is_log = high > WIDE * low
    ticks = _ticks(low, high, is_log)
    if not is_log and ticks[0] > 1.001:  # the normal time is what the others are read against
        ticks.insert(0, 1.0)
    return Axis(low, high, is_log, ticks, [f"{number_label(each)}x" for each in ticks])


def count_axis(most: float) -> Axis:
    ticks = even_ticks(0, 1.08 * most, least_step=1)
    return Axis(0, 1.08 * most, False, ticks, [f"{each:,.0f}" for each in ticks])


def share_axis(most: float) -> Axis:
    ticks = even_ticks(0, 1.08 * most, least_step=0.01)
    return Axis(0, 1.08 * most, False, ticks, [f"{each:.0%}" for each in ticks])
