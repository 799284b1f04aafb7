"""Enters all ranks' cells in the ledger, and tells waiting from slow transfers.

A call's time holds both. But a rank that holds the others up does not itself wait longer. So only
what every rank loses in its calls at once is transfer, and only beyond what they hold each other up
by in turn.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, ratio, row_quantile, weighted_median
from ..model.job import COMMUNICATION, COMPUTE, IO
from ..model.ledger import Ledger
from ..model.noise import NORMAL_WIDTH, normal_level, scatter
from ..settings import MIN_SCATTER
from .rank import Columns, RankCells

# The activities whose calls may wait, with the category and the channel of their transfers.
WAITING = {"messages": (COMMUNICATION, Channel.TRANSFER), "shared_files": (IO, Channel.STORAGE)}
# The columns with the time off the core inside those calls.
IN_CALLS = {
    Channel.QUEUED: "calls.queued",
    Channel.STOLEN: "calls.stolen",
    Channel.BLOCKED: "calls.asleep",
}


@dataclass
class Pace:
    """How the ranks got on. Arrays are by rank and bin."""

    elapsed: Array
    usual: Array  # what the work of the cell takes as a rule, with its waiting
    is_normal: Array  # by bin: the job kept up its normal pace


@dataclass
class Entered:
    ledger: Ledger
    pace: Pace
    first_slots: Array  # of each bin
    judged_s: float


def _stacked(parts: list[Columns]) -> Columns:
    """By rank and slot."""
    nothing = 0 * next(column for part in parts for column in part.values())
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.stack([part.get(name, nothing) for part in parts]) for name in names}


def _first_slots(cells: Columns) -> Array:
    """Slots are joined until each bin has a fair part of the work, however long a step is."""
    work = cells["expected.computing"] + cells["expected.files"] + cells["unjudged"]
    progress = np.mean(work, axis=0, dtype=float)
    # One long stretch of code that is not judged must not set the size of all bins.
    judged = np.mean(cells["expected.computing"] + cells["expected.files"], axis=0, dtype=float)
    least = weighted_median(judged, judged) / 2
    firsts, done = [0], 0.0
    for slot, seconds in enumerate(progress.tolist()):
        if done >= least:
            firsts.append(slot)
            done = 0.0
        done += seconds
    return np.array(firsts[:-1] if done < least and len(firsts) > 1 else firsts)


def _pace(cells: Columns) -> Pace:
    parts = [column for name, column in cells.items() if name.startswith(("expected.", "unjudged"))]
    usual, elapsed = np.sum(parts, axis=0) - cells["surplus"].clip(min=0), cells["elapsed"]
    level = np.log(ratio(elapsed.sum(axis=0), usual.sum(axis=0), np.nan) + 1e-9)[None]
    sigma = np.maximum(scatter(level), MIN_SCATTER)
    is_normal = (level - normal_level(level, sigma))[0] <= NORMAL_WIDTH * sigma
    return Pace(elapsed, usual, is_normal if is_normal.any() else ~is_normal)


def _at_normal_rate(amount: Array, per: Array, is_normal: Array) -> Array:
    """What the amount would be in each bin, in the proportion that it has in the normal ones."""
    totals = (each[..., is_normal].sum(axis=-1, keepdims=True) for each in (amount, per))
    return np.asarray(per * ratio(*totals))


def _own_excess(cells: Columns) -> dict[Channel, Array]:
    extra_paging = cells["paging"] - cells["usual_paging"]
    return {
        Channel.RUNNING: cells["over.computing"] - cells["overslept"] - extra_paging,
        Channel.BLOCKED: cells["overslept"],
        Channel.PAGING: cells["paging"],
        Channel.STORAGE: cells["over.files"],
        Channel.INPUT: cells["over.input"],
        Channel.COMPILATION: cells["over.compiling"],
        Channel.GC: cells["gc"],
        Channel.QUEUED: cells["queued"],
        Channel.STOLEN: cells["stolen"],
        Channel.SURPLUS: cells["surplus"],
    }


def _surplus(cells: Columns) -> Array:
    """The expected time of declared work beyond that of a typical rank."""
    mean, seconds = cells["declared.mean"], cells["declared.pooled"]
    # A rank that only waited in a bin is taken to have the work that it had last.
    last_busy = np.maximum.accumulate((mean > 0) * np.arange(mean.shape[1]), axis=1)
    level = np.take_along_axis(ratio(seconds, mean, np.nan), last_busy, axis=1)
    # Of two ranks each is measured against the other, so that random differences cancel.
    typical = level[::-1] if len(level) == 2 else row_quantile(level.T, 0.5)
    typical = np.where(np.isnan(typical), level, typical)
    return np.asarray(seconds - mean * np.nan_to_num(typical))


def _holdups(cells: Columns, pace: Pace) -> Array:
    """By bin: how much more than usual the ranks were briefly late, which others wait for."""
    names = ("late", "queued", "stolen", "gc", "over.input", "over.compiling", *IN_CALLS.values())
    brief = sum(cells[name] for name in names) + cells["over.files"].clip(min=0)
    brief = brief.sum(axis=0) + np.abs(cells["surplus"]).sum(axis=0)
    return np.asarray(
        (brief - _at_normal_rate(brief, pace.usual.sum(axis=0), pace.is_normal)).clip(min=0)
    )


def _transfers(cells: Columns, activity: str, pace: Pace, is_compared: bool) -> tuple[Array, Array]:
    """The expected time of the transfers in that activity, and the excess."""
    usual = cells[f"expected.{activity}"]
    taken = usual + cells[f"over.{activity}"]
    if not is_compared:  # another run's baselines hold as they are
        centred = _at_normal_rate(taken, usual, pace.is_normal)
        usual = np.where(centred.any(axis=1, keepdims=True), centred, usual)
    takes_part = usual.any(axis=1, keepdims=True)
    if not takes_part.any():
        return usual, 0 * usual
    least_usual, least_extra = (
        np.min(each, axis=0, where=takes_part, initial=np.inf) for each in (usual, taken - usual)
    )
    excess = (least_extra - _holdups(cells, pace)).clip(min=0)
    return np.minimum(least_usual, taken) * takes_part, excess * takes_part


def enter(
    ranks: list[RankCells], origin: float, *, has_all_ranks: bool, is_compared: bool
) -> Entered:
    """`is_compared` says that the baselines of the calls are those of another run."""
    cells = _stacked([each.columns for each in ranks])
    firsts = _first_slots(cells)

    def in_bins(columns: Columns) -> Columns:
        return {name: np.add.reduceat(each, firsts, axis=1) for name, each in columns.items()}

    cells = in_bins(cells)
    # Some MPIs go to sleep in a long wait. If all ranks did, none of them was stopped.
    cells["calls.asleep"] -= cells["calls.asleep"].min(axis=0)
    cells["surplus"] = _surplus(cells)
    pace, excess = _pace(cells), _own_excess(cells)
    expected = {
        COMPUTE: cells["expected.computing"] - cells["usual_paging"] - excess[Channel.SURPLUS],
        COMMUNICATION: 0 * pace.elapsed,
        IO: cells["expected.files"],
    }
    not_judged = cells["unjudged"]
    # A rank that loses its core while it would wait anyway loses nothing.
    busy = sum([*expected.values(), *excess.values()], not_judged)
    slack = busy.max(axis=0) - busy
    for channel, name in IN_CALLS.items():
        excess[channel] = excess[channel] + (cells[name] - slack).clip(min=0)
        slack = (slack - cells[name]).clip(min=0)
    for activity, (category, channel) in WAITING.items():
        usual, extra = _transfers(cells, activity, pace, is_compared)
        expected[category] = expected[category] + usual
        if has_all_ranks:
            excess[channel] = excess.get(channel, 0) + extra
        else:  # they may all have waited for a rank that left no file
            not_judged = not_judged + extra

    starts = np.array([[each.start] for each in ranks])
    ends = np.fmax.reduceat(np.stack([each.end for each in ranks]), firsts, axis=1)
    edges = np.fmax.accumulate(np.hstack([starts, ends]), axis=1) - origin
    steps = np.fmax.reduceat(np.fmax.reduce([each.steps for each in ranks]), firsts)
    steps = np.fmax.accumulate(np.append(0 if np.isfinite(steps).any() else np.nan, steps))
    ledger = Ledger(
        *(edges[:, :-1], edges[:, 1:], steps[:-1], np.fmax(steps[1:] - 1, steps[:-1])),
        {category: each.astype(np.float32) for category, each in expected.items() if each.any()},
        pace.elapsed - sum([*expected.values(), *excess.values()], not_judged),
        not_judged,
        {channel: each.astype(np.float32) for channel, each in excess.items() if each.any()},
        in_bins(_stacked([each.evidence for each in ranks])),
    )
    judged = pace.elapsed - not_judged - cells["unjudged_calls"]
    return Entered(ledger, pace, firsts, float(judged.sum(dtype=float)))
