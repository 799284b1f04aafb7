"""What each workload takes when nothing disturbs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from . import thresholds
from .model.columns import (
    Array,
    far_lag,
    group_order,
    group_quantile,
    group_sum,
    label,
    latest,
    ratio,
    run_starts,
)
from .model.job import CATEGORIES, COMMUNICATION, COMPUTE
from .timeline import Timeline
from .waiting import Waiting
from .workloads import Workloads, transfer_class


@dataclass
class Baselines:
    # For each judged piece:
    time: Array
    taken: Array  # what it really took
    asleep: Array  # the part of it that is normally spent asleep
    paging: Array  # and on page faults
    exposed: Array  # for a message, its time when nothing overlaps it; else the same as `time`
    pooled: Array  # its time on a typical rank
    first: Array  # whether it is its workload's first repeat on its rank, with cold caches
    extra: Array  # what its rank always takes beyond its peers, because it has more to do

    steady: Array  # for each rank, why it does
    outliers: Array  # category by rank: slower than its peers for nearly the whole run
    lowered: Array  # the same, against another run
    matched: float = 1.0  # the share of the time for which that run has a baseline


def _normal_batches(pair: Array, mean: Array, workload: Array) -> Array:
    """Which batches form their pair's normal cluster.

    A low quantile finds the cluster, and a few mean-shift steps move to its centre. Taking the
    quantile itself would invent a loss on every clean run.
    """
    value = np.log(mean + 1e-12)
    pairs, index = len(workload), np.arange(len(pair))
    step = np.zeros(pairs)
    for lag in (1, far_lag(np.bincount(pair))[pair]):
        back = np.maximum(index - lag, 0)
        own = (pair[back] == pair) & (index >= lag)
        step = np.fmax(
            step, group_quantile(pair[own], np.abs(value - value[back])[own], 0.5, pairs)
        )
    usual = group_quantile(workload, step, 0.5, int(workload.max()) + 1)[workload]
    step = np.minimum(step, thresholds.NOISIER_THAN_PEERS * np.where(usual > 0, usual, np.inf))
    width = thresholds.NORMAL_WIDTH * np.fmax(1.05 * step, thresholds.MIN_SCATTER)[pair]
    centre = group_quantile(pair, value, thresholds.NORMAL_QUANTILE, pairs)
    # In a handful of batches the quantile is the minimum, which may be a fluke.
    few = np.bincount(pair, minlength=pairs) < 1 + 1 / thresholds.NORMAL_QUANTILE
    centre = np.where(few, group_quantile(pair, value, 0.34, pairs), centre)
    for _ in range(5):
        normal = np.abs(value - centre[pair]) <= width
        centre = ratio(group_sum(pair, value * normal, pairs), group_sum(pair, normal, pairs))
    return np.asarray(normal)


def _own_baselines(workloads: Workloads, *times: Array) -> tuple[Array, ...]:
    """Each pair's normal time and its parts, and which pieces are first repeats and normal.

    Short repeats are averaged in batches of about a block, since that is how they will be judged.
    """
    pair = workloads.pair
    count = np.bincount(pair)
    order = group_order(pair)
    pair, time = pair[order], times[0][order]
    turn = np.arange(len(pair)) - latest(run_starts(pair))
    wanted = ratio(thresholds.BLOCK_S * count, group_sum(pair, time), 1.0)
    size = np.clip(wanted, 1, np.maximum(count // thresholds.MIN_BLOCKS_PER_RUN, 1))
    batches = np.maximum((count / np.round(size)).astype(np.int64), 1)
    batch = (np.cumsum(batches) - batches)[pair] + turn * batches[pair] // count[pair]
    members, owner = np.bincount(batch), np.repeat(np.arange(len(count)), batches)
    normal = _normal_batches(
        owner, group_sum(batch, time) / members, workloads.workload[workloads.example]
    )[batch]
    kept = group_sum(pair, normal)
    first, is_normal = np.empty((2, len(pair)), bool)
    first[order], is_normal[order] = turn == 0, normal
    typical = (ratio(group_sum(pair, column[order] * normal), kept) for column in times)
    return *typical, first, is_normal


def _outliers(level: Array, present: Array, effect: float) -> Array:
    """The ranks whose level stands out, given how much the others differ among themselves."""
    # Ranks that each do more of something than the others are all above the typical one.
    level = (
        (1 + level) / (1 + max(np.quantile(level[present], 0.5, method="lower"), 0)) - 1
        if present.any()
        else level
    )
    others = level[present]
    if len(others) >= 6:
        middle, low = np.quantile(others, [0.5, 0.16], method="lower")
        sigmas = -ndtri(thresholds.FALSE_ALARM / len(others))
        effect = max(effect, middle + sigmas * (middle - low))
    return np.asarray(present & (level > effect))


def find_baselines(
    timeline: Timeline,
    waiting: Waiting,
    workloads: Workloads,
    times: tuple[Array, Array, Array],
    explain: Callable[[Array, Array], Array],
) -> Baselines:
    """A rank is judged against itself while it keeps pace with its peers, and else against them.

    `times` are each piece's own time and the parts of it asleep and on page faults.
    `explain` is given how much slower than its peers each rank computes and whether at equal work,
    and says which have more to do.
    """
    own_time = times[0]
    piece, pair = workloads.piece, workloads.pair
    scale = workloads.scale
    parts = (column[piece] / scale for column in times)
    own, own_asleep, own_paging, first, normal = _own_baselines(workloads, *parts)
    count, example = np.bincount(pair), workloads.example
    workload, category = workloads.workload[example], timeline.category[piece[example]]
    rank = timeline.rank_at(piece[example])

    size, ranks = int(workload.max()) + 1, len(timeline.job.ranks)
    pooled = group_quantile(workload, own, 0.5, size)[workload]
    pooled_asleep = group_quantile(workload, own_asleep, 0.5, size)[workload]
    pooled_paging = group_quantile(workload, own_paging, 0.5, size)[workload]
    peers = np.bincount(workload)[workload]
    # Members of a collective have different parts to play, and a message has two ends.
    event = piece[example] // 2
    is_message = (category == COMMUNICATION) & (waiting.peer[event] >= 0)
    fair = is_message & (peers >= 4) & waiting.comparable
    comparable = np.where(category == COMMUNICATION, fair, peers >= 2)

    outliers = np.zeros((len(CATEGORIES), ranks), bool)
    for each, effect in enumerate(thresholds.STEADY_EFFECT):
        weight = count * (comparable & (category == each))
        expected = group_sum(rank, weight * pooled, ranks)
        level = ratio(group_sum(rank, weight * own, ranks), expected, 1.0) - 1
        outliers[each] = _outliers(level, expected > 0, effect)
        if each == COMPUTE:
            awake = (own - own_asleep - own_paging) - (pooled - pooled_asleep - pooled_paging)
            declared = group_sum(rank, weight * pooled * workloads.declared[example], ranks)
            busier = ratio(group_sum(rank, weight * awake, ranks), expected)
            steady = explain(busier, declared > expected / 2) * (
                outliers[each] & (busier > level / 2)
            )
    by_peers = comparable & outliers[category, rank]
    extra = awake * (by_peers & (category == COMPUTE) & (steady[rank] > 0))
    time = np.where(by_peers, pooled + extra, own)
    # Transfers that usually overlap come one after another when a partner is late.
    exposed, alike = time.copy(), label(transfer_class(waiting)[event])
    seen = np.flatnonzero(normal & (is_message & ~by_peers)[pair])
    full = group_quantile(
        alike[pair[seen]], own_time[piece[seen]], thresholds.EXPOSED_QUANTILE, len(alike)
    )
    typical = group_quantile(
        alike[is_message], pooled[is_message], thresholds.EXPOSED_QUANTILE, len(alike)
    )
    most = np.fmin(full, thresholds.MOST_EXPOSED * typical)
    exposed[is_message] = np.fmax(time, np.fmax(typical, most)[alike])[is_message]
    return Baselines(
        time[pair] * scale,
        own_time[piece],
        np.where(by_peers, pooled_asleep, own_asleep)[pair] * scale,
        np.where(by_peers, pooled_paging, own_paging)[pair] * scale,
        exposed[pair] * scale,
        pooled[pair] * scale,
        first & ~by_peers[pair],
        extra[pair] * scale,
        steady,
        outliers,
        np.zeros_like(outliers),
    )
