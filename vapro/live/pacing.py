"""Decides when to run the engine, so that watching stays cheap and still answers quickly."""

from __future__ import annotations

import math

from vapro_analysis import thresholds

from .follower import Follower

# The share of a core for analyses, which grows with the job, and how many seconds' worth of it
# may be saved up.
CPU_SHARE, RANKS_A_SHARE, MOST_SHARE = 0.02, 8, 0.5
SAVED_S = 75.0
# What an analysis needs of those savings: one for a shared core, any other change, or routine.
URGENT, CHANGED, ROUTINE = 0.0, 0.6, 0.9
ROUTINE_EVERY_S, CHANGED_EVERY_S = 5.0, 1.5
QUEUED_CHANGE, RATE_CHANGE = 0.2, 1.25
RETRIES = 3


class Pacer:
    """Its clock is the job's own."""

    def __init__(self) -> None:
        self._saved, self._now, self._last = 1.0, 0.0, 0.0
        self._rate, self._queued = 0.0, dict[int, float]()
        self._retries = 0

    def is_due(self, follower: Follower, is_in_doubt: bool) -> bool:
        now, pulses = follower.now, [each.pulse for each in follower.ranks]
        self._saved = min(self._saved + max(now - self._now, 0) / SAVED_S, 1)
        self._now, since = now, now - self._last
        if any(q - self._queued.get(n, 0) > QUEUED_CHANGE for n, (_, q) in enumerate(pulses)):
            self._retries = RETRIES
        rate = sum(rate for rate, _ in pulses)
        has_changed = abs(math.log((rate + 1e-9) / (self._rate + 1e-9))) > math.log(RATE_CHANGE)
        is_still = rate < self._rate / 100 or (not rate and since > thresholds.HANG_S / 2)
        is_due = (
            (self._retries > 0 and since > 0.4 and self._saved > URGENT)
            or (
                (has_changed or is_in_doubt or is_still)
                and since > CHANGED_EVERY_S
                and self._saved > CHANGED
            )
            or (since > ROUTINE_EVERY_S and self._saved > ROUTINE)
        )
        if is_due:
            self._last, self._rate, self._retries = now, rate, self._retries - 1
            self._queued = {n: queued for n, (_, queued) in enumerate(pulses)}
        else:
            self._queued = {n: min(q, self._queued.get(n, 0)) for n, (_, q) in enumerate(pulses)}
        return is_due

    def charge(self, cpu_s: float, ranks: int, has_found: bool) -> None:
        share = min(CPU_SHARE * max(ranks / RANKS_A_SHARE, 1), MOST_SHARE)
        self._saved -= cpu_s / share / SAVED_S
        self._retries *= not has_found
