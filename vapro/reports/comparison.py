"""What `compare` adds to a report. The fields are those of the JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from vapro_analysis.views.differences import Difference

from ..words import duration, signed

SHOWN = 4
CATEGORY_NAMES = {"io": "IO", "other": "waiting and start-up"}
# A part that is smaller than this share of the largest is not listed.
LEAST_PART = 0.02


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
            f"step for step. It took {duration(last.wall_s)}, and the same work took "
            f"{duration(equal_s)} in {first.name} "
            f"({signed(split.wall_s)}, {split.wall_s / max(equal_s, 1e-9):+.0%})."
        )
    change = f"{signed(last.wall_s - first.wall_s)}, {last.wall_s / first.wall_s - 1:+.0%}"
    return (
        f"{last.name} took {duration(last.wall_s)} and {first.name} took "
        f"{duration(first.wall_s)} ({change})."
    )


def splits(difference: Difference) -> dict[str, dict[str, float]]:
    """The difference in time, divided in three ways, under the headings that a reader sees."""
    named = {CATEGORY_NAMES.get(name, name): s for name, s in difference.by_category.items()}
    parts = {"category": named, "place in the code": difference.by_site, "host": difference.by_host}
    return {heading: seconds for heading, seconds in parts.items() if seconds}


def _listed(parts: list[str]) -> str:
    return "; ".join(parts[:SHOWN]) + (f"; and {len(parts) - SHOWN} more" if parts[SHOWN:] else "")


def _brief(value: str | None) -> str:
    return "not set" if value is None else value if len(value) <= 60 else value[:57] + "..."


def sentences(comparison: Comparison) -> Iterator[str]:
    yield opening(comparison)
    split, runs = comparison.difference, comparison.runs
    if split and abs(split.wall_s) >= (runs[0].wall_s or 0) * split.work / 100:
        for heading, seconds in splits(split).items():
            least = LEAST_PART * max(map(abs, seconds.values()))
            if shown := [f"{name} {signed(s)}" for name, s in seconds.items() if abs(s) > least]:
                yield f"The difference by {heading}: {_listed(shown)}."
    changes = [
        f"{each.name} from {_brief(each.baseline)} to {_brief(each.run)}"
        for each in comparison.environment_changes
    ]
    if changes:
        yield f"What changed: {_listed(changes)}."
    else:
        yield "vapro saw no change in the hosts, the software or the settings."
    if len(runs) > 2:
        low, middle, high = map(duration, comparison.spread.values())
        slow = sum(run.verdict == "variance" for run in runs)
        yield (
            f"The {len(runs)} runs took from {low} to {high}, and the median was {middle}. "
            f"{slow} of them had findings."
        )
    if hosts := comparison.recurring_hosts:
        listed = [f"{each.host} in {each.blamed} of its {each.used} runs" for each in hosts]
        yield f"These hosts were blamed in several runs: {_listed(listed)}."
