"""Which of a long rank's rows are read to tell whether it hung."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array

# How many of a thread's longest waits are always read, since a hang must outlast them.
LONG_WAITS = 8
# And how many of its last rows, which say where it stopped.
LAST_ROWS = 256


@dataclass
class Windows:
    """Stretches of time, in seconds on one rank's clock, in order."""

    start: Array
    end: Array

    def meet(self, start: Array, end: Array) -> Array:
        latest = np.searchsorted(self.start, end, "right") - 1
        return np.asarray((latest >= 0) & (start < self.end[latest]))
