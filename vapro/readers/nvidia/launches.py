"""Sorts processes that ran at different times into launches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

from vapro_analysis.model.job import Job

from ..catalog import Catalog, Entry

# Hosts' clocks, and the moments at which the ranks began to record, differ by less than this.
SLACK_S = 5.0


class Timed(Protocol):
    @property
    def span(self) -> tuple[float, float]:
        """Its first and its last Unix time."""


Process = TypeVar("Process", bound=Timed)


def launches_of(processes: list[Process], read: Callable[[list[Process]], Job]) -> Catalog:
    """`read` gets a launch's processes in the order given."""
    launches: list[list[int]] = []
    reached = 0.0
    for number, process in sorted(enumerate(processes), key=lambda pair: pair[1].span):
        first, last = process.span
        if not launches or first > reached + SLACK_S:
            launches.append([])
        launches[-1].append(number)
        reached = max(reached, last)
    entries = []
    for numbers in launches:
        own = [processes[number] for number in sorted(numbers)]
        seconds = sum(each.span[1] - each.span[0] for each in own)
        title = f"{len(own):,} GPU{'s' * (len(own) > 1)}"
        entries.append(Entry(title, seconds, partial(read, own)))
    return Catalog(entries, holder="The files hold")
