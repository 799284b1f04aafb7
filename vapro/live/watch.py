"""`vapro watch`."""

from __future__ import annotations

import contextlib
import itertools
import math
import signal
import sys
import time
from importlib import import_module
from pathlib import Path

from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Result
from vapro_analysis.pipeline import analyze
from vapro_analysis.settings import Settings

from ..errors import InputError
from ..folders import REPORT_JSON, UNRECORDED
from ..preparing.jobs import read_recording
from ..workers import spread
from . import limits
from .asks import Asker
from .feeding import Feeder
from .follower import Follower
from .interference import OwnLoad, without_victims
from .outputs import Hook, JsonLines, Lines, Output, Prometheus, Screen, Update, warn
from .pacing import AnalysisPacer, QuickCheckPacer
from .tail import PULSE_S
from .tracker import MEASURED, Moment, Tracker

# Collectors write at each half second of the wall clock.
TICK_S, WRITE_S = 0.5, 0.04
FOLDER_PATIENCE_S, SILENT_TICKS = 3.0, 60
# A script may start more ranks, and after a failure torchrun may, which takes it longer.
RESTART_PATIENCE_S = 2.0, 30.0
# A watcher that cannot catch up with its job still tells what it has found, this often.
CATCH_UP_S = 30.0


class Watcher:
    def __init__(self, folder: Path, outputs: list[Output]) -> None:
        self.follower, self.outputs = Follower(folder, warn), outputs
        self.asker, self.load, self._has_caught_up = Asker(), OwnLoad(), False
        self._begin_launch()

    def _begin_launch(self) -> None:
        self._restarts, self.feeder = self.follower.restarts, Feeder(self.follower)
        self.analyses, self.quick_checks, self.tracker = (
            AnalysisPacer(),
            QuickCheckPacer(),
            Tracker(),
        )
        self._result = Result()  # of the last analysis

    def catch_up(self) -> bool:
        """Read and enter what the job has written. Returns whether there was any."""
        follower, is_news = self.follower, False
        deadline = time.monotonic() + CATCH_UP_S
        self.load.mark()
        while follower.poll() and follower.ranks:
            is_news = True
            if follower.restarts != self._restarts:
                self._begin_launch()
            self.feeder.feed()
            if not follower.is_behind or time.monotonic() > deadline:
                break
        self.load.mark()
        return is_news

    def _horizon(self) -> float:
        by_calls = limits.LIVE_ROWS / max(self.follower.rate, 1e-3)
        return max(limits.LIVE_HORIZON_S, by_calls, limits.LIVE_INTERVALS * self.feeder.interval_s)

    def _min_cost(self) -> float:
        """A new fault is a trifle beside a long run's past, and must not wait until it is more."""
        return Settings().min_cost * min(self._horizon() / max(self.follower.now, 1e-3), 1)

    def _track(
        self, job: Job, findings: list[Finding], is_settled: bool
    ) -> tuple[list[Finding], Moment]:
        """Returns the findings that open."""
        follower, origin = self.follower, self._result.start_unix or 0.0
        local = {t.file.facts["world_rank"] for t in filter(follower.is_local, follower.ranks)}

        def own_cost(finding: Finding) -> float:
            seconds = self.load.between(origin + finding.start_s, origin + finding.end_s)
            return 0.0 if local.isdisjoint(finding.ranks) else seconds

        findings = [without_victims(f, job, origin, own_cost(f), local) for f in findings]
        moment = Moment(
            max(follower.now, 1e-3) + (job.epoch or 0) - origin,
            *(self._horizon(), len(job.ranks), is_settled, self._result.views is not None),
            own_cost,
        )
        opened = self.tracker.add(findings, moment)
        self.quick_checks.note(opened)
        return opened, moment

    def quick_check(self) -> None:
        """Look only for ranks that wait for their cores. The other figures stay as they were."""
        before = time.process_time()
        self.load.mark()
        job, findings = self.feeder.quick_check(self._min_cost())
        opened, _ = self._track(job, [f for f in findings if f.cause in MEASURED], False)
        if opened:
            self.publish(Update(job, self._result, self.tracker.open, opened, []))
        self.load.mark()
        self.quick_checks.charge(time.process_time() - before, len(job.ranks))

    def analyze(self, *, is_last: bool = False) -> None:
        follower, before = self.follower, time.process_time()
        self.load.mark()
        job, self._result = self.feeder.analyze(self._min_cost())
        is_settled = is_last or (not self._has_caught_up and follower.now > limits.LIVE_SETTLED_S)
        opened, moment = self._track(job, self._result.findings, is_settled)
        closed = self.tracker.close(moment)
        self.publish(Update(job, self._result, self.tracker.open, opened, closed))
        self._has_caught_up |= not follower.is_behind
        self.load.mark()
        self.analyses.charge(time.process_time() - before, len(job.ranks))

    def publish(self, update: Update) -> None:
        for output in self.outputs:
            output.publish(update)

    def _analyze_if_due(self) -> None:
        own_load = self.load.between(time.time() - PULSE_S, time.time()) / PULSE_S
        # A quick check needs the origin of times, which an analysis gives.
        if self._result.start_unix and self.quick_checks.is_due(
            self.follower, self.tracker, own_load
        ):
            self.quick_check()
        elif not self.quick_checks.is_suspicious and self.analyses.is_due(
            self.follower, self.tracker
        ):
            self.analyze()

    def step(self) -> None:
        follower = self.follower
        if not self.catch_up() or not follower.launch:
            return
        if not follower.has_ended:
            self._analyze_if_due()
        files = {rank: each.path for rank, each in follower.launch.processes.items()}
        self.asker.renew(self.tracker.cases, files)

    def _is_over(self, stays: bool) -> bool:
        follower = self.follower
        if not follower.ranks:
            signs = (follower.folder / name for name in (UNRECORDED, REPORT_JSON))
            return any(each.exists() for each in signs) or not follower.folder.exists()
        if not follower.has_ended:
            return False
        while self.catch_up() and follower.is_behind:
            self.analyze()
        self.analyze(is_last=True)
        may_restart = "TORCHELASTIC_RESTART_COUNT" in follower.ranks[0].file.facts["launch"]
        may_restart &= not all(each.is_complete for each in follower.ranks)
        deadline = time.monotonic() + (math.inf if stays else RESTART_PATIENCE_S[may_restart])
        while follower.has_ended:
            if time.monotonic() > deadline or (follower.folder / REPORT_JSON).exists():
                return True
            time.sleep(TICK_S)
            follower.poll(list_folder=True)
        return False

    def run(self, stays: bool) -> None:
        self.follower.poll()
        if self.follower.has_ended and not stays:
            job = read_recording([self.follower.folder])
            result = analyze(job, spread=spread)
            self.publish(Update(job, result, result.findings, result.findings, []))
            return
        for tick in itertools.count():
            if self._is_over(stays):
                break
            if tick == SILENT_TICKS and not self.follower.ranks:
                warn(f"no rank has begun to record in {self.follower.folder} yet; still waiting")
            time.sleep(TICK_S - (time.time() - WRITE_S) % TICK_S)
            self.step()
        if not self.follower.ranks:
            warn(" ".join(read_recording([self.follower.folder]).warnings))


def _await_folder(folder: Path) -> None:
    deadline = time.monotonic() + FOLDER_PATIENCE_S
    while not folder.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    if not folder.is_dir():
        problem = "not a folder" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {problem}; give the folder that the job records into")


def watch(
    folder: Path,
    json: Path | None,
    prometheus: Path | None,
    on_finding: str | None,
    plain: bool,
    stay: bool,
) -> None:
    """Until the job ends, or a signal ends the watching."""
    _await_folder(folder)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        outputs: list[Output] = []

        def add(output: Output) -> None:
            outputs.append(stack.enter_context(contextlib.closing(output)))

        # First, so that no signal or closed pipe comes between a written finding and its command.
        if on_finding:
            add(Hook(on_finding))
        if json:
            add(JsonLines(json))
        if prometheus:
            add(Prometheus(prometheus, folder))
        if str(json) != "-":
            add(Screen() if sys.stdout.isatty() and not plain else Lines(sys.stdout))
        # The engine loads these when it first needs them, which would delay a finding.
        for name in ("scipy.optimize", "scipy.sparse.csgraph"):
            import_module(name)
        watcher = Watcher(folder, outputs)
        stack.callback(watcher.asker.withdraw)
        with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
            watcher.run(stay)
