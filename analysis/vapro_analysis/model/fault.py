"""A fault: cells of the ledger's excess that have one channel and one cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .channels import Channel
from .columns import Array, group_sum
from .job import Table


@dataclass
class Cells(Table):
    """Seconds of excess, and where in the ledger they are."""

    rank: Array
    bin: Array
    seconds: Array

    @classmethod
    def where(cls, chosen: Array, seconds: Array) -> Cells:
        """Both arrays are by rank and bin."""
        rank, column = np.nonzero(chosen)
        return cls(rank, column, seconds[rank, column].astype(float))

    @property
    def total(self) -> float:
        return float(self.seconds.sum())

    def dense(self, ranks: int, bins: int) -> Array:
        return group_sum(self.rank * bins + self.bin, self.seconds, ranks * bins).reshape(
            ranks, bins
        )

    def worst_of_bins(self, bins: int) -> Array:
        """A rough cost for each bin: ranks that keep in step wait for the latest."""
        worst = np.zeros(bins)
        np.maximum.at(worst, self.bin, self.seconds)
        return worst


@dataclass(eq=False)
class Fault:
    kind: str
    channel: Channel
    cells: Cells
    is_shared: bool = False  # found in what the ranks have in common
    is_steady: bool = False  # found against peers or another run, and not against its own past
    drifts: bool = False
    is_growth: bool = False  # its seconds are expected for their work, but the work grows
    is_scatter: bool = False  # differences between ranks that are a loss only if a cause shows it
    is_background: bool = False  # a measured loss that is spread thinly, in no episode or spike
    is_noise: bool = False  # no test says that it is more than chance
    is_pattern: bool = False  # periodic spikes of a job's only series, reported at any cost
    is_save: bool = False  # it comes and goes with the rank's background checkpoints
    side_effects: list[Fault] = field(default_factory=list)

    @cached_property
    def ranks(self) -> Array:
        """Indices into the job's ranks."""
        return np.unique(self.cells.rank)

    @cached_property
    def window(self) -> tuple[int, int]:
        """Its first bin, and the one after its last. For a lasting fault, on a typical culprit."""
        cells = self.cells
        first, last = (
            np.full(self.ranks[-1] + 1, cells.bin.max()),
            np.zeros(self.ranks[-1] + 1, int),
        )
        np.minimum.at(first, cells.rank, cells.bin)
        np.maximum.at(last, cells.rank, cells.bin)
        if self.is_intermittent:
            return int(cells.bin.min()), int(cells.bin.max()) + 1
        return int(np.median(first[self.ranks])), int(np.median(last[self.ranks])) + 1

    @property
    def is_intermittent(self) -> bool:
        return self.kind == "jitter"

    @property
    def per_rank(self) -> float:
        return self.cells.total / len(self.ranks)

    def size(self, expected: Array) -> float:
        """Its excess, as a share of the expected time in its cells."""
        return self.cells.total / max(float(expected[self.cells.rank, self.cells.bin].sum()), 1e-12)

    def with_side_effects(self) -> list[Fault]:
        return [self, *self.side_effects]

    @classmethod
    def of_parts(cls, parts: Sequence[Fault]) -> Fault:
        """Like the first part, with the cells of all."""
        cells = Cells.join([part.cells for part in parts])
        return replace(
            parts[0], cells=cells, drifts=sum(part.drifts for part in parts) * 2 >= len(parts)
        )


def shared_bins(one: tuple[int, int], other: tuple[int, int]) -> int:
    return max(min(one[1], other[1]) - max(one[0], other[0]), 0)


def overlap(one: tuple[int, int], other: tuple[int, int]) -> float:
    """Of two windows: 1 if they are equal, and 0 if they are apart."""
    return shared_bins(one, other) / (max(one[1], other[1]) - min(one[0], other[0]))
