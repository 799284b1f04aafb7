"""One inferred channel of the ledger, as levels: each cell's logarithm of time over expected."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, ratio, row_quantile
from ..model.fault import Cells
from ..model.ledger import Ledger

# Cells with a trace of a channel would be as loud as those with its real load.
TRACE_SHARE = 0.02


@dataclass
class Series:
    """Only the ranks and bins that have this channel."""

    channel: Channel
    ranks: Array
    bins: Array
    expected: Array
    level: Array  # NaN for a cell without it

    @classmethod
    def of(cls, ledger: Ledger, channel: Channel) -> Series | None:
        expected, excess = ledger.expected_for(channel).astype(float), ledger.excess[channel]
        typical = ratio((expected**2).sum(axis=1), expected.sum(axis=1))[:, None]
        is_used = (expected > TRACE_SHARE * typical) & (expected > 0)
        ranks, bins = np.flatnonzero(is_used.any(axis=1)), np.flatnonzero(is_used.any(axis=0))
        if not len(ranks):
            return None
        cells = np.ix_(ranks, bins)
        expected = np.where(is_used, expected, np.nan)[cells]
        # A small cell counts as one of half the usual size, so that it is no noisier.
        expected = np.maximum(expected, row_quantile(expected, 0.5)[:, None] / 2)
        return cls(
            channel, ranks, bins, expected, np.log1p(np.maximum(excess[cells] / expected, -0.9))
        )

    def cells(self, row: Array, column: Array, top: Array, rise: Array) -> Cells:
        """The seconds that it took to rise that far, up to the level `top`."""
        seconds = self.expected[row, column] * np.exp(top) * -np.expm1(-rise)
        known = ~np.isnan(seconds)
        return Cells(self.ranks[row[known]], self.bins[column[known]], seconds[known])

    def sizes(self, cells: Cells) -> Array:
        """Each cell's seconds, as a share of its expected time."""
        row, column = np.searchsorted(self.ranks, cells.rank), np.searchsorted(self.bins, cells.bin)
        return np.asarray(cells.seconds / self.expected[row, column])


class Packing:
    """Moves each row's values to its front, as the tests want them, and back."""

    def __init__(self, is_known: Array) -> None:
        self._order = None if is_known.all() else np.argsort(~is_known, axis=1, kind="stable")

    def pack(self, values: Array) -> Array:
        return values if self._order is None else np.take_along_axis(values, self._order, axis=1)

    def unpack(self, packed: Array) -> Array:
        if self._order is None:
            return packed
        values = np.empty_like(packed)
        np.put_along_axis(values, self._order, packed, axis=1)
        return values
