"""Cuts a run into equal slots of time, and adds a rank's pieces up in each of them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, group_sum, label, mix, one_of_each
from ..model.intervals import Activity, Intervals, PieceSums
from ..model.job import Table
from ..workloads.features import LATENCY_BYTES


@dataclass(frozen=True)
class Slots:
    """Collectors end their intervals at multiples of a power of two on the wall clock.

    Slots end at such times too, so that each holds whole intervals.
    """

    start: float  # on the first rank's clock
    width: float
    count: int

    @classmethod
    def over(cls, span: tuple[float, float], least_width: float, most: int, epoch: float) -> Slots:
        """`epoch` is the wall-clock time at which the clock read 0."""
        wanted_ns = 1e9 * max(least_width, (span[1] - span[0]) / most, 1e-9)
        width = 2.0 ** math.ceil(math.log2(wanted_ns) - 1e-6) / 1e9
        start = span[0] - (epoch + span[0]) % width
        return cls(start, width, int((span[1] - start) / width) + 1)

    def at(self, time: Array) -> Array:
        return np.asarray(np.clip((time - self.start) // self.width, 0, self.count - 1), np.int64)

    def of(self, intervals: Intervals) -> Array:
        # An interval ends just before an edge, so its middle is the safer guide. One with a long
        # piece belongs where that piece ended.
        is_usual = intervals.length < 1.5 * intervals.width
        return self.at(intervals.end - is_usual * intervals.length / 2)


@dataclass
class SlotSums(Table):
    """A row for each workload in each slot. Amounts are in repeats, or for files in pages."""

    slot: Array
    key: Array  # the workload's, the same on all ranks and in a compared run
    state: Array  # the same for workloads that differ only in their work
    example: Array  # a row of the rank's pieces
    activity: Array
    count: Array
    amount: Array
    size: Array
    timed_amount: Array
    seconds: Array
    asleep: Array
    # The same without stalls:
    sample_amount: Array
    sample_s: Array
    # Of repeats in earlier intervals, which did not list it:
    earlier_amount: Array
    earlier_s: Array


def add_up(pieces: PieceSums, slot_of_interval: Array, site_ids: Array) -> SlotSums:
    """`site_ids` numbers the job's sites as in a compared run."""
    before = np.where(pieces.site_before < 0, -1, site_ids[pieces.site_before])
    state = mix(site_ids[pieces.site] + 1, before + 2, site_ids[pieces.section])
    key = mix(state, pieces.variant)
    slot = slot_of_interval[pieces.interval]
    row = label(slot, label(key))
    example = one_of_each(row)
    # A file call's time follows its bytes, which differ by up to twice within one workload.
    is_file_call = (pieces.activity == Activity.FILES) & (pieces.site_before < 0)
    each = 1 + is_file_call * pieces.size / LATENCY_BYTES / np.maximum(pieces.count, 1)

    def total(values: Array) -> Array:
        return group_sum(row, values, len(example))

    sums = SlotSums(
        slot=slot[example],
        key=key[example],
        state=state[example],
        example=example,
        activity=pieces.activity[example],
        count=total(pieces.count),
        amount=total(pieces.count * each),
        size=total(pieces.size),
        timed_amount=total(pieces.timed * each),
        seconds=total(pieces.seconds),
        asleep=total(pieces.asleep),
        sample_amount=total(pieces.timed * each * ~pieces.is_stall),
        sample_s=total(pieces.seconds * ~pieces.is_stall),
        earlier_amount=total(pieces.earlier_timed * each * ~pieces.is_stall),
        earlier_s=total(pieces.earlier_seconds * ~pieces.is_stall),
    )
    return sums.take(np.argsort(sums.slot, kind="stable"))
