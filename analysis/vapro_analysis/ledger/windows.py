"""Judges one window from start to end. This is the work that is spread over processes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..model.columns import Array
from ..model.job import Job
from ..model.ledger import Ledger
from ..model.window import WindowSource
from ..settings import Settings
from ..waiting.observation import Observation, observe
from ..workloads.learning import Knowledge
from .bins import Bins, cut_bins
from .entry import enter, unrecorded_time
from .pieces import Pieces, judge_pieces
from .tallies import Tallies, tally

# The ledger has about this many cells, within these limits on its bins.
CELLS = 1 << 19
MIN_LEDGER_BINS, MAX_LEDGER_BINS = 64, 1 << 14


def ledger_bins(ranks: int) -> int:
    return int(np.clip(CELLS // ranks, MIN_LEDGER_BINS, MAX_LEDGER_BINS))


def without_events(job: Job) -> Job:
    """What a worker needs to know of a job, beside its window."""
    nothing = np.zeros(0, np.int64)
    events, links = job.ranks[0].events.take(nothing), job.ranks[0].links.take(nothing)
    ranks = [
        replace(rank, events=events, links=links, samples={}, gauges={}, logs={}, ending=None)
        for rank in job.ranks
    ]
    return replace(job, ranks=ranks, windows=[], summaries=[], issued=[], groups={}, sightings={})


@dataclass
class Summary:
    """All that is kept of one or more windows."""

    ledger: Ledger
    tallies: Tallies
    end_s: float
    # Seconds of the threads that drive their ranks:
    judged_s: float
    recorded_s: float
    in_scope_s: float
    zeros: Array  # the ledger's time 0, on each rank's own clock


@dataclass
class WindowJudge:
    job: Job
    knowledge: Knowledge
    settings: Settings
    bins: int  # for each window

    def observe(self, source: WindowSource) -> Observation:
        return observe(self.job, source.read(), self.knowledge.origin, self.knowledge.clocks)

    def judge(self, observation: Observation, is_first: bool) -> tuple[Pieces, Bins]:
        pieces = judge_pieces(observation, self.knowledge, is_first)
        return pieces, cut_bins(observation.timeline, pieces.expected, pieces.not_judged, self.bins)

    def summarise(self, pieces: Pieces, bins: Bins) -> Summary:
        timeline = pieces.observation.timeline
        time = timeline.piece_length * timeline.in_scope
        in_scope = float(timeline.sum_by_thread(time) @ timeline.active)
        judged = float(timeline.sum_by_thread(time * pieces.is_judged) @ timeline.active)
        unrecorded = float(np.sum(unrecorded_time(pieces) * (time > 0)))
        tallies = tally(pieces, self.settings)
        seconds = judged, in_scope - unrecorded, in_scope
        ledger, zeros = enter(pieces, bins), pieces.observation.zeros
        return Summary(ledger, tallies, timeline.span[1], *seconds, zeros)

    def __call__(self, numbered: tuple[int, WindowSource]) -> Summary:
        number, source = numbered
        return self.summarise(*self.judge(self.observe(source), number == 0))
