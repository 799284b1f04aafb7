"""The steps from a history to a ranking, in order."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .blame import host_blames
from .events import Event, shared_events
from .history import History
from .runs import describe_runs
from .spells import Spell, find_spells

MOST_LISTED = 5


@dataclass
class Host:
    """An item of the fleet report's `hosts`. The dictionaries count jobs, the most first."""

    host: str
    suspect: bool
    recovered: bool
    used: int
    blamed: int
    slow: int
    slowdown: float | None
    lost_node_hours: float
    causes: dict[str, int]
    places: dict[str, int]
    processes: dict[str, int]
    first_unix: float | None
    last_unix: float | None


@dataclass
class Ranking:
    hosts: list[Host]  # suspects first, the costliest first
    events: list[Event]
    runs: pd.DataFrame  # as `describe_runs` gives them


def _known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _job_counts(table: pd.DataFrame, column: str) -> dict[int, Counter[str]]:
    """By host number. The table has `run` and `host_number`."""
    rows = table[["host_number", "run", column]].dropna().drop_duplicates()
    counts: dict[int, Counter[str]] = {}
    for number, name in zip(rows.host_number.tolist(), rows[column].tolist(), strict=True):
        counts.setdefault(number, Counter())[name] += 1
    return counts


def _hosts(runs: pd.DataFrame, blames: pd.DataFrame, spells: dict[int, Spell]) -> list[Host]:
    is_bad = runs.is_blamed | runs.is_slow
    # A suspect's dates and slowdown are those of its spell, without the stray faults around it.
    is_told = ~runs.host_number.isin(list(spells)).to_numpy()
    for spell in spells.values():
        is_told[spell.first : spell.last + 1] = is_bad.iloc[spell.first : spell.last + 1]
    usual = runs.slowdown.mask(~is_bad & runs.slowdown.isna() & runs.is_judged, 1.0)
    sums = (
        runs.assign(
            slowdown=usual.where(is_told),
            bad_from=runs.bad_from.where(is_told),
            bad_until=runs.bad_until.where(is_told),
        )
        .groupby("host_number")
        .agg(
            host=("host", "first"),
            used=("job", "size"),
            blamed=("is_blamed", "sum"),
            slow=("is_slow", "sum"),
            slowdown=("slowdown", "median"),
            lost_node_s=("lost_node_s", "sum"),
            first=("bad_from", "min"),
            last=("bad_until", "max"),
        )
    )
    blames = blames.join(runs.host_number, on="run")
    causes = _job_counts(runs[runs.is_blamed].reset_index(names="run"), "cause")
    places, processes = _job_counts(blames, "place"), _job_counts(blames, "process")
    return [
        Host(
            host=row["host"],
            suspect=number in spells,
            recovered=number in spells and spells[number].has_recovered,
            used=row["used"],
            blamed=row["blamed"],
            slow=row["slow"],
            slowdown=_known(row["slowdown"]),
            lost_node_hours=row["lost_node_s"] / 3600,
            causes=dict(causes.get(number, Counter()).most_common()),
            places=dict(places.get(number, Counter()).most_common(MOST_LISTED)),
            processes=dict(processes.get(number, Counter()).most_common(MOST_LISTED)),
            first_unix=_known(row["first"]),
            last_unix=_known(row["last"]),
        )
        for number, row in zip(sums.index.tolist(), sums.to_dict("records"), strict=True)
    ]


def rank_hosts(history: History) -> Ranking:
    blames = host_blames(history)
    events, shared = shared_events(history, blames)
    blames = blames[~blames.fault.isin(shared)]
    excused = history.blames.run[history.blames.fault.isin(shared)]
    runs = describe_runs(history, blames, excused)
    spells = find_spells(runs, unlisted=int((~history.jobs.lists_hosts).sum()))
    hosts = _hosts(runs, blames, spells)
    hosts.sort(key=lambda each: (not each.suspect, -each.lost_node_hours, each.host))
    return Ranking(hosts, events, runs)
