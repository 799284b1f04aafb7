"""Judges a run by another run's baselines, which shows a job that is slow from its first step."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ..model.columns import Array, group_sum, label, look_up, one_of_each, ratio
from ..model.job import CATEGORIES, COMMUNICATION, COMPUTE, Site
from ..settings import Settings
from .baselines import Baselines
from .splitting import Rules

# With fewer repeats than this, a baseline is itself uncertain by the least effect.
EXACT_REPEATS = 100


@dataclass
class Reference:
    """What the other run taught."""

    sites: list[Site]
    rules: Rules
    baselines: Baselines
    probe_s: float  # the test loop's usual time; NaN if unknown


def _by_line(site: Site) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", site.location)]


def match_sites(theirs: list[Site], own: list[Site]) -> Array:
    """For each of this run's sites, its number in the other run, or a new one.

    A rebuilt program's lines have moved, so a function's calls are then matched in their order.
    """
    numbers = {site: number for number, site in enumerate(theirs)}
    alike: dict[tuple[str, str], tuple[list[Site], list[Site]]] = defaultdict(lambda: ([], []))
    for side, sites in enumerate((theirs, own)):
        for site in sites:
            alike[site.operation, site.name][side].append(site)
    moved: dict[Site, int] = {}
    for before, now in alike.values():
        if len(before) == len(now):
            pairs = zip(sorted(now, key=_by_line), sorted(before, key=_by_line), strict=True)
            moved |= {site: numbers[old] for site, old in pairs}
    new = enumerate(own, len(theirs))
    return np.array([moved.get(site, numbers.get(site, number)) for number, site in new], np.int64)


def _rows_in(other: Baselines, own: Baselines) -> Array:
    """The same rank's row for the workload, else any rank's, else -1."""
    row = look_up(other.identity, own.identity)
    examples = one_of_each(label(other.key))
    examples = examples[np.argsort(other.key[examples])]
    anyone = np.append(examples, -1)[look_up(other.key[examples], own.key)]
    return np.where(row >= 0, row, anyone)


def lower_baselines(
    own: Baselines, reference: Reference, ranks: int, settings: Settings
) -> tuple[Baselines, Array, float]:
    """The run's baselines, lowered wherever they are clearly above the other run's.

    Also says, by category and rank, where they were, and the share of the time that both runs have.
    """
    row = _rows_in(reference.baselines, own)
    before = reference.baselines.take(row)
    known = (row >= 0) & (before.time > 0)
    weight, workload, category = own.count * known, label(own.key), own.category

    def factor(group: Array) -> Array:
        now, then = group_sum(group, weight * own.time), group_sum(group, weight * before.time)
        return np.asarray(ratio(now, then, 1.0)[group])

    effect = np.array([settings.between_runs_effect(each) for each in range(len(CATEGORIES))])
    steady = np.array([settings.steady_effect(each) for each in range(len(CATEGORIES))])
    # The fewer the repeats, the less exact both baselines are.
    doubt = np.maximum(1, np.sqrt(EXACT_REPEATS / group_sum(workload, own.count)))[workload]
    slower = factor(workload) > 1 + effect[category] * doubt
    slower |= factor(label(category)) > 1 + effect[category]
    # Each run has its own spread between ranks.
    slower |= factor(label(category, own.rank)) > 1 + 2 * steady[category]
    # An error between two clocks moves time from one direction of a link to the other.
    talks = weight * (category == COMMUNICATION)
    if own.taken @ talks <= (1 + effect[COMMUNICATION] / 2) * (before.taken @ talks):
        slower &= category != COMMUNICATION

    scale = np.where(slower & known, ratio(before.time, own.time, 1.0), 1.0)
    is_lowered, changed = np.zeros((len(CATEGORIES), ranks), bool), scale != 1
    is_lowered[category[scale < 1], own.rank[scale < 1]] = True
    lowered = replace(
        own,
        time=own.time * scale,
        asleep=np.where(changed, np.minimum(own.asleep, before.asleep), own.asleep),
        paging=np.where(changed, np.minimum(own.paging, before.paging), own.paging),
        exposed=own.exposed * scale,
        # What a rank did not have to do in the other run is no work of its role.
        extra=own.extra * (scale >= 1 / (1 + effect[COMPUTE])),
        is_own=own.is_own & (scale >= 1),
    )
    return lowered, is_lowered, float(ratio(own.time @ weight, own.time @ own.count))
