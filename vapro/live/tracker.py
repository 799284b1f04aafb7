"""Turns repeated analyses of a running job into findings that open once and later close.

The job is tested again and again, and its future cannot yet show that a phase is the program's
own. So what was not measured directly must last until a later analysis.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from vapro_analysis.model.finding import Finding
from vapro_analysis.settings import Settings

from . import limits

MEASURED = ("cpu_contention", "cpu_throttling")
ON_THE_CPU = ("unknown", "slow_core", "memory", "more_work")


@dataclass(eq=False)
class Case:
    finding: Finding
    first_end_s: float  # as far as it went when it was first seen
    seen_s: float
    is_open: bool = False

    def is_same(self, other: Finding, horizon: float) -> bool:
        own = self.finding
        alike = own.cause == other.cause or {own.cause, other.cause} <= set(ON_THE_CPU)
        both, either = set(own.ranks) & set(other.ranks), {*own.ranks, *other.ranks}
        # The end of a degradation may look like jitter, but one amid jitter is a new fault.
        kinds = own.kind == other.kind or (own.kind, other.kind) == ("degradation", "jitter")
        apart = max(other.start_s - own.end_s, own.start_s - other.end_s)
        return (
            alike
            and kinds
            and own.category == other.category
            and (2 * len(both) > len(either) or (bool(both) and own.cause not in MEASURED))
            and apart <= (horizon if own.kind == other.kind == "jitter" else horizon / 4)
        )


@dataclass
class Moment:
    """The circumstances of one analysis."""

    now: float
    horizon: float  # what ended longer ago than this is over
    ranks: int
    is_settled: bool  # the run is over or long, so its past is judged as a report would
    has_loop: bool
    own_cost: Callable[[Finding], float]  # the CPU time that watching took from the culprits


def _cost(finding: Finding, moment: Moment) -> float:
    """0 unless it is enough to report."""
    lost, span = finding.lost_s or 0, finding.end_s - finding.start_s
    if finding.cause == "cpu_contention":
        # The job feels only some of a rank's wait for its core, and of the watcher's part in it.
        queued = span * (1 - 1 / (finding.slowdown or 1)) * (finding.kind == "degradation")
        lost -= moment.own_cost(finding) * (lost / queued if queued > lost else 1)
    share = limits.LIVE_IMBALANCE_COST if finding.kind == "imbalance" else limits.LIVE_COST
    return lost * (lost >= max(share * max(span, moment.horizon), limits.LIVE_LOSS_S))


def _is_proven(case: Case, moment: Moment) -> bool:
    finding = case.finding
    lost, span = _cost(finding, moment), finding.end_s - finding.start_s
    if finding.kind == "hang":  # start-up has no usual pace, and may keep one rank busy for long
        return moment.has_loop or moment.is_settled or span >= limits.LIVE_SETTLED_S
    if not lost:
        return False
    if moment.is_settled and lost >= Settings().min_cost * moment.now:
        return True
    if finding.cause in MEASURED and finding.kind == "degradation":
        return span >= limits.LIVE_LASTING_S[0]
    everyone = len(finding.ranks) >= moment.ranks and finding.category != "communication"
    return finding.end_s - case.first_end_s >= limits.LIVE_LASTING_S[2 if everyone else 1]


class Tracker:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._closed: list[Case] = []

    @property
    def open(self) -> list[Finding]:
        found = [case.finding for case in self.cases if case.is_open]
        return sorted(found, key=lambda each: (each.kind != "hang", -(each.lost_s or 0)))

    @property
    def is_in_doubt(self) -> bool:
        return not all(case.is_open for case in self.cases)

    def _case_of(self, finding: Finding, moment: Moment) -> Case | None:
        if case := next((c for c in self.cases if c.is_same(finding, moment.horizon)), None):
            return case
        is_over = finding.end_s < moment.now - moment.horizon
        if finding.kind != "hang" and not _cost(finding, moment):
            return None
        if is_over and (not moment.is_settled or any(c.is_same(finding, 0) for c in self._closed)):
            return None
        self.cases.append(Case(finding, finding.end_s, moment.now))
        return self.cases[-1]

    def add(self, findings: list[Finding], moment: Moment) -> list[Finding]:
        """Returns the findings that open."""
        opened = []
        for finding in findings:
            if not (case := self._case_of(finding, moment)):
                continue
            if case.seen_s < moment.now or finding.end_s >= case.finding.end_s:
                case.finding, case.seen_s = finding, moment.now
            if not case.is_open and _is_proven(case, moment):
                case.is_open = True
                opened.append(finding)
        return opened

    def close(self, moment: Moment) -> list[Finding]:
        """Returns the findings that are over. All that the analysis found must have been added."""
        over = [
            case
            for case in self.cases
            if case.finding.end_s < moment.now - moment.horizon
            or (case.finding.kind == "hang" and case.seen_s < moment.now)
        ]
        self.cases = [case for case in self.cases if case not in over]
        closed = [case for case in over if case.is_open]
        self._closed = (self._closed + closed)[-100:]
        return [case.finding for case in closed]
