"""Feeds one launch's new events to the engine, and lets go of the chunks that it has judged.

From the first large gap in the timeline on, it feeds the summaries instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Result
from vapro_analysis.model.sightings import SightingsSource
from vapro_analysis.model.window import WindowSource
from vapro_analysis.running import RunningJob
from vapro_analysis.running_summaries import RunningSummaries
from vapro_analysis.settings import Settings

from ..preparing.jobs import list_blocked_calls
from ..readers.recording.assembly import Assembler, Reading, RecordedJob
from ..readers.recording.chunks import reading
from ..readers.recording.summaries import RecentSummary, RecordedSummary
from ..readers.recording.symbols import Namer
from ..readers.recording.ticks import Clock
from .follower import Follower
from .forgetting import forget
from .stretches import LONGEST_WINDOW_S, Cutter, may_be_full
from .tail import Tail

# The other ranks' events wait this long for those of a rank that has fallen silent.
SILENT_S = 10.0
# So many of the last intervals are held, and judged in every analysis.
RECENT_INTERVALS = 256
# Competitors and stacks are read again after this long, or this share of the job's age.
SIGHTINGS_S, SIGHTINGS_SHARE = 0.5, 0.002


class Feeder:
    def __init__(self, follower: Follower) -> None:
        self.follower, self.engine = follower, RunningJob(Settings())
        # One assembler gives a site the same number in every window.
        self._assembler = Assembler(Namer([follower.folder]), RecordedJob())
        self._cutter: Cutter | None = None
        self._clocks: dict[Tail, Clock] = {}  # of the ranks that have events
        self._cuts: dict[Tail, int] = {}  # in ticks, since a growing file's seconds shift a little
        # The rows that had been read at the last cut, less those left open, and the time of it.
        self._rows_cut, self._cut_s = 0, 0.0
        self._sightings: dict[int, SightingsSource] = {}
        self._sighted_s = 0.0
        self._by_summaries: RunningSummaries | None = None

    @property
    def interval_s(self) -> float:
        """How exact the times are that the engine gets. 0 while it gets events."""
        return max(each.interval_s for each in self.follower.ranks) if self._by_summaries else 0.0

    def _read(self) -> tuple[Job, list[Tail]]:
        """The job with the chunks at hand, and the files of its ranks."""
        follower, assembler = self.follower, self._assembler
        assert follower.launch
        if self._by_summaries:
            self._keep_recent()
        job = assembler.job = RecordedJob(epoch=follower.launch.first.start_ns / 1e9)
        assembler.calls.clear()
        assembler.phases.clear()
        assembler.recorded.clear()
        self._clocks = {}
        for tail in follower.ranks:
            with reading(tail.file.path):
                clock = Clock(tail.file, follower.start_of(tail))
                found = Reading.of(tail.file, clock, None)
            found.warnings.clear()  # a file that is being written is always incomplete
            assembler.add(tail.file.path, found)
            if len(found.rank.events):
                self._clocks[tail] = clock
        assembler.finish(follower.launch.first.size)
        list_blocked_calls(job)
        self._reuse_sightings(job)
        if self._cuts:  # the chunks at hand are no longer the whole run
            job.phases = {}
        if job.needs_summaries and not self._by_summaries:
            self._by_summaries = RunningSummaries(Settings())
            self.engine, self._cutter = RunningJob(Settings()), None  # to free their memory
        return job, list(self._clocks)

    def _reuse_sightings(self, job: Job) -> None:
        """They are read from the whole of a file, which is too much for every pass."""
        now = self.follower.now
        if now - self._sighted_s > max(SIGHTINGS_S, SIGHTINGS_SHARE * now):
            self._sightings, self._sighted_s = {}, now
        job.sightings = self._sightings = job.sightings | self._sightings

    def _resumed(self, job: Job, tails: list[Tail]) -> Cutter:
        if not self._cutter or self._cuts.keys() != set(tails):
            # The ledger has a row for each rank, so it begins again when the ranks change.
            self.engine, self._cutter = RunningJob(Settings()), Cutter(job.ranks)
        if self._cuts:
            for number, tail in enumerate(tails):
                cut = self._cuts.get(tail)
                seconds = self._cut_s if cut is None else self._clocks[tail].seconds(np.array(cut))
                self._cutter.after[number] = seconds
        return self._cutter

    def _complete_until(self, tails: list[Tail], cutter: Cutter) -> float:
        """The time up to which all ranks' events have been read."""
        times = np.array([self.follower.time_of(tail) for tail in tails]) - cutter.lead
        is_awaited = (times > times.max() - SILENT_S) & [not each.is_complete for each in tails]
        is_awaited |= [each.is_behind for each in tails]
        return float(times[is_awaited].min(initial=np.inf))

    def _forget(self, tails: list[Tail], cutter: Cutter) -> Iterator[tuple[Tail, int]]:
        for tail, after in zip(tails, cutter.after, strict=True):
            cut = int(self._clocks[tail].ticks(np.array([after]))[0])
            with reading(tail.file.path):
                forget(tail.file, cut)
            yield tail, cut

    def _enter_full_windows(self, job: Job, tails: list[Tail]) -> tuple[Cutter, float]:
        cutter, has_cut = self._resumed(job, tails), False
        until = self._complete_until(tails, cutter)
        for window in cutter.full_windows(job.ranks, until):
            self.engine.enter(job, window)
            self._cut_s, has_cut = window.span[1], True
        if has_cut:
            self._cuts = dict(self._forget(tails, cutter))
        pairs = zip(job.ranks, cutter.after, strict=True)
        left = sum(np.count_nonzero(rank.events.end > after) for rank, after in pairs)
        self._rows_cut = self.follower.rows - int(left)
        return cutter, until

    def _keep_recent(self) -> None:
        kept_s = RECENT_INTERVALS * self.interval_s
        for tail in self.follower.ranks:
            with reading(tail.file.path):
                tail.keep_summaries(kept_s)
        self._rows_cut, self._cut_s = self.follower.rows, self.follower.now

    def _recent(self, job: Job, tails: list[Tail]) -> tuple[Job, float]:
        """The job with only the summaries that all ranks hold, and how far back they go."""
        clocks = [self._clocks[tail] for tail in tails]
        seconds = min(RECENT_INTERVALS * self.interval_s, *(tail.held_s for tail in tails))
        recent = replace(job, summaries=[])
        for tail, clock, whole in zip(tails, clocks, job.summaries, strict=True):
            assert isinstance(whole, RecordedSummary)
            since_s = clock.start + tail.age - seconds
            recent.summaries.append(
                RecentSummary(tail.file, clock, since_s, whole.sites, whole.paths)
            )
        return recent, seconds

    def feed(self) -> None:
        """Enter the windows that have become full. It costs next to nothing if there are none."""
        follower = self.follower
        seconds = follower.now - self._cut_s
        if not may_be_full(follower.rows - self._rows_cut, seconds, len(follower.ranks)):
            return
        if self._by_summaries:
            self._keep_recent()
            return
        job, tails = self._read()
        if tails and not self._by_summaries:
            self._enter_full_windows(job, tails)
        if follower.now - self._cut_s > 2 * LONGEST_WINDOW_S:
            # A job that makes no calls, as in a hang, still writes its measurements.
            self._cut_s = follower.now - LONGEST_WINDOW_S
            for tail in (each for each in follower.ranks if not each.is_behind):
                tail.forget_measurements(LONGEST_WINDOW_S)

    def _open_window(self, job: Job, tails: list[Tail]) -> WindowSource | None:
        """After the full windows are entered."""
        cutter, until = self._enter_full_windows(job, tails)
        return cutter.open_window(job.ranks, until)

    def _renewed(self, job: Job, tails: list[Tail], engine: RunningSummaries) -> tuple[Job, float]:
        """As `_recent`, after the whole run is judged anew if that is due."""
        recent, seconds = self._recent(job, tails)
        if engine.is_stale(job, self.follower.now, seconds) or self.follower.has_ended:
            engine.judge_whole(job, self.follower.now)
        return recent, seconds

    def quick_check(self, min_cost: float) -> tuple[Job, list[Finding]]:
        job, tails = self._read()
        if not tails:
            return job, []
        if (engine := self._by_summaries) and job.summaries:
            return job, engine.quick_check(self._renewed(job, tails, engine)[0], min_cost)
        window = self._open_window(job, tails)
        return job, self.engine.quick_check(job, window, min_cost)

    def analyze(self, min_cost: float) -> tuple[Job, Result]:
        """The job, whose ranks hold only their last events, and the result so far."""
        job, tails = self._read()
        if not tails:
            return job, Result()
        if (engine := self._by_summaries) and job.summaries:
            return job, engine.analyze(*self._renewed(job, tails, engine), min_cost)
        window = self._open_window(job, tails)
        return job, self.engine.analyze(job, window, min_cost)
