"""Asks the collectors for the next level of evidence, where a finding's cause is still open."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from ..errors import InputError
from ..files import write_text
from .tracker import ON_THE_CPU, Case

# A collector grants 5 s for each new number. A few renewals give enough samples.
RENEW_S, RENEWALS = 3.0, 6
MOST_RANKS = 8


class Asker:
    def __init__(self) -> None:
        self._turns: dict[Case, int] = {}
        self._files: set[Path] = set()
        self._next = 0.0

    def renew(self, cases: list[Case], files: dict[int, Path]) -> None:
        """`files` has each rank's recording."""
        if time.monotonic() < self._next:
            return
        self._turns = {
            case: self._turns.get(case, 0) + 1
            for case in cases
            if (case.finding.category, case.finding.kind) == ("compute", "degradation")
            and case.finding.cause in ON_THE_CPU
            and case.finding.confidence != "high"
        }
        ranks: list[int] = []
        for case in (case for case, turns in self._turns.items() if turns <= RENEWALS):
            # A healthy peer shows what the new counts are normally.
            peers = sorted(set(files) - set(case.finding.ranks))[-1:]
            ranks += case.finding.ranks[:MOST_RANKS] + peers
        wanted = {Path(f"{files[rank]}.ask") for rank in ranks if rank in files}
        self.withdraw(keep=wanted)
        self._next = time.monotonic() + RENEW_S * bool(self._turns)
        for path in wanted:
            with contextlib.suppress(InputError):  # another user's recording may be read-only
                write_text(f"{time.time_ns() // 10**6}\n", path)

    def withdraw(self, keep: frozenset[Path] | set[Path] = frozenset()) -> None:
        for path in self._files - keep:
            with contextlib.suppress(OSError):
                path.unlink()
        self._files = set(keep)
