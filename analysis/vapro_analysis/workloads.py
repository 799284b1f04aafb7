"""Groups pieces that ran the same code on the same amount of work.

In the state transition graph a call site is a vertex and the computation between two is an edge.
Each such state is split further by evidence about its work, and never by duration alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from . import thresholds
from .absence import Absence
from .model.columns import (
    Array,
    bucket,
    each_group,
    group_sum,
    label,
    latest,
    mix,
    one_of_each,
    ratio,
)
from .model.job import COMPUTE, Kind
from .modes import shared_modes
from .roles import Roles
from .scaling import find_scale, scale_by_size
from .timeline import Timeline, interleave
from .waiting import Waiting

# A value for each piece, and whether it is known: the first calls have few before them.
Feature = tuple[Array, Array]


@dataclass
class Workloads:
    """The pieces that repeat often enough to be judged."""

    piece: Array
    workload: Array
    pair: Array  # numbers each workload on each rank
    scale: Array  # the piece's time relative to its workload's, where time is fitted to work
    declared: Array  # whether the source gives its work
    assignment: Array  # a digest of the piece's work, shape and role; 0 if the source gives none
    amount: Array  # a digest of its work, shape and bytes, which is equal in equal runs

    @cached_property
    def example(self) -> Array:
        """One row of each pair."""
        return one_of_each(self.pair)


def transfer_class(waiting: Waiting) -> Array:
    """Equal for events that move about as much, about as far."""
    size = bucket(waiting.size + thresholds.LATENCY_BYTES, thresholds.SIZE_STEP)
    return np.asarray(2 * size + waiting.remote)


def declared(timeline: Timeline, column: Array) -> Array:
    """What the source says of each computation: in its own row, or in the mark before it."""
    kind = timeline.events.kind
    mark = np.roll(latest(kind == Kind.MARK), 1)
    in_section = mark >= timeline.lane_bounds[timeline.lane]
    in_section[0] = False
    return interleave(column[mark] * in_section, column * (kind == Kind.WORK))


def _evidence(
    timeline: Timeline, waiting: Waiting, event: Array
) -> tuple[Iterator[Feature], Iterator[Feature]]:
    """What may tell a piece's work: the calls around it, and their sizes."""
    events = timeline.events
    # How near a hole is says how fast the rank went, and nothing of its work.
    holes = np.flatnonzero(events.kind == Kind.HOLE)
    edges = np.union1d(timeline.lane_bounds, np.append(holes, holes + 1))
    stretch = np.searchsorted(edges, event, "right")
    first, stop = edges[stretch - 1], edges[stretch]

    def window(totals: Array, low: int, high: int) -> Feature:
        ends = np.clip(event + high, first, stop), np.clip(event + low, first, stop)
        return np.asarray(totals[ends[0]] - totals[ends[1]]), ends[0] - ends[1] == high - low

    # How often a rank polls depends on its partner's speed, so polls are no context.
    sites = np.cumsum(np.append(np.uint64(0), mix(events.site + 1) * (events.kind != Kind.POLL)))
    sizes = np.cumsum(np.append(0, np.where(events.kind == Kind.WORK, 0, waiting.size)))
    return (
        (window(sites, *span) for span in ((-2, 0), (0, 3), (-4, 0), (-8, 0), (0, 8), (-32, 0))),
        (window(sizes, *span) for span in ((-1, 0), (0, 1), (-8, 0), (0, 8))),
    )


def _centred(groups: Array, values: Array) -> Array:
    return np.asarray(values - (group_sum(groups, values) / np.bincount(groups))[groups])


