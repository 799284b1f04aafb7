"""Finds the hosts that had a spell of bad runs which chance does not explain.

Each run gives the log of a likelihood ratio, of a bad host against a healthy one. A host's
evidence is the largest sum over a stretch of its runs, as in a CUSUM chart. On a healthy host, a
stretch from a given run reaches the sum T with a probability of at most exp(-T). So the limit
follows from the numbers of hosts and runs. That bound is loose, and the signs that are tested
mostly repeat each other, so they share it. benchmarks/fleet.py measures the real rate.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ..model.columns import Array, best_run
from .chance import Chances

# The chance that a healthy fleet has any suspect.
FALSE_ALARM = 0.05
# One fault can strike the end of one job and the start of the next.
MIN_BAD_RUNS = 3
# The shares of a bad host's runs that go badly.
USUALLY, SOMETIMES = 0.8, 0.35
SERIOUS_SLOWDOWN = 1.15
# A host has recovered once its good runs would be this unlikely if it were still bad.
RECOVERY_DOUBT = 0.01
# A spell that was over this soon was one passing fault, however many short jobs it struck.
PASSING_S = 3600.0


@dataclass
class Sign:
    """One way in which runs can go badly. The arrays have an item for each run."""

    is_bad: Array
    counts: Array  # whether the run could have shown it
    chance: Array  # on a healthy host
    rate: float  # on a bad one

    def evidence(self) -> Array:
        chance = np.minimum(self.chance, self.rate)
        odds = np.where(self.is_bad, self.rate / chance, (1 - self.rate) / (1 - chance))
        return np.asarray(np.log(odds) * self.counts)


@dataclass
class Spell:
    first: int  # places in the table of runs
    last: int
    evidence: float
    has_recovered: bool


def _signs(runs: pd.DataFrame, chances: Chances, is_control: Array) -> list[Sign]:
    def column(name: str) -> Array:
        return np.asarray(runs[name].to_numpy(bool))

    is_blamed, is_slow, lost_core = column("is_blamed"), column("is_slow"), column("lost_core")
    is_fresh = column("lists_hosts") & ~column("is_repeat")
    is_judged, is_compared = column("is_judged") & is_fresh, column("is_compared") & is_fresh
    has_peers = runs.host_count.to_numpy() > 1

    of_blame = chances.of_blame(is_blamed, is_judged & is_control, USUALLY)
    of_slowness = chances.of_slowness(is_slow, is_compared & is_control, USUALLY)
    of_lost_core = chances.of_blame(lost_core, is_judged & is_control, USUALLY)
    is_serious = lost_core | (is_blamed & ~(runs.slowdown.to_numpy() < SERIOUS_SLOWDOWN))
    of_serious = chances.of_blame(is_serious, is_judged & is_control, USUALLY)
    return [
        # A host that is slow throughout is blamed if it has peers, and else only found slow.
        Sign(
            is_bad=np.where(has_peers, is_blamed, is_slow),
            counts=np.where(has_peers, is_judged, is_compared),
            chance=np.where(has_peers, of_blame, of_slowness),
            rate=USUALLY,
        ),
        Sign(is_slow, is_compared, of_slowness, USUALLY),
        Sign(is_blamed, is_judged, of_blame, USUALLY),
        # The slowest of the healthy hosts are blamed now and then, but only for a little.
        Sign(is_serious, is_judged, of_serious, SOMETIMES),
        Sign(is_serious, is_judged & has_peers, of_serious, USUALLY),
        # The surest evidence must not drown among the other findings of a noisy fleet.
        Sign(lost_core, is_judged, of_lost_core, USUALLY),
    ]


def _spell(sign: Sign, evidence: Array, rows: Array, limit: float) -> Spell | None:
    """Of the host with these rows."""
    first, stop = best_run(evidence[rows])
    total = float(evidence[rows[first:stop]].sum())
    # A relapse needs less proof than the first spell.
    while stop < len(rows):
        again, end = best_run(evidence[rows[stop:]])
        if evidence[rows[stop + again : stop + end]].sum() < limit / 2:
            break
        stop += end
    inside = rows[first:stop][sign.counts[rows[first:stop]]]
    bad = inside[sign.is_bad[inside]]
    if len(bad) < MIN_BAD_RUNS:
        return None

    later = rows[(rows > bad[-1]) & sign.counts[rows]]
    share = min(len(bad) / len(inside), USUALLY)
    as_before = Sign(sign.is_bad[later], sign.counts[later], sign.chance[later], share)
    is_well = as_before.evidence().sum() <= np.log(RECOVERY_DOUBT)
    return Spell(int(bad[0]), int(bad[-1]), total, bool(is_well))


def _spells(sign: Sign, host: Array, limits: Array) -> Iterator[tuple[int, Spell]]:
    evidence = sign.evidence()
    totals = pd.Series(evidence).groupby(host).cumsum()
    best = (totals - totals.groupby(host).cummin().clip(upper=0)).groupby(host).max()
    for number in best.index[best.to_numpy() >= limits[best.index]].tolist():
        rows = np.arange(*np.searchsorted(host, [number, number + 1]))
        if spell := _spell(sign, evidence, rows, limits[number]):
            yield number, spell


def _spells_of_unlisted(runs: pd.DataFrame, reports: int) -> Iterator[tuple[int, Spell]]:
    """From old reports, which name only the hosts that they blame.

    Each host is taken to have run all of those jobs, and is held against the other named ones.
    """
    counts = ~runs.lists_hosts & runs.is_blamed & ~runs.needs_control & ~runs.is_repeat
    places = pd.Series(np.flatnonzero(counts)).groupby(runs.host_number[counts].to_numpy())
    named = places.agg(["size", "min", "max"])
    of_others = (named["size"].sum() - named["size"]) / max(len(named) - 1, 1)
    chance = bdtrc(named["size"] - 1, reports, ((of_others + 1) / max(reports, 1)).clip(upper=1))
    is_suspect = (named["size"] >= MIN_BAD_RUNS) & (chance * len(named) < FALSE_ALARM)
    for number, _, first, last in named[is_suspect].itertuples():
        yield number, Spell(first, last, evidence=0.0, has_recovered=False)


def _has_passed(spell: Spell, runs: pd.DataFrame) -> bool:
    seconds = runs.bad_until.iloc[spell.last] - runs.bad_from.iloc[spell.first]
    return bool(spell.has_recovered and seconds < PASSING_S)


def find_spells(runs: pd.DataFrame, unlisted: int) -> dict[int, Spell]:
    """The suspects by `host_number`. The runs are sorted by that, and then by time.

    `unlisted` is the number of jobs that do not list their hosts.
    """
    host, chances = runs.host_number.to_numpy(), Chances(runs)
    run_counts = np.bincount(host)
    found: dict[int, Spell] = {}
    # Bad hosts make bad runs look usual. So the search is made again without them as controls.
    for _ in range(2):
        signs = _signs(runs, chances, ~np.isin(host, list(found)))
        limits = np.log(len(run_counts) * run_counts / FALSE_ALARM)
        spells = [each for sign in signs for each in _spells(sign, host, limits)]
        # Of a host's spells, the latest is told, and of those the surest.
        found |= dict(sorted(spells, key=lambda each: (each[1].last, each[1].evidence)))
        if not found:
            break
    lasting = {number: spell for number, spell in found.items() if not _has_passed(spell, runs)}
    return dict(_spells_of_unlisted(runs, unlisted)) | lasting
