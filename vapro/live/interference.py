"""On a full host the watcher is itself a competitor, and must not blame a rank for that."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from vapro_analysis.model.columns import ratio
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job, Rank

from . import limits


class OwnLoad:
    """The watcher's CPU time, by Unix time."""

    def __init__(self) -> None:
        cpu = time.process_time()
        self._marks = deque([(time.time() - 2 * cpu, 0.0), (time.time(), cpu)], maxlen=1000)

    def mark(self) -> None:
        self._marks.append((time.time(), time.process_time()))

    def between(self, start: float, end: float) -> float:
        return float(np.ptp(np.interp((start, end), *np.transpose(self._marks))))


def _queued_share(rank: Rank, start: float, end: float) -> float:
    if "runqueue_s" not in (samples := rank.samples):
        return 1.0
    inside = (samples["time"] >= start) & (samples["time"] <= end) & (samples["elapsed_s"] > 0)
    return float(ratio(samples["runqueue_s"] @ inside, samples["elapsed_s"] @ inside, 1.0))


def without_victims(
    finding: Finding, job: Job, origin: float, own_s: float, local: Collection[int]
) -> Finding:
    """Leave out the `local` ranks that waited for their core only as long as the watcher ran."""
    if finding.cause != "cpu_contention" or len(finding.ranks) < 2 or not own_s:
        return finding
    start, end = (origin - (job.epoch or 0) + each for each in (finding.start_s, finding.end_s))
    most = limits.OWN_LOAD_MARGIN * own_s / max(end - start, own_s)
    named = set(finding.ranks)
    kept = [
        rank
        for rank in job.ranks
        if rank.number in named
        and (rank.number not in local or _queued_share(rank, start, end) > most)
    ]
    hosts = sorted({rank.host for rank in kept if rank.host})
    return replace(finding, ranks=[rank.number for rank in kept], hosts=hosts) if kept else finding
