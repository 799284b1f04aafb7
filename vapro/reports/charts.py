"""What a finding's charts show: its repeats or its spikes over time, and their histogram."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Repeats
from vapro_analysis.model.wording import MAX_FACTOR
from vapro_analysis.views.repeats import SingleRepeats

from .axes import SHORTEST_S, Axis, count_axis, duration_axis, factor_axis, share_axis

BARS = 40
SPIKE_BARS = 20
# Spikes that hold this share of a finding's time count as all of it.
NEARLY_ALL = 0.97


@dataclass
class Histogram:
    edges: list[float]
    own: list[float]  # in the finding
    rest: list[float]  # outside it; empty for spikes
    normal: float | None  # where the normal time lies on `x`
    x: Axis
    y: Axis
    x_title: str
    y_title: str


@dataclass
class Spikes:
    """One row for each moment, the longest first. Ranks that were hit together share a row."""

    table: pd.DataFrame  # start_s, step, ranks, seconds (a mean over those ranks)
    count: int  # of the whole finding, as in its headline
    total_s: float  # of the table, on all ranks together
    is_complete: bool


def extra_s(finding: Finding) -> float:
    """The time beyond normal on all its culprits together."""
    return sum(max(seconds, 0.0) for seconds in finding.breakdown.values())


def _listed_spikes(finding: Finding) -> pd.DataFrame:
    rows = [(each.rank, each.step, each.start_s, each.excess_s) for each in finding.spikes]
    table = pd.DataFrame(rows, columns=["rank", "step", "start_s", "seconds"], dtype=float)
    table = table.sort_values("start_s")
    reached = (table.start_s + table.seconds).cummax().shift()
    # One rank's spikes never overlap, however close they are.
    is_together = (table.start_s < reached) & (table["rank"] != table["rank"].shift())
    is_together &= table.step.isna() | (table.step == table.step.shift())
    return table.assign(moment=(~is_together).cumsum())


def spikes_of(job: Job, finding: Finding, repeats: Repeats | None) -> Spikes | None:
    """A finding lists only its longest spikes. The repeats have all of their window's."""
    if not finding.spikes:
        return None
    table = _listed_spikes(finding)
    runs = repeats.spikes if isinstance(repeats, SingleRepeats) else None
    if runs and runs.seconds.sum() >= 0.999 * table.seconds.sum():
        numbers = np.array([rank.number for rank in job.ranks])
        columns = {"rank": numbers[runs.rank], "step": runs.step, "start_s": runs.start}
        table = pd.DataFrame(columns | {"seconds": runs.seconds, "moment": runs.bin})
    moments = table.astype({"rank": int}).groupby("moment")
    joined = moments.agg(
        start_s=("start_s", "min"),
        step=("step", "min"),
        ranks=("rank", list),
        seconds=("seconds", "mean"),
    )
    ordered = joined.sort_values("seconds", ascending=False, kind="stable", ignore_index=True)
    count, total_s = finding.spike_count or len(ordered), float(table.seconds.sum())
    is_complete = len(ordered) >= count or total_s >= NEARLY_ALL * extra_s(finding)
    return Spikes(ordered, count, total_s, is_complete)


def _edges(axis: Axis, bars: int) -> Array:
    return np.asarray((np.geomspace if axis.is_log else np.linspace)(axis.low, axis.high, bars + 1))


def _counts(values: Array, edges: Array) -> Array:
    return np.histogram(values.clip(edges[0], edges[-1]), edges)[0]


def spike_histogram(spikes: Spikes) -> Histogram:
    seconds = spikes.table.seconds.to_numpy()
    x = duration_axis(seconds, float(np.median(seconds)))
    edges = _edges(x, SPIKE_BARS)
    counts = _counts(seconds, edges)
    y = count_axis(counts.max())
    return Histogram(edges.tolist(), counts.tolist(), [], None, x, y, "length of a spike", "spikes")


def repeat_histogram(repeats: Repeats) -> Histogram:
    table = repeats.table
    durations, affected = table.duration.to_numpy(), table.affected.to_numpy()
    values = durations / table.baseline.to_numpy().clip(min=SHORTEST_S)
    highest = float(np.quantile(values[affected] if affected.any() else values, 0.995))
    if highest <= MAX_FACTOR:
        lowest = float(np.clip(np.quantile(values, 0.01), 0.05, 0.9))
        x, normal = factor_axis(lowest, 1.05 * max(highest, 1.05)), 1.0
        x_title = "time, as a multiple of normal"
    else:  # the normal time is next to nothing, so the times themselves say more
        values, normal = durations, max(float(table.baseline.median()), SHORTEST_S)
        x, x_title = duration_axis(durations, normal), "time of a repeat"
    edges = _edges(x, BARS)
    own, rest = (
        _counts(values[each], edges) / max(each.sum(), 1) for each in (affected, ~affected)
    )
    y = share_axis(max(own.max(), rest.max()))
    y_title = "share of repeats" if isinstance(repeats, SingleRepeats) else "share of averages"
    return Histogram(edges.tolist(), own.tolist(), rest.tolist(), normal, x, y, x_title, y_title)
