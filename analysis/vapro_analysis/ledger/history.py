"""A running job's ledger, in a bounded number of bins.

The tests take a ledger's bins to be equally noisy, so one ledger cannot be fine at its end and
coarse at its start. A running job has two: one that forgets, and one that coarsens.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..model.columns import Array, run_starts
from ..model.ledger import Ledger


@dataclass(frozen=True)
class History:
    """The windows' own bins are numbered through the run. Here they are called narrow bins."""

    ledger: Ledger | None = None
    first: int = 0  # the first narrow bin that it holds
    stop: int = 0
    width: int = 1  # narrow bins in each of its own

    def bin_of(self, narrow: Array) -> Array:
        return np.asarray((narrow - self.first) // self.width)

    def filled(self, bins: Array) -> Array:
        """How many narrow bins each holds. The last may not be full yet."""
        return np.asarray(np.minimum(self.stop - self.first - bins * self.width, self.width))

    def extended(self, part: Ledger) -> History:
        stop = self.stop + part.bins
        ledger = Ledger.join([self.ledger, part]) if self.ledger else part
        if self.ledger and self.width > 1:
            bins = np.append(np.arange(self.ledger.bins), self.bin_of(np.arange(self.stop, stop)))
            ledger = ledger.merge_bins(np.flatnonzero(run_starts(bins)))
        return replace(self, ledger=ledger, stop=stop)

    def coarsened(self, most: int) -> History:
        """With the width doubled until there are at most that many bins."""
        ledger, width = self.ledger, self.width
        while ledger and ledger.bins > most:
            ledger, width = ledger.merge_bins(np.arange(0, ledger.bins, 2)), 2 * width
        return replace(self, ledger=ledger, width=width)

    def shortened(self, most: int) -> History:
        """With only that many of the last bins."""
        if not self.ledger or (dropped := self.ledger.bins - most) <= 0:
            return self
        ledger = self.ledger.merge_bins(np.arange(dropped, self.ledger.bins))
        return replace(self, ledger=ledger, first=self.first + dropped * self.width)
