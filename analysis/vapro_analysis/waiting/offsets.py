"""How one clock's readings become another's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import Array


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