def _explained(group: Array, log_time: Array, feature: Array, explains: float, size: int) -> Array:
    """The groups in which a feature explains that share of the variance."""
    finer, count = label(group, feature), np.bincount(group, minlength=size)
    parts = group_sum(group, 1 / np.bincount(finer)[finer], size)
    before = ratio(group_sum(group, _centred(label(group), log_time) ** 2, size), count - 1.0)
    after = ratio(group_sum(group, _centred(finer, log_time) ** 2, size), count - parts, np.inf)
    # Few spare repeats estimate the remaining variance poorly, so more must be explained.
    margin = 1 + 3 * np.sqrt(2 * ratio(parts, count) / np.maximum(count - parts, 1))
    return np.asarray((after * margin < (1 - explains) * before) & (parts > 1.5))


def _split(group: Array, feature: Array, adopt: Array) -> Array:
    return label(group, feature * adopt[group]) if adopt.any() else group


def _refine(
    group: Array,
    log_time: Array,
    feature: Array,
    explains: float,
    known: Array | slice = slice(None),
) -> Array:
    size = int(group.max()) + 1
    return _split(
        group, feature, _explained(group[known], log_time[known], feature[known], explains, size)
    )


def _by_size(group: Array, rank: Array, log_time: Array, amount: Array, known: Array) -> Array:
    size = bucket(amount, thresholds.SIZE_STEP)
    own = _centred(label(group, rank), log_time)
    x, y = _centred(label(group, rank), size) * known, own * known
    fit = ratio(group_sum(group, x * y), np.sqrt(group_sum(group, x * x) * group_sum(group, y * y)))
    rises = group_sum(group, _centred(group, size) * log_time) > 0
    time = np.where(rises[group], log_time, own)
    adopt = _explained(group[known], time[known], size[known], thresholds.SIZE_EXPLAINS, len(fit))
    spread = np.sqrt(group_sum(group, x * x) / np.bincount(group))
    return _split(group, size, adopt | ((fit > thresholds.FOLLOWS_SIZE) & (spread > 2)))


def _instructions(absence: Absence) -> Array:
    """Each computation's instructions, in the states that samples measure closely enough."""
    timeline = absence.timeline
    counted, close = np.zeros((2, 2 * len(timeline.events)))
    for lane, samples in enumerate(absence.samples):
        if "instructions" in samples and samples["instructions"].any():
            own = timeline.pieces_of(lane)
            time, spent = samples["time"], samples["instructions"] * (samples["elapsed_s"] > 0)
            knots = np.maximum.accumulate(
                np.column_stack([time - samples["elapsed_s"], time]).ravel()
            )
            total = np.cumsum(np.column_stack([0 * spent, spent]).ravel())
            error = np.zeros(own.stop - own.start)
            for sign, edge in ((-1, timeline.piece_start[own]), (1, timeline.piece_end[own])):
                counted[own] += sign * np.interp(edge, knots, total)
                after = np.searchsorted(knots, edge).clip(1, len(knots) - 1)
                error += np.minimum(np.abs(edge - knots[after - 1]), np.abs(knots[after] - edge))
            close[own] = error < thresholds.COUNTED_WITHIN * timeline.piece_length[own]
    if not close.any():
        return close
    state = label(timeline.state)
    measured = (group_sum(state, close) >= 0.9 * np.bincount(state))[state]
    return np.asarray(counted * (measured & (timeline.category == COMPUTE)))


