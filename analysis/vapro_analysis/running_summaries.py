"""Judges a running job by its summaries, once its timeline has gaps.

The whole run is judged now and then, which gives the baselines. Every analysis judges the recent
intervals by those, at a cost that does not grow with the run.
"""

from __future__ import annotations

from dataclasses import replace

from .coarse import add_hang
from .model.finding import Finding
from .model.job import Job
from .model.result import Result
from .passes import one_by_one
from .pipeline import judge
from .running import with_recent
from .settings import Settings
from .summaries.passes import FromSummaries

# The whole run is judged again when it has grown by this share.
GROWTH = 0.1


class RunningSummaries:
    """Every `job` must number its sites and paths as the earlier ones."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._whole = settings, Result()
        self._passes: FromSummaries | None = None
        self._ranks, self._judged_s = list[int](), 0.0

    def is_stale(self, job: Job, now_s: float, recent_s: float) -> bool:
        """`recent_s` is how far back the recent intervals go. Nothing may fall between the two."""
        if not self._passes or self._ranks != [rank.number for rank in job.ranks]:
            return True
        return now_s - self._judged_s > min(GROWTH * now_s, recent_s / 2)

    def judge_whole(self, job: Job, now_s: float) -> None:
        passes = FromSummaries(job, self._settings, None, one_by_one)
        self._passes = None if passes.is_empty else passes
        self._whole = Result() if passes.is_empty else judge(job, passes, self._settings).result
        self._ranks, self._judged_s = [rank.number for rank in job.ranks], now_s

    def _of_late(self, recent: Job, settings: Settings) -> Result:
        passes = self._passes and self._passes.of_later_part(recent, settings)
        return judge(recent, passes, settings).result if passes else Result()

    def quick_check(self, recent: Job, min_cost: float) -> list[Finding]:
        """Only the measured losses of the recent intervals."""
        settings = replace(self._settings, min_cost=min_cost, measured_only=True)
        return self._of_late(recent, settings).findings

    def analyze(self, recent: Job, recent_s: float, min_cost: float) -> Result:
        """The run so far. `recent` holds the summaries of its last `recent_s`."""
        late = self._of_late(recent, replace(self._settings, min_cost=min_cost))
        result = replace(self._whole, warnings=[])
        if late.wall_s:
            span = max(late.wall_s - recent_s, 0), late.wall_s
            result.findings = with_recent(result.findings, late.findings, span)
            result.wall_s = late.wall_s
        result.findings = list(result.findings)
        if recent.issued:
            add_hang(result, recent, self._settings.selection)
        return result
