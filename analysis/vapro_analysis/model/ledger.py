"""The ledger: where each rank's time went in each bin of the run.

Each second in scope is in exactly one of `expected`, `waiting`, `not_judged` and `excess`.
The verdict, the findings and the maps are all views of these cells.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from .channels import Channel
from .columns import Array

Name = TypeVar("Name")


def _joined(parts: list[dict[Name, Array]], like: list[Array]) -> dict[Name, Array]:
    """Only what a part has is stored, so the rest is filled in with zeros."""
    names = dict.fromkeys(name for part in parts for name in part)
    pairs = list(zip(parts, like, strict=True))
    return {
        name: np.hstack([part[name] if name in part else 0 * empty for part, empty in pairs])
        for name in names
    }


@dataclass
class Ledger:
    """Arrays are seconds, by rank and bin, unless their comment says otherwise."""

    start: Array  # since the job's first event
    end: Array
    first_step: Array  # by bin; NaN if unknown
    last_step: Array
    expected: dict[int, Array]  # by category
    waiting: Array
    not_judged: Array  # code that does not repeat, and time that was not recorded
    excess: dict[Channel, Array]  # with a sign, where it is inferred
    evidence: dict[str, Array]  # sums of what the kernel and the collectors counted

    @property
    def ranks(self) -> int:
        return int(self.waiting.shape[0])

    @property
    def bins(self) -> int:
        return int(self.waiting.shape[1])

    @cached_property
    def busy(self) -> Array:
        """The time that each cell would take without waiting and excess."""
        return np.asarray(np.maximum(sum(self.expected.values(), self.not_judged), 0))

    def expected_in(self, category: int) -> Array:
        return self.expected.get(category, 0 * self.waiting)

    def expected_for(self, channel: Channel) -> Array:
        """The time that a channel's excess is measured against."""
        if channel.is_measured:
            return self.busy
        expected = self.expected_in(channel.category)
        # A rank that was given more work has that much more to be slow at.
        if channel is Channel.RUNNING and Channel.SURPLUS in self.excess:
            return np.asarray(expected + self.excess[Channel.SURPLUS])
        return expected

    def total(self) -> Array:
        parts = [*self.expected.values(), *self.excess.values(), self.not_judged]
        return np.asarray(sum(parts, self.waiting))

    @classmethod
    def join(cls, parts: Sequence[Ledger]) -> Ledger:
        """Of stretches of the run that follow each other."""
        like = [part.waiting for part in parts]
        return cls(
            np.hstack([part.start for part in parts]),
            np.hstack([part.end for part in parts]),
            np.hstack([part.first_step for part in parts]),
            np.hstack([part.last_step for part in parts]),
            _joined([part.expected for part in parts], like),
            np.hstack(like),
            np.hstack([part.not_judged for part in parts]),
            _joined([part.excess for part in parts], like),
            _joined([part.evidence for part in parts], like),
        )

    def merge_bins(self, firsts: Array) -> Ledger:
        """With one bin for each run of bins that begins at one of `firsts`."""

        def merged(how: np.ufunc) -> Callable[[Array], Array]:
            return lambda cells: how.reduceat(cells, firsts, axis=-1)

        added, earliest, latest = merged(np.add), merged(np.fmin), merged(np.fmax)
        return Ledger(
            earliest(self.start),
            latest(self.end),
            earliest(self.first_step),
            latest(self.last_step),
            {category: added(cells) for category, cells in self.expected.items()},
            added(self.waiting),
            added(self.not_judged),
            {channel: added(cells) for channel, cells in self.excess.items()},
            {name: added(cells) for name, cells in self.evidence.items()},
        )