def _fitted(
    timeline: Timeline, waiting: Waiting, piece: Array, workload: Array, time: Array
) -> tuple[Array, Array]:
    """Each computation's scale, where it follows the size of the call before or after it."""
    size = np.where(timeline.events.kind == Kind.WORK, 0, waiting.size)
    sizes = [size[piece // 2 - 1], size[np.minimum((piece + 1) // 2, len(size) - 1)]]
    return scale_by_size(label(workload), timeline.rank_at(piece), sizes, time)


def find_workloads(
    timeline: Timeline, waiting: Waiting, absence: Absence, roles: Roles, own_time: Array
) -> Workloads:
    """`own_time` is each piece's time without waiting for a partner or a core."""
    recorded = interleave(True, timeline.events.kind != Kind.HOLE)
    piece = np.flatnonzero(timeline.in_scope & recorded & (timeline.piece_length > 0))
    events, rank = timeline.events, timeline.rank_at(piece)
    state = label(timeline.state[piece], roles.number[rank])
    work, shape = declared(timeline, events.work)[piece], declared(timeline, events.shape)[piece]
    counted = _instructions(absence)[piece]
    work = np.where(counted > 0, counted, work)
    scale = find_scale(state, work, own_time[piece])
    amount = bucket(work, thresholds.WORK_STEP) * (work > 0)
    moves = (events.kind != Kind.POLL) & (events.kind != Kind.WORK) & (events.kind != Kind.MARK)
    moved = interleave(0, transfer_class(waiting) * moves)[piece]
    workload = label(state, moved, amount * np.isnan(scale))
    # Another run may count no instructions, and place its ranks on other hosts.
    digest = mix(amount * (counted == 0), shape, moved // 2)
    assignment = mix(amount, shape, roles.number[rank] + 1, roles.stage[rank])
    told = (work > 0) | (shape > 0) | roles.number.any() | roles.stage.any()
    assignment *= told & (timeline.category[piece] == COMPUTE)
    scale = np.nan_to_num(scale, nan=1)
    time = own_time[piece] / scale

    totals = group_sum(workload, time)
    heavy = np.flatnonzero((totals > thresholds.MIN_STATE_SHARE * totals.sum())[workload])
    fitted = np.zeros(len(piece), bool)
    if len(rows := heavy[(timeline.category[piece[heavy]] == COMPUTE) & (work[heavy] == 0)]):
        found, sized = _fitted(timeline, waiting, piece[rows], workload[rows], time[rows])
        digest[rows] ^= sized
        fitted[rows], scale[rows] = np.isfinite(found), np.nan_to_num(found, nan=1)
        heavy = heavy[scale[heavy] > 0]
        time = ratio(own_time[piece], scale)
    if len(heavy):
        group = label(workload[heavy])
        # The floor keeps near-zero times from dominating the logarithms.
        floor = 0.05 * (group_sum(group, time[heavy]) / np.bincount(group))[group]
        log_time = np.log(time[heavy] + floor)
        if assignment.any():
            # A fit misses a step in the cost, as where the work outgrows a cache.
            coarse = bucket(work[heavy], thresholds.SIZE_STEP)
            group = _refine(group, log_time, coarse, thresholds.SIZE_EXPLAINS)
            group = _refine(group, log_time, shape[heavy], thresholds.CONTEXT_EXPLAINS)
        # A rank at the edge of a grid has other neighbours, and smaller messages in all. Neither
        # is a reason for it to be slow.
        own = _centred(label(group, rank[heavy]), log_time)
        contexts, sizes = _evidence(timeline, waiting, piece[heavy] // 2)
        for context, known in contexts:
            group = _refine(group, own, context, thresholds.CONTEXT_EXPLAINS, known)
        for amount_moved, known in sizes:
            group = _by_size(group, rank[heavy], log_time, amount_moved, known & ~fitted[heavy])
        mode = np.zeros(len(heavy), np.int64)
        for _, rows in each_group(group):
            costly = time[heavy[rows]].sum() > thresholds.MIN_MODE_SHARE * totals.sum()
            if costly and timeline.category[piece[heavy[rows[0]]]] == COMPUTE:
                mode[rows] = shared_modes(rank[heavy[rows]], log_time[rows])
        workload[heavy] = label(group, mode) + len(totals)

    pair = label(workload, rank)
    repeats = (np.bincount(pair)[pair] >= thresholds.MIN_OWN_REPEATS) & (scale > 0)
    repeats &= group_sum(workload, repeats)[workload] >= thresholds.MIN_REPEATS
    kept = (column[repeats] for column in (scale, work > 0, assignment, digest))
    return Workloads(piece[repeats], label(workload[repeats]), label(pair[repeats]), *kept)
