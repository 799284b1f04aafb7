"""Measures what each workload normally takes on each rank, in one window."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import (
    Array,
    group_order,
    group_quantile,
    group_sum,
    label,
    latest,
    mix,
    one_of_each,
    ratio,
    run_starts,
)
from ..model.job import COMMUNICATION, Kind, Table
from ..model.noise import NORMAL_QUANTILE, NORMAL_WIDTH, far_lag, sigma_of_steps
from ..model.timeline import event_of, is_event
from ..settings import BIN_S, MIN_BINS, MIN_SCATTER
from ..waiting.observation import Observation
from .features import size_class
from .splitting import Workloads

# Healthy ranks scatter alike, to within this factor.
NOISIER_THAN_PEERS = 2.0
# Among calls that move equal messages, the slower ones see the whole of a transfer.
EXPOSED_QUANTILE = 0.9


@dataclass
class Pairs:
    """Numbers each workload on each rank."""

    index: Array  # for each of the workloads' pieces
    example: Array  # a row of those
    key: Array  # the workload's
    rank: Array
    identity: Array  # of the pair, in any window and any run of the job

    @classmethod
    def of(cls, observation: Observation, workloads: Workloads) -> Pairs:
        timeline, groups = observation.timeline, workloads.groups
        rank = timeline.piece_rank[workloads.piece]
        index = label(rank * len(groups) + groups.index)
        example = one_of_each(index)
        key, rank = groups.key[groups.index[example]], rank[example]
        numbers = np.array([each.number for each in timeline.job.ranks])
        return cls(index, example, key, rank, mix(key, numbers[rank]))


@dataclass
class Normals(Table):
    """A row for each workload on each rank. Times are those of one repeat, at a scale of 1."""

    identity: Array
    key: Array
    rank: Array
    count: Array
    time: Array  # the mean of the normal cluster
    error: Array  # of that mean, as a share
    asleep: Array  # the part of `time` that is spent asleep
    paging: Array  # and on page faults
    taken: Array  # the mean of all repeats
    category: Array
    has_peers: Array  # whether other ranks' repeats should take as long
    message_class: Array  # equal for messages of about one size and distance; else 0
    unhidden: Array  # for a message, what its class takes when nothing overlaps it


def normal_batches(pair: Array, mean: Array, workload: Array) -> tuple[Array, Array]:
    """Which batches form their pair's normal cluster, and each pair's scatter.

    A low quantile finds the cluster, and a few mean-shift steps move to its centre. Taking the
    quantile itself would invent a loss on every clean run.
    """
    value = np.log(mean + 1e-12)
    pairs, index, count = len(workload), np.arange(len(pair)), np.bincount(pair)
    sigma = np.zeros(pairs)
    for lag in (1, far_lag(count)[pair]):
        back = np.maximum(index - lag, 0)
        own = (pair[back] == pair) & (index >= lag)
        steps = np.abs(value - value[back])[own]
        quartile, median = (group_quantile(pair[own], steps, q, pairs) for q in (0.25, 0.5))
        sigma = np.fmax(sigma, sigma_of_steps(quartile, median, count))
    usual = group_quantile(workload, sigma, 0.5, int(workload.max()) + 1)[workload]
    sigma = np.minimum(sigma, NOISIER_THAN_PEERS * np.where(usual > 0, usual, np.inf))
    width = NORMAL_WIDTH * np.fmax(sigma, MIN_SCATTER)[pair]
    centre = group_quantile(pair, value, NORMAL_QUANTILE, pairs)
    # In a handful of batches the quantile is the minimum, which may be a fluke.
    few = count < 1 + 1 / NORMAL_QUANTILE
    if few.any():
        centre = np.where(few, group_quantile(pair, value, 0.34, pairs), centre)
    for _ in range(5):
        normal = np.abs(value - centre[pair]) <= width
        centre = ratio(group_sum(pair, value * normal, pairs), group_sum(pair, normal, pairs))
    return normal, np.maximum(sigma, usual)


def _normal_repeats(pair: Array, workload: Array, time: Array) -> tuple[Array, Array]:
    """Which repeats are normal, and the error of their mean for each pair.

    Short repeats are averaged in batches of about a bin, since that is how they will be judged.
    """
    count, order = np.bincount(pair), group_order(pair)
    pair, time = pair[order], time[order]
    turn = np.arange(len(pair)) - latest(run_starts(pair))
    wanted = ratio(BIN_S * count, group_sum(pair, time), 1.0)
    size = np.clip(wanted, 1, np.maximum(count // MIN_BINS, 1))
    batches = np.maximum((count / np.round(size)).astype(np.int64), 1)
    batch = (np.cumsum(batches) - batches)[pair] + turn * batches[pair] // count[pair]
    owner = np.repeat(np.arange(len(count)), batches)
    normal, sigma = normal_batches(owner, group_sum(batch, time) / np.bincount(batch), workload)
    is_normal = np.empty(len(pair), bool)
    is_normal[order] = normal[batch]
    return is_normal, sigma / np.sqrt(np.maximum(group_sum(owner, normal), 1))


def measure_normals(
    observation: Observation, workloads: Workloads, pairs: Pairs, wanted: Array
) -> Normals | None:
    """For the `wanted` pairs. None if they have no repeats."""
    timeline, waiting = observation.timeline, observation.waiting
    rows = np.flatnonzero(wanted[pairs.index] & (workloads.scale > 0))
    if not len(rows):
        return None
    piece, scale, pair = workloads.piece[rows], workloads.scale[rows], label(pairs.index[rows])
    example = one_of_each(pair)
    source, count = pairs.index[rows[example]], np.bincount(pair)
    time = observation.own_time[piece] / scale
    is_normal, error = _normal_repeats(pair, label(pairs.key[source]), time)
    normal_count = group_sum(pair, is_normal)

    def normal_mean(column: Array) -> Array:
        return ratio(group_sum(pair, column[piece] / scale * is_normal), normal_count)

    category, event = timeline.category[piece[example]], event_of(piece[example])
    is_input = (is_event(piece[example]) > 0) & (timeline.events.kind[event] == Kind.INPUT)
    is_message = (category == COMMUNICATION) & (waiting.peer[event] >= 0)
    # Members of a collective have different parts to play.
    has_peers = np.where(category == COMMUNICATION, is_message & waiting.comparable, ~is_input)
    message_class = (2 * size_class(waiting.size[event]) + waiting.remote[event]) * is_message
    seen = np.flatnonzero(is_normal & is_message[pair])
    classes = int(message_class.max()) + 1
    unhidden = group_quantile(message_class[pair[seen]], time[seen], EXPOSED_QUANTILE, classes)
    return Normals(
        identity=pairs.identity[source],
        key=pairs.key[source],
        rank=pairs.rank[source],
        count=count,
        time=normal_mean(observation.own_time),
        error=error,
        asleep=normal_mean(observation.asleep),
        paging=normal_mean(observation.paging),
        taken=group_sum(pair, time) / count,
        category=category,
        has_peers=has_peers,
        message_class=message_class,
        unhidden=unhidden[message_class],
    )
