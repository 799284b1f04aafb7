"""The three passes over a job's windows: to learn, to fill the ledger, and to look closely."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from .ledger.summing import Account
from .ledger.windows import WindowJudge, ledger_bins, without_events
from .model.job import Job
from .settings import Settings
from .verdict import Task
from .views.arrivals import last_to_arrive
from .views.details import WindowDetails, examine, examine_window
from .waiting.observation import Observation, observe
from .waiting.offsets import Estimates, joined
from .workloads.learning import Knowledge, learn
from .workloads.reference import Reference

# Baselines come from this many windows, spread over the run.
LEARNED_WINDOWS = 4

# Maps a function over items, in order. The text says what for.
Spread = Callable[[Callable[[Any], Any], Sequence[Any], str], Iterable[Any]]


def one_by_one(function: Callable[[Any], Any], items: Sequence[Any], _what: str) -> Iterable[Any]:
    return map(function, items)


class Passes(Protocol):
    knowledge: Knowledge

    def fill_ledger(self) -> Account: ...

    def examine(self, tasks: list[Task]) -> Iterable[WindowDetails]: ...

    def notes(self) -> list[str]:
        """What can be said of a job that is too short to judge."""


class OneWindow:
    """For a job that holds its own events. They are judged once, and kept for all passes."""

    def __init__(self, job: Job, settings: Settings, reference: Reference | None) -> None:
        observation = observe(job)
        self.knowledge = learn([observation], settings, reference)
        self._judge = WindowJudge(job, self.knowledge, settings, ledger_bins(len(job.ranks)))
        self._pieces, self._bins = self._judge.judge(observation, is_first=True)

    def fill_ledger(self) -> Account:
        account = Account()
        account.add(self._judge.summarise(self._pieces, self._bins))
        return account

    def examine(self, tasks: list[Task]) -> Iterable[WindowDetails]:
        return [examine(self._judge, self._pieces, self._bins, own, rest) for _, own, rest in tasks]

    def notes(self) -> list[str]:
        return last_to_arrive(self._pieces.observation)


class ManyWindows:
    """For a long job. No process holds more than one window at a time."""

    def __init__(
        self, job: Job, settings: Settings, reference: Reference | None, spread: Spread
    ) -> None:
        self._sources, self._spread, light = job.windows, spread, without_events(job)
        self.knowledge = learn(self._observations(light), settings, reference)
        bins = ledger_bins(len(job.ranks))
        self._windows_a_bin = -(-len(job.windows) // bins)
        self._judge = WindowJudge(light, self.knowledge, settings, max(bins // len(job.windows), 1))

    def _observations(self, job: Job) -> Iterator[Observation]:
        # The last window may be a scrap, so it is left out where there are enough.
        count = len(self._sources)
        clocks: Estimates = {}
        for number in np.unique(np.arange(LEARNED_WINDOWS) * count // LEARNED_WINDOWS).tolist():
            observation = observe(job, self._sources[number].read(), None, clocks)
            clocks = joined(clocks, observation.clocks)
            yield observation
            del observation  # one window in memory at a time

    def fill_ledger(self) -> Account:
        account = Account(self._windows_a_bin)
        for summary in self._spread(self._judge, list(enumerate(self._sources)), "Judging"):
            account.add(summary)
        return account

    def examine(self, tasks: list[Task]) -> Iterable[WindowDetails]:
        items = [(number, self._sources[number], own, rest) for number, own, rest in tasks]
        return self._spread(partial(examine_window, self._judge), items, "Pricing")

    def notes(self) -> list[str]:
        return []
