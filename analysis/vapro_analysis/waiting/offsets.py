"""How one clock's readings become another's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..model.columns import Array

# An estimate with this many times the slack of another is the worse one.
LOOSER = 1.5


@dataclass
class Offset:
    """What to add to a clock's readings, interpolated between knots."""

    time: Array
    shift: Array

    def apply(self, time: Array) -> Array:
        return np.asarray(time + np.interp(time, self.time, self.shift))

    def inverse(self) -> Offset:
        if self is UNCHANGED:
            return self
        return Offset(np.maximum.accumulate(self.time + self.shift), -self.shift)

    def then(self, other: Offset) -> Offset:
        if self is UNCHANGED or other is UNCHANGED:
            return other if self is UNCHANGED else self
        knots = np.union1d(self.time, self.inverse().apply(other.time))
        return Offset(knots, other.apply(self.apply(knots)) - knots)


UNCHANGED = Offset(np.zeros(1), np.zeros(1))
# From the first clock of each pair to the second.
Pairs = dict[tuple[int, int], Offset]


class Estimate(NamedTuple):
    """Of the offset between two clocks, from the messages of one window."""

    time: float
    shift: float
    slack: float  # the width of the range in which no message would arrive before it left


# For each pair of clocks, from other windows.
Estimates = dict[tuple[int, int], list[Estimate]]


def joined(one: Estimates, other: Estimates) -> Estimates:
    return {pair: one.get(pair, []) + other.get(pair, []) for pair in one | other}


def better_shift(own: Estimate, others: list[Estimate]) -> float | None:
    """What other windows say, if they know far better.

    While one host is always late, its messages leave a wide range for its clock.
    """
    least = max(min((each.slack for each in others), default=np.inf), 0)
    if own.slack <= LOOSER * least:
        return None
    time, shift, _ = np.array(sorted(each for each in others if each.slack <= LOOSER * least)).T
    return float(np.interp(own.time, time, shift))
