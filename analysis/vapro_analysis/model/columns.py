"""Grouping and counting on numpy columns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]


def mix(*columns: Array) -> Array:
    """A 64-bit hash of each row."""
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        key *= np.uint64(3)  # or a column of hashes could trade places with the one before it
        key += column.astype(np.uint64)
        key *= np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    return key


def _combined(columns: tuple[Array, ...]) -> Array:
    """Equal only for equal rows. Counting in small numbers is exact, and quicker than a hash."""
    if not len(columns[0]) or any(column.dtype.kind not in "iub" for column in columns):
        return mix(*columns)
    spans = [int(column.max()) - int(column.min()) + 1 for column in columns]
    if math.prod(spans) >= 1 << 62:
        return mix(*columns)
    key = columns[0].astype(np.int64)
    for column, span in zip(columns[1:], spans[1:], strict=True):
        key *= span
        key += column.astype(np.int64, copy=False)
    return key


def label(*columns: Array) -> Array:
    """Number the distinct rows from 0, in order of first appearance."""
    keys = columns[0] if len(columns) == 1 else _combined(columns)
    # A table that starts small stays in the cache while there are few distinct rows.
    return np.asarray(pd.factorize(keys, size_hint=1024)[0])


def bucket(amount: Array, step: float) -> Array:
    """Equal for amounts within about the factor `step`."""
    return np.asarray(np.log(np.maximum(amount, 1e-30)) / np.log(step) + 2**20, np.int64)


def one_of_each(groups: Array) -> Array:
    rows = np.empty(groups.max(initial=-1) + 1, np.int64)
    rows[groups] = np.arange(len(groups))
    return rows


def run_starts(values: Array) -> Array:
    """True where a value differs from the one before it."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def latest(mask: Array) -> Array:
    """For each row, the index of the last true row up to it, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))


def group_order(groups: Array) -> Array:
    """A stable sort by group."""
    small = len(groups) and groups.max() < 1 << 16  # numpy radix-sorts 16-bit keys
    return np.argsort(groups.astype(np.uint16) if small else groups, kind="stable")


def occurrence(groups: Array) -> Array:
    """How many earlier rows share each row's group."""
    order = group_order(groups)
    counts = np.empty(len(groups), np.int64)
    counts[order] = np.arange(len(groups)) - latest(run_starts(groups[order]))
    return counts


def each_group(groups: Array) -> Iterator[tuple[int, Array]]:
    """Each group's number and its rows, in order."""
    order = group_order(groups)
    for rows in np.split(order, np.flatnonzero(run_starts(groups[order]))[1:]):
        if len(rows):
            yield int(groups[rows[0]]), rows


def group_sum(groups: Array, values: Array, size: int = 0) -> Array:
    return np.bincount(groups, values, size).astype(float, copy=False)


def group_quantile(groups: Array, values: Array, share: float, size: int) -> Array:
    """Each group's member at that quantile, rounding down; NaN for an empty group."""
    counts = np.bincount(groups, minlength=size)
    position = np.cumsum(counts) - counts + (share * (counts - 1)).astype(np.int64)
    result = np.full(size, np.nan)
    order = np.argsort(values)
    order = order[group_order(groups[order])]
    result[counts > 0] = values[order[position[counts > 0]]]
    return result


def group_argmax(groups: Array, values: Array, size: int) -> Array:
    """The row of each group's largest value; -1 for an empty group."""
    largest, values = np.full(size, -np.inf), values.astype(float, copy=False)
    np.maximum.at(largest, groups, values)
    rows = np.flatnonzero(values == largest[groups])
    result = np.full(size, -1)
    result[groups[rows]] = rows
    return result


def ratio(top: Array, bottom: Array, default: float = 0.0) -> Array:
    result: Array = np.divide(top, bottom, out=np.full(np.shape(top), default), where=bottom > 0)
    return result


def runs(mask: Array) -> tuple[Array, Array]:
    """Where each run of true values starts, and where it stops."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def ranges(starts: Array, stops: Array) -> Array:
    """The ranges from each start to its stop, joined."""
    lengths = stops - starts
    offsets = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
    return np.asarray(np.arange(len(offsets)) + offsets, np.int64)


def covered(start: Array, end: Array, times: Array) -> Array:
    """How much time the intervals cover, up to each of the times."""
    if not len(start):
        return np.zeros(len(times))
    order = np.argsort(start)
    knots = np.maximum.accumulate(np.column_stack([start[order], end[order]]).ravel())
    total = np.cumsum(np.diff(knots, prepend=knots[0]) * (np.arange(len(knots)) % 2))
    return np.asarray(np.interp(times, knots, total))


def median(values: Array) -> float:
    """As numpy's, which takes several times as long on a small array."""
    middle = (len(values) - 1) // 2, len(values) // 2
    ordered = np.partition(values, middle)
    return float(ordered[middle[0]] + ordered[middle[1]]) / 2


def weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    total = np.cumsum(weights[order])
    return float(values[order[min(int(np.searchsorted(total, total[-1] / 2)), len(order) - 1)]])


def running_median(values: Array, width: int) -> Array:
    """Along the last axis, mirrored at the ends. `width` is odd."""
    half = min(width // 2, values.shape[-1] - 1)
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(half, half)], "reflect")
    windows = sliding_window_view(padded, 2 * half + 1, axis=-1)
    return np.asarray(np.partition(windows, half, axis=-1)[..., half])


def row_quantile(values: Array, share: float) -> Array:
    """Each row's member at that quantile, rounding down. NaN is left out."""
    if not values.shape[-1]:
        return np.full(values.shape[:-1], np.nan)
    count = np.sum(~np.isnan(values), axis=-1, keepdims=True)
    position = (share * (count - 1)).astype(np.int64).clip(min=0)
    return np.take_along_axis(np.sort(values, axis=-1), position, axis=-1)[..., 0]


def look_up(known: Array, wanted: Array) -> Array:
    """Where each wanted key is among the sorted known ones, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    position = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where(known[position] == wanted, position, -1)


def first_of_each(groups: Array) -> Array:
    """The first row of each group."""
    return np.asarray(len(groups) - 1 - one_of_each(groups[::-1]))


def best_run(votes: Array) -> tuple[int, int]:
    """Where the run with the largest sum starts, and where it stops."""
    total = np.append(0, np.cumsum(votes))
    stop = int(np.argmax(total - np.minimum.accumulate(total)))
    return stop - int(np.argmin(total[stop::-1])), stop
