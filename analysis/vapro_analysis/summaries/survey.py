"""The first look at one rank's summaries: their span, and what each workload normally takes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import (
    Array,
    group_order,
    group_quantile,
    group_sum,
    label,
    mix,
    one_of_each,
    ratio,
)
from ..model.intervals import Activity, Intervals, SummarySource
from ..model.job import COMMUNICATION, COMPUTE, IO
from ..model.noise import NORMAL_QUANTILE
from ..workloads.normal import Normals, normal_batches
from .slots import Slots, SlotSums, add_up

CATEGORY_OF_ACTIVITY = np.array([COMPUTE, IO, IO, COMPUTE, COMMUNICATION, IO], np.int8)
# A workload's normal time is sought among this many parts of the run, or fewer.
BATCHES = 1024
# Slots are as wide as the intervals that cover this share of the run.
WIDTH_SHARE = 0.9
# A state's listed repeats are slow ones if they take this many times as long as the unlisted.
SLOW_WHEN_LISTED = 4


@dataclass
class Survey:
    first_s: float
    span: tuple[float, float]  # of its intervals
    width_s: float
    normals: Normals | None
    keys: Array  # of its workloads
    states: Array  # of each of those


def _usual_width(intervals: Intervals) -> float:
    order = np.argsort(intervals.width)
    covered = np.cumsum(intervals.length[order])
    return float(intervals.width[order][np.searchsorted(covered, WIDTH_SHARE * covered[-1])])


def _normals(sums: SlotSums, rank: int, number: int) -> Normals | None:
    """`rank` is its place in the job, and `number` its own."""
    sums = sums.take(np.flatnonzero(sums.sample_amount > 0))
    if not len(sums):
        return None
    sums = sums.take(group_order(label(sums.key)))
    workload = label(sums.key)
    example, mean = one_of_each(workload), sums.sample_s / sums.sample_amount
    is_normal, sigma = normal_batches(workload, mean, np.arange(len(example)))
    # A call is briefest while its rank is the slow one, so there the median is what is normal.
    waits = sums.activity >= Activity.MESSAGES
    median = group_quantile(workload, mean, 0.5, len(example))
    timed = group_sum(workload, sums.sample_amount * is_normal)
    time = ratio(group_sum(workload, sums.sample_s * is_normal), timed)
    time = np.where(waits[example], median, time)
    # Brief code is listed only while it is slow. Then its unlisted repeats are what is normal.
    listed, unlisted = (group_sum(workload, each) for each in (sums.amount, sums.earlier_amount))
    unlisted_time = ratio(group_sum(workload, sums.earlier_s), unlisted)
    is_brief = (unlisted > NORMAL_QUANTILE * listed) & (SLOW_WHEN_LISTED * unlisted_time < time)
    nothing, key = np.zeros(len(example)), sums.key[example]
    return Normals(
        identity=mix(key, np.full(len(key), number)),
        key=key,
        rank=np.full(len(key), rank),
        count=group_sum(workload, sums.count) + unlisted,
        time=np.where(is_brief, unlisted_time, time),
        error=sigma / np.sqrt(np.maximum(group_sum(workload, is_normal), 1)),
        asleep=ratio(group_sum(workload, sums.asleep * is_normal), timed) * ~is_brief,
        paging=nothing,
        taken=group_sum(workload, sums.sample_s) / group_sum(workload, sums.sample_amount),
        category=CATEGORY_OF_ACTIVITY[sums.activity[example]],
        has_peers=sums.activity[example] <= Activity.FILES,
        message_class=nothing.astype(np.int64),
        unhidden=nothing,
    )


def survey(site_ids: Array, epoch: float, task: tuple[int, int, SummarySource]) -> Survey | None:
    """The task is a rank's place, its number and its source. None if it has no intervals."""
    rank, number, source = task
    summary = source.read()
    intervals = summary.intervals
    if not len(intervals):
        return None
    span = float(intervals.end[0] - intervals.length[0]), float(intervals.end[-1])
    width = _usual_width(intervals)
    slots = Slots.over(span, width, BATCHES, epoch)
    sums = add_up(summary.pieces, slots.of(intervals), site_ids)
    keys, example = np.unique(sums.key, return_index=True)
    normals = _normals(sums, rank, number)
    return Survey(summary.first_s, span, width, normals, keys, sums.state[example])
