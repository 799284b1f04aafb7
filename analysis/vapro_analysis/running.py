"""Judges a job that is still running, in memory and time that do not grow with its length.

Each full window is entered once. The events since then are the open window, which every analysis
judges anew. A young job is one open window.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .coarse import add_hang
from .ledger.bins import Bins
from .ledger.history import History
from .ledger.pieces import Pieces
from .ledger.summing import Account, Place
from .ledger.windows import Summary, WindowJudge, ledger_bins, without_events
from .model.columns import Array, run_starts
from .model.fault import Cells, Fault
from .model.finding import Finding
from .model.job import Job
from .model.ledger import Ledger
from .model.result import Result
from .model.window import WindowSource
from .pipeline import judge
from .settings import Settings
from .triage import Triage
from .verdict import Task, find_losses
from .views.details import WindowDetails, examine
from .waiting.observation import observe
from .workloads.continuing import Learner
from .workloads.learning import Knowledge, learn

# A second of a fault is then a series, and the recent bins cover more than a minute and a half.
NARROW_BIN_S, MAX_BINS = 0.1, 1024
# Pricing needs events. The last windows keep theirs, and the worst of late and of the whole run.
LAST_WINDOWS, WORST_WINDOWS = 2, 3


@dataclass(eq=False)
class _Entered:
    """A window, with all that is needed to judge it again in the same way."""

    source: WindowSource
    judge: WindowJudge
    narrow: Array  # the numbers of its bins
    loss: float  # a rough share of its time
    judged: tuple[Pieces, Bins] | None  # they are large, so only the newest window keeps them

    def pieces_and_bins(self) -> tuple[Pieces, Bins]:
        return self.judged or self.judge.judge(self.judge.observe(self.source), self.narrow[0] == 0)


class _SoFar(NamedTuple):
    """The entered windows and the open one."""

    recent: History
    whole: History
    kept: list[_Entered]
    totals: Account


def _rough_loss(ledger: Ledger) -> float:
    excess = sum(ledger.excess.values(), 0 * ledger.waiting)
    return float(excess.max(axis=0).sum() / max(ledger.total().max(axis=0).sum(), 1e-9))


def _part_of(fault: Fault, shift: int, share: Array) -> Fault:
    """In a window's bins, which hold that share of the ledger's."""
    column = fault.cells.bin + shift
    cells = Cells(fault.cells.rank, column, fault.cells.seconds * share[column])
    effects = [_part_of(each, shift, share) for each in fault.side_effects]
    return replace(fault, cells=cells, side_effects=effects)


class _HistoryPasses:
    """The `Passes` over one history. A kept window stands for all of the bins that it touches."""

    def __init__(self, history: History, kept: list[_Entered], totals: Account) -> None:
        assert history.ledger
        self.history, self.knowledge = history, kept[-1].judge.knowledge
        self._windows: dict[int, _Entered] = {}
        ends, places, stop = history.ledger.end.max(axis=0).tolist(), list[Place](), 0
        for window in kept:
            first, last = history.bin_of(window.narrow[[0, -1]]).tolist()
            if first > stop:
                places.append(Place(stop, first, ends[first - 1], is_kept=False))
            if last >= stop:
                self._windows[len(places)] = window
                places.append(Place(max(first, stop), last + 1, ends[last]))
                stop = last + 1
        self.account = totals.with_ledger(history.ledger, places)

    def fill_ledger(self) -> Account:
        return self.account

    def _examine(self, number: int, faults: list[Fault], rest: list[Fault]) -> WindowDetails:
        if not (window := self._windows.get(number)):
            return WindowDetails([None] * len(faults), 0.0, None)
        (pieces, narrow), place = window.pieces_and_bins(), self.account.places[number]
        wide = self.history.bin_of(window.narrow)
        edges = np.append(np.flatnonzero(run_starts(wide)), narrow.count)
        bins = Bins(narrow.timeline, narrow.first[:, edges], narrow.time[:, edges])
        share = np.diff(edges) / self.history.filled(wide[edges[:-1]])
        shift = place.first - int(wide[0])
        own, others = ([_part_of(f, shift, share) for f in each] for each in (faults, rest))
        found = examine(replace(window.judge, bins=bins.count), pieces, bins, own, others)
        scale = 1 / float(share[shift:].mean())
        found.gain *= scale
        for each in filter(None, found.faults):
            each.gain, each.gain_alone = each.gain * scale, each.gain_alone * scale
        return found

    def examine(self, tasks: list[Task]) -> Iterable[WindowDetails]:
        return [self._examine(*task) for task in tasks]

    def notes(self) -> list[str]:
        return []


def _findings(job: Job, passes: _HistoryPasses, settings: Settings) -> list[Finding]:
    triage = Triage(job, passes.account, settings, np.nan)
    return find_losses(triage, passes.knowledge.is_slower, passes.examine).findings


def _continues(old: Finding, new: Finding) -> bool:
    is_alike = (old.kind, old.category) == (new.kind, new.category)
    return is_alike and old.end_s > new.start_s and not set(old.ranks).isdisjoint(new.ranks)


def with_recent(
    whole: list[Finding], of_late: list[Finding], span: tuple[float, float]
) -> list[Finding]:
    """Joins the findings of the whole run with those of its last `span`, in narrower bins.

    The narrow bins know better, except of what began before them or fills most of them.
    """
    old = [each for each in whole if each.start_s < (2 * span[0] + span[1]) / 3]
    new = [each for each in of_late if not any(_continues(o, each) for o in old)]
    for number, each in enumerate(old):
        ends = [later.end_s for later in of_late if _continues(each, later)]
        old[number] = replace(each, end_s=max([each.end_s, *ends]))
    return sorted(old + new, key=lambda each: -(each.lost_s or 0))


class RunningJob:
    """Every `job` must have the same ranks, and number its sites and paths as the earlier ones."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._learner = settings, Learner(settings)
        self._totals, self._kept = Account(), list[_Entered]()
        self.recent = self.whole = History()

    def _judge(self, job: Job, source: WindowSource) -> tuple[_Entered, Summary]:
        knowledge: Knowledge | None = self._learner.knowledge
        job = without_events(job)
        origin, clocks = (knowledge.origin, knowledge.clocks) if knowledge else (None, None)
        observation = observe(job, source.read(), origin, clocks)
        knowledge = knowledge or learn([observation], self._settings)
        count = round((source.span[1] - source.span[0]) / NARROW_BIN_S)
        own = WindowJudge(job, knowledge, self._settings, int(np.clip(count, 1, MAX_BINS // 4)))
        judged = own.judge(observation, is_first=not self._kept)
        summary = own.summarise(*judged)
        narrow = self.whole.stop + np.arange(summary.ledger.bins)
        return _Entered(source, own, narrow, _rough_loss(summary.ledger), judged), summary

    def _forget_events(self) -> None:
        ranked = sorted(self._kept, key=lambda each: -each.loss)
        of_late = [each for each in ranked if each.narrow[-1] >= self.recent.first]
        wanted = {*self._kept[-LAST_WINDOWS:], *ranked[:WORST_WINDOWS], *of_late[:WORST_WINDOWS]}
        self._kept = [each for each in self._kept if each in wanted]
        for each in self._kept[:-1]:
            each.judged = None

    def enter(self, job: Job, source: WindowSource) -> None:
        """Add the next full window."""
        window, summary = self._judge(job, source)
        pieces = window.pieces_and_bins()[0]
        self._learner.add(pieces.observation, pieces.workloads, pieces.pairs)
        most = min(ledger_bins(len(job.ranks)), MAX_BINS)
        self.recent = self.recent.extended(summary.ledger).shortened(most)
        self.whole = self.whole.extended(summary.ledger).coarsened(most)
        self._totals.count(summary)
        self._kept.append(window)
        self._forget_events()

    def _so_far(self, job: Job, open_window: WindowSource | None) -> _SoFar:
        totals = replace(self._totals)
        if not open_window:
            return _SoFar(self.recent, self.whole, self._kept, totals)
        window, summary = self._judge(job, open_window)
        totals.count(summary)
        recent, whole = (each.extended(summary.ledger) for each in (self.recent, self.whole))
        return _SoFar(recent, whole, [*self._kept, window], totals)

    def _of_events(self, job: Job, source: WindowSource | None, settings: Settings) -> Result:
        recent, whole, kept, totals = self._so_far(job, source)
        if not recent.ledger:
            return Result()
        result = judge(job, _HistoryPasses(whole, kept, totals), settings).result
        if whole.width == 1:
            return result
        of_late = _findings(job, _HistoryPasses(recent, kept, totals), settings)
        start, end = np.median(recent.ledger.start[:, 0]), np.median(recent.ledger.end[:, -1])
        result.findings = with_recent(result.findings, of_late, (float(start), float(end)))
        return result

    def quick_check(
        self, job: Job, open_window: WindowSource | None, min_cost: float
    ) -> list[Finding]:
        """Only the measured losses of the newest windows, at a small part of an analysis' cost."""
        recent, _, kept, totals = self._so_far(job, open_window)
        if not recent.ledger:
            return []
        settings = replace(self._settings, min_cost=min_cost, measured_only=True)
        at_hand = [each for each in kept if each.judged]
        return _findings(job, _HistoryPasses(recent, at_hand, totals), settings)

    def analyze(self, job: Job, open_window: WindowSource | None, min_cost: float) -> Result:
        """The run so far. `min_cost` is as in the settings."""
        settings = replace(self._settings, min_cost=min_cost)
        result = self._of_events(job, open_window, settings)
        if result.verdict != "insufficient_data":
            result.warnings.clear()
        if job.issued:
            add_hang(result, job, settings.selection)
        return result
