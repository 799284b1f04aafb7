"""Decides when to run the engine, so that watching stays cheap and still answers quickly."""

from __future__ import annotations

import math

from vapro_analysis.model.finding import Finding

from .follower import Follower
from .tracker import MEASURED, Tracker

# The share of a core for each sort of analysis, which grows with the job, and how many seconds'
# worth of it may be saved up.
CPU_SHARE, RANKS_A_SHARE, MOST_SHARE = 0.015, 8, 0.5
SAVED_S = 50.0
# The savings needed for a quick check, an analysis after a change, and a routine analysis.
URGENT, CHANGED, ROUTINE = -0.5, 0.8, 0.95
URGENT_EVERY_S, CHANGED_EVERY_S, ROUTINE_EVERY_S = 0.4, 1.4, 5.0
QUEUED_CHANGE, RATE_CHANGE = 0.15, 1.25
RETRIES = 4
# Before this, a job has too little past to differ from.
FIRST_S = 2.5


class _Savings:
    """CPU time that may be spent. 1 stands for all that can be saved. Its clock is the job's."""

    def __init__(self) -> None:
        self._saved, self._now, self._last = 1.0, 0.0, FIRST_S

    def allow(self, now: float, every_s: float, least: float) -> bool:
        self._saved = min(self._saved + max(now - self._now, 0) / SAVED_S, 1)
        self._now = now
        return now - self._last > every_s and self._saved > least

    def charge(self, cpu_s: float, ranks: int) -> None:
        share = min(CPU_SHARE * max(ranks / RANKS_A_SHARE, 1), MOST_SHARE)
        self._saved -= cpu_s / share / SAVED_S
        self._last = self._now


class QuickCheckPacer(_Savings):
    """A quick check is due when a rank begins to wait for its core. It has savings of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._queued, self._retries = dict[int, float](), 0
        self.is_suspicious = False  # a check may soon be due, and an analysis would hold it up

    def is_due(self, follower: Follower, tracker: Tracker, own_load: float) -> bool:
        """`own_load` is the watcher's recent share of a core, which a rank may have waited for."""
        known = {rank for each in tracker.open if each.cause in MEASURED for rank in each.ranks}
        queued = {}
        for tail in follower.ranks:
            rank = tail.file.facts["world_rank"]
            queued[rank] = max(tail.pulse[1] - own_load * follower.is_local(tail), 0)
            if queued[rank] - self._queued.get(rank, 0) > QUEUED_CHANGE and rank not in known:
                self._retries = RETRIES
        self.is_suspicious = self._saved > URGENT and self._retries > 1
        # The last try waits for more evidence.
        every_s = URGENT_EVERY_S if self._retries > 1 else CHANGED_EVERY_S
        if self.allow(follower.now, every_s, URGENT) and self._retries > 0:
            self._queued, self._retries = queued, self._retries - 1
            return True
        self._queued = {rank: min(q, self._queued.get(rank, 0)) for rank, q in queued.items()}
        return False

    def note(self, opened: list[Finding]) -> None:
        if any(each.cause in MEASURED for each in opened):
            self._retries = 0


class AnalysisPacer(_Savings):
    def __init__(self) -> None:
        super().__init__()
        self._rate = 0.0

    def is_due(self, follower: Follower, tracker: Tracker) -> bool:
        rate = sum(tail.pulse[0] for tail in follower.ranks)
        has_changed = abs(math.log((rate + 1e-9) / (self._rate + 1e-9))) > math.log(RATE_CHANGE)
        may_hang = follower.is_still and not any(each.kind == "hang" for each in tracker.open)
        needs = (
            (may_hang, 2 * CHANGED_EVERY_S, CHANGED / 2),
            (has_changed or tracker.is_in_doubt, CHANGED_EVERY_S, CHANGED),
            (True, ROUTINE_EVERY_S, ROUTINE),
        )
        if any(need and self.allow(follower.now, every, least) for need, every, least in needs):
            self._rate = rate
            return True
        return False
