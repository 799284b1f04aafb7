"""What each workload takes when nothing disturbs it.

A rank is judged against itself while it keeps pace with its peers, and else against them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, group_argmax, group_quantile, group_sum, label, ratio
from ..model.job import CATEGORIES, COMMUNICATION, COMPUTE, Table
from ..model.noise import sigmas_for
from ..settings import MIN_REPEATS, Settings
from .normal import EXPOSED_QUANTILE, Normals
from .roles import Roles, has_own_task

# Ranks may pool their repeats, but code that each runs once or twice is set-up, not a loop.
MIN_OWN_REPEATS = 3
# Two calls that each hide the other half of the time see half of a transfer on average.
MOST_EXPOSED = 2.0
# With this many ranks, their own spread shows how much healthy ranks differ.
RANKS_WITH_A_SPREAD = 6


@dataclass
class Baselines(Table):
    """A row for each judged workload on each rank, in order of `identity`."""

    identity: Array
    key: Array
    rank: Array
    count: Array
    category: Array
    time: Array
    taken: Array  # the mean of all repeats
    asleep: Array  # the part of `time` that is spent asleep
    paging: Array  # and on page faults
    exposed: Array  # for a message, its time when nothing overlaps it; else the same as `time`
    pooled: Array  # its time on a typical rank
    extra: Array  # what its rank always takes beyond its peers, because its stage has more to do
    is_own: Array  # whether it was measured on this rank in this run

    def in_order(self) -> Baselines:
        return self.take(np.argsort(self.identity))


def combine(windows: list[Normals]) -> Normals:
    """Each pair's normal time is that of the window in which it was least disturbed."""
    normals = Normals.join(windows)
    pair = label(normals.identity)
    count = group_sum(pair, normals.count)
    # A window with a few of the repeats may be quick by luck.
    is_fair = normals.count * 2 * len(windows) >= count[pair]
    best = normals.take(group_argmax(pair, np.where(is_fair, -normals.time, -np.inf), len(count)))
    best.taken = group_sum(pair, normals.taken * normals.count) / count
    best.count = count
    return best


def repeated(count: Array, key: Array) -> Array:
    """The pairs with enough repeats for a baseline."""
    is_loop, workload = count >= MIN_OWN_REPEATS, label(key)
    return np.asarray(is_loop & (group_sum(workload, count * is_loop)[workload] >= MIN_REPEATS))


def _outliers(level: Array, error: Array, present: Array, effect: float, alarm: float) -> Array:
    """The ranks whose level stands out, given its error and how much the others differ."""
    if not present.any():
        return present
    # Ranks that each do more of something than the others are all above the typical one.
    level = (1 + level) / (1 + max(np.quantile(level[present], 0.5, method="lower"), 0)) - 1
    others = level[present]
    sigmas = sigmas_for(alarm / len(others))
    if len(others) >= RANKS_WITH_A_SPREAD:
        middle, low = np.quantile(others, [0.5, 0.16], method="lower")
        effect = max(effect, middle + sigmas * (middle - low))
    return np.asarray(present & (level > np.maximum(effect, sigmas * np.sqrt(2) * error)))


def _exposed(normals: Normals, time: Array, pooled: Array) -> Array:
    """Transfers that usually overlap come one after another when a partner is late."""
    alike, is_message = normals.message_class, normals.message_class > 0
    classes = int(alike.max(initial=0)) + 1
    typical = group_quantile(alike[is_message], pooled[is_message], EXPOSED_QUANTILE, classes)[
        alike
    ]
    most = np.fmin(normals.unhidden, MOST_EXPOSED * typical)
    return np.where(is_message, np.fmax(time, np.fmax(typical, most)), time)


def find_baselines(
    normals: Normals, roles: Roles, settings: Settings | None
) -> tuple[Baselines, Array]:
    """Also says, by category and rank, which ranks are slower than their peers throughout.

    Without settings, every rank is judged against itself.
    """
    normals = normals.take(np.flatnonzero(repeated(normals.count, normals.key)))
    workload, rank, ranks = label(normals.key), normals.rank, len(roles.number)
    peers = np.bincount(workload)

    def typical(column: Array) -> Array:
        return np.asarray(group_quantile(workload, column, 0.5, len(peers))[workload])

    pooled, pooled_asleep, pooled_paging = map(
        typical, (normals.time, normals.asleep, normals.paging)
    )
    # A message has two ends, so four ranks are the fewest that can outvote a slow one.
    least_peers = np.where(normals.category == COMMUNICATION, 4, 2)
    comparable = normals.has_peers & (peers[workload] >= least_peers)
    is_slower, extra = np.zeros((len(CATEGORIES), ranks), bool), np.zeros(len(normals))
    for category in range(len(CATEGORIES)) if settings else ():
        assert settings
        weight = normals.count * (comparable & (normals.category == category))
        expected, effect = group_sum(rank, weight * pooled, ranks), settings.steady_effect(category)
        level = ratio(group_sum(rank, weight * normals.time, ranks), expected, 1.0) - 1
        error = ratio(group_sum(rank, weight * pooled * normals.error, ranks), expected)
        slower = _outliers(level, error, expected > 0, effect, settings.alarm_per_test)
        is_slower[category] = slower
        if category == COMPUTE:
            awake = normals.time - normals.asleep - normals.paging
            longer = awake - (pooled - pooled_asleep - pooled_paging)
            busier = ratio(group_sum(rank, weight * longer, ranks), expected)
            excused = slower & (busier > level / 2) & has_own_task(roles, busier, effect)
            extra = longer * (weight > 0) * excused[rank]

    by_peers = comparable & is_slower[normals.category, rank]
    time = np.where(by_peers, pooled + extra, normals.time)
    baselines = Baselines(
        identity=normals.identity,
        key=normals.key,
        rank=rank,
        count=normals.count,
        category=normals.category,
        time=time,
        taken=normals.taken,
        asleep=np.where(by_peers, pooled_asleep, normals.asleep),
        paging=np.where(by_peers, pooled_paging, normals.paging),
        exposed=_exposed(normals, time, pooled),
        pooled=pooled,
        extra=extra,
        is_own=~by_peers,
    )
    return baselines.in_order(), is_slower
