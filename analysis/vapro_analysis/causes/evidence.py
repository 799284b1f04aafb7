"""What a cause is given, and what it answers.

Evidence needs a control. It must differ between the culprits in the fault's cells, and both
themselves at other times and their peers at the same time.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, ratio, weighted_median
from ..model.fault import Fault
from ..model.finding import CodeShare, Competitor
from ..model.job import Job, Rank
from ..model.ledger import Ledger
from ..model.sightings import Sightings
from ..model.wording import duration, times_as_long

# A factor that explains this share of the excess is named as the cause.
CAUSE_SHARE = 0.25
# A control needs this share of the time that it is compared with.
CONTROL_SHARE = 0.05
# The sightings of only this many ranks are read, for a fault and for each of its controls.
SIGHTED_RANKS = 8


@dataclass
class Diagnosis:
    cause: str
    confidence: str  # high, medium or low
    evidence: list[str]  # sentences without a capital or a full stop; none begins with a name
    advice: str  # {hosts}, {cores} and {devices} stand for the culprits'
    blames_host: bool = False  # the advice then ends with how to run elsewhere
    kind: str | None = None  # if the cause changes the fault's kind
    ranks: Array | None = None  # if only some of the fault's ranks are the culprits
    is_program: bool = False  # it is the program's own time, and no loss
    competitors: list[Competitor] = field(default_factory=list)
    code: list[CodeShare] = field(default_factory=list)
    core: int | None = None  # if the core at fault is not that of the rank's main thread
    own_contention: bool = False


@dataclass
class Evidence:
    """`inside`, `elsewhere` and `peers` are masks of the ledger's cells, by rank and bin."""

    fault: Fault
    ledger: Ledger
    job: Job
    other_probe_s: float = field(default=np.nan)  # the test loop's time in a compared run
    # The ledger's time 0 on each rank's own clock. Only a job with sightings or windows needs it.
    zeros: Array = field(default_factory=lambda: np.zeros(1))

    @property
    def channel(self) -> Channel:
        return self.fault.channel

    @property
    def excess(self) -> float:
        """Seconds, summed over the culprits."""
        return self.fault.cells.total

    @property
    def size(self) -> float:
        """0.5 if the fault's cells took 1.5 times as long."""
        return self.fault.size(self.expected)

    @property
    def who(self) -> str:
        """The culprits, as the subject of a sentence."""
        return "the ranks" if len(self.fault.ranks) > 1 else "the rank"

    @property
    def as_long(self) -> str:
        """The size in words, such as "1.5 times as long"."""
        return times_as_long(1 + self.size)

    def for_each_rank(self, seconds: float) -> str:
        """A mean culprit's part of a sum, in words. It is never longer than the fault."""
        start, end = self.span
        ranks = len(self.fault.ranks)
        return duration(min(seconds / ranks, end - start)) + " per rank" * (ranks > 1)

    @cached_property
    def expected(self) -> Array:
        return self.ledger.expected_for(self.channel)

    @property
    def culprits(self) -> list[Rank]:
        return [self.job.ranks[index] for index in self.fault.ranks]

    @cached_property
    def is_culprit(self) -> Array:
        return np.isin(np.arange(self.ledger.ranks), self.fault.ranks)

    @cached_property
    def inside(self) -> Array:
        """The fault's cells."""
        mask = np.zeros(self.expected.shape, bool)
        mask[self.fault.cells.rank, self.fault.cells.bin] = True
        return mask

    @cached_property
    def elsewhere(self) -> Array:
        """The culprits at other times."""
        return np.asarray(self.is_culprit[:, None] & ~self.inside & (self.expected > 0))

    @cached_property
    def peers(self) -> Array:
        """The other ranks at the same times."""
        return np.asarray(self.inside.any(axis=0) & ~self.inside & (self.expected > 0))

    @cached_property
    def controls(self) -> list[Array]:
        """Those of `elsewhere` and `peers` that hold enough time."""
        least = CONTROL_SHARE * self.expected[self.inside].sum() / len(self.fault.ranks)
        found = [] if self.fault.is_steady else [self.elsewhere]
        return [each for each in [*found, self.peers] if self.expected[each].sum() > least]

    @property
    def has_equal_work(self) -> bool:
        """Whether the source declares the work. Tensors of equal shape do not promise that."""
        return self.total("declared_s") > 0 and not self.total("shaped_s")

    def has(self, *names: str) -> bool:
        """The names are those of `ledger/evidence.py`."""
        return all(name in self.ledger.evidence for name in names)

    def total(self, name: str, where: Array | None = None) -> float:
        """The sum over the fault's cells, or over others. 0 if it was not recorded."""
        if not self.has(name):
            return 0.0
        return float(
            self.ledger.evidence[name][self.inside if where is None else where].sum(dtype=float)
        )

    def mean(self, name: str, per: str, where: Array | None = None) -> float:
        """One total over another, or NaN."""
        return float(
            ratio(np.array(self.total(name, where)), np.array(self.total(per, where)), np.nan)
        )

    def median(self, name: str, per: str, where: Array | None = None) -> float:
        """The same for a typical cell, which readings at a fault's edges do not move."""
        if not self.has(name) or not self.total(per, where):
            return np.nan
        sums, where = self.ledger.evidence, self.inside if where is None else where
        return weighted_median(ratio(sums[name], sums[per])[where], sums[per][where])

    def extra(self, name: str) -> float:
        """How much more was counted in the fault's cells than any control accounts for."""
        rates = [self.total(name, each) / self.expected[each].sum() for each in self.controls]
        return float(self.total(name) - max(rates, default=0) * self.expected[self.inside].sum())

    def around(self, name: str, margin_s: float = 1.0) -> float:
        """The culprits' total through the fault's window. For what is read only now and then."""
        first, stop = self.fault.window
        start, end = self.ledger.start[:, first, None], self.ledger.end[:, stop - 1, None]
        near = (self.ledger.end > start - margin_s) & (self.ledger.start < end + margin_s)
        return self.total(name, near & self.is_culprit[:, None])

    @property
    def span(self) -> tuple[float, float]:
        """Its first and last second."""
        cells = self.fault.cells.rank, self.fault.cells.bin
        return float(self.ledger.start[cells].min()), float(self.ledger.end[cells].max())

    def sightings_in(self, cells: Array, weight: Array) -> Iterator[tuple[int, Sightings, Array]]:
        """For the ranks with most weight in the cells: what was seen of each, and its bins."""
        totals = (weight * cells).sum(axis=1)
        for rank in np.argsort(-totals, kind="stable")[:SIGHTED_RANKS].tolist():
            if totals[rank] > 0 and (source := self.job.sightings.get(self.job.ranks[rank].number)):
                yield rank, source.read(), np.flatnonzero(cells[rank])

    def ledger_time(self, rank: int, time: Array) -> Array:
        """From the rank's own clock."""
        return np.asarray(time - self.zeros[rank])

    def lies_in(self, rank: int, bins: Array, time: Array) -> Array:
        """Whether each time, on the rank's own clock, is in one of its bins."""
        time = self.ledger_time(rank, time)
        start, end = self.ledger.start[rank, bins], self.ledger.end[rank, bins]
        place = np.searchsorted(start, time, "right") - 1
        return np.asarray((place >= 0) & (time < end[place]))

    def of_rank(self, rank: int) -> Evidence:
        """Of one culprit's part in the fault."""
        cells = self.fault.cells.take(self.fault.cells.rank == rank)
        part = Fault(self.fault.kind, self.channel, cells, is_steady=self.fault.is_steady)
        return Evidence(part, self.ledger, self.job, self.other_probe_s, self.zeros)
