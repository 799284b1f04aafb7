"""Adds the summaries of a job's windows up, in memory that does not grow with their number."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ..model.columns import Array
from ..model.ledger import Ledger
from .tallies import Tallies
from .windows import Summary


@dataclass
class Place:
    """Where a window is in the ledger."""

    first: int
    stop: int
    end_s: float
    is_kept: bool = True  # whether its events can still be read


@dataclass
class Account:
    """Windows are added in order. With more windows than bins, several share one bin."""

    windows_a_bin: int = 1
    places: list[Place] = field(default_factory=list)
    tallies: Tallies | None = None
    judged_s: float = 0.0
    recorded_s: float = 0.0
    in_scope_s: float = 0.0
    zeros: Array = field(default_factory=lambda: np.zeros(0))  # as in the latest window
    _parts: list[Ledger] = field(default_factory=list)

    def add(self, summary: Summary) -> None:
        part, first = summary.ledger, self.places[-1].stop if self.places else 0
        if len(self.places) % self.windows_a_bin:
            part, first = Ledger.join([self._parts.pop(), part]), self.places[-1].first
        if self.windows_a_bin > 1:
            part = part.merge_bins(np.zeros(1, np.int64))
        self._parts.append(part)
        self.places.append(Place(first, first + part.bins, summary.end_s))
        self.count(summary)

    def count(self, summary: Summary) -> None:
        """Add all but its ledger."""
        self.tallies = self.tallies.merged(summary.tallies) if self.tallies else summary.tallies
        self.zeros = summary.zeros
        self.judged_s += summary.judged_s
        self.recorded_s += summary.recorded_s
        self.in_scope_s += summary.in_scope_s

    def with_ledger(self, ledger: Ledger, places: list[Place]) -> Account:
        return replace(self, places=places, _parts=[ledger])

    @property
    def ledger(self) -> Ledger:
        if len(self._parts) > 1:
            self._parts = [Ledger.join(self._parts)]
        return self._parts[0]

    @property
    def wall_s(self) -> float:
        return max(place.end_s for place in self.places)

    @property
    def coverage(self) -> float:
        return min(self.judged_s / self.in_scope_s, 1.0) if self.in_scope_s > 0 else 0.0
