"""What `compare` adds to a report. The fields are those of the JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from vapro_analysis.views.differences import Difference

from ..words import duration, signed

SHOWN = 4


@dataclass
class Run:
    name: str
    verdict: str
    start_unix: float | None
    wall_s: float | None
    undisturbed_s: float | None
    lost_s: float | None
    hosts: list[str]
    blamed_hosts: list[str]


@dataclass
class Change:
    name: str
    baseline: str | None
    run: str | None


@dataclass
class RecurringHost:
    host: str
    blamed: int
    used: int


@dataclass
class Comparison:
    runs: list[Run]
    environment_changes: list[Change]
    difference: Difference | None
    spread: dict[str, float]
    recurring_hosts: list[RecurringHost]


def opening(comparison: Comparison) -> str:
    first, last = comparison.runs[0], comparison.runs[-1]
    if not first.wall_s or last.wall_s is None:
        return f"{last.name} has no events to compare with {first.name}."
    if (split := comparison.difference) and split.work != 1:
        equal_s = last.wall_s - split.wall_s
        return (
            f"{last.name} did {split.work:.0%} of the work of {first.name}, so they are compared "
            f"step for step. It took {duration(last.wall_s)} for what took {duration(equal_s)} "
            f"there ({signed(split.wall_s)}, {split.wall_s / max(equal_s, 1e-9):+.0%})."
        )
    change = f"{signed(last.wall_s - first.wall_s)}, {last.wall_s / first.wall_s - 1:+.0%}"
    return (
        f"{last.name} took {duration(last.wall_s)} and {first.name} took "
        f"{duration(first.wall_s)} ({change})."
    )


def _listed(parts: list[str]) -> str:
    return "; ".join(parts[:SHOWN]) + (f"; and {len(parts) - SHOWN} more" if parts[SHOWN:] else "")


def _brief(value: str | None) -> str:
    return "unset" if value is None else value if len(value) <= 60 else value[:57] + "..."


def sentences(comparison: Comparison) -> Iterator[str]:
    yield opening(comparison)
    split, runs = comparison.difference, comparison.runs
    if split and abs(split.wall_s) >= (runs[0].wall_s or 0) * split.work / 100:
        parts = {"category": split.by_category, "site": split.by_site, "host": split.by_host}
        for name, seconds in parts.items():
            largest = max(map(abs, seconds.values()), default=0)
            if shown := [f"{n} {signed(s)}" for n, s in seconds.items() if abs(s) > largest / 50]:
                yield f"By {name}: {_listed(shown)}."
    changes = [
        f"{each.name} from {_brief(each.baseline)} to {_brief(each.run)}"
        for each in comparison.environment_changes
    ]
    yield f"Changed: {_listed(changes)}." if changes else "No change in the environment was seen."
    if len(runs) > 2:
        low, middle, high = map(duration, comparison.spread.values())
        slow = sum(run.verdict == "variance" for run in runs)
        yield f"{len(runs)} runs took from {low} to {high}, median {middle}; {slow} had findings."
    if hosts := comparison.recurring_hosts:
        listed = [f"{each.host} in {each.blamed} of its {each.used} runs" for each in hosts]
        yield f"Blamed again and again: {_listed(listed)}."
