"""Brings the steps' lines of any application to one form: a `step`, and one kind of time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array

from .application import EVALUATION
from .fields import TIMES
from .scan import Found

DAY_S = 86400.0
# Beyond this, a number is damage. It is far above any Unix time, and squares without overflow.
LARGEST = 1e13
# CPU time stands in for a coarse clock while it lags behind by less than this share of the run.
CPU_LAG = 0.01


def _main_series(points: pd.DataFrame) -> float:
    """Of the progress bars that take much of the time, the one with the most lines."""
    rises = points.elapsed.groupby(points.series).diff().clip(lower=0)
    bars = rises.groupby(points.series).agg(["sum", "size"])
    return float(bars["size"][bars["sum"] >= bars["sum"].max() / 2].idxmax())


def with_one_series(found: Found, main: float | None) -> tuple[Found, float | None]:
    """A bar that runs between two lines of the main one is taken for an evaluation."""
    if "series" not in found.points or found.points.empty:
        return found, main
    main = _main_series(found.points) if main is None else main
    is_main = found.points.series == main
    others = found.points.loc[~is_main, ["line", "rank"]].assign(name=EVALUATION)
    if not is_main.any() or others.empty:
        return Found(found.points[is_main], found.marks), main
    # A bar that counts the epochs is drawn once between them, and takes no time.
    if is_main.sum() < 2 * len(others) and (is_main != is_main.shift()).mean() > 0.5:
        others = others[:0]
    marks = pd.concat([found.marks, others]).sort_values("line", kind="stable")
    return Found(found.points[is_main], marks), main


def sound(points: pd.DataFrame) -> pd.DataFrame:
    """Without the lines that lack what most lines have."""
    is_sound = np.ones(len(points), bool)
    for name in [name for name in ("step", "order", "samples", "epoch", *TIMES) if name in points]:
        is_known = np.abs(points[name].to_numpy()) < LARGEST
        if is_known.mean() > 0.5:
            is_sound &= is_known
        else:
            points = points.drop(columns=name)
    has_time = any(name in points for name in TIMES)
    return points if has_time and is_sound.all() else points[is_sound & has_time]


def with_steps_of_samples(points: pd.DataFrame, batches: pd.DataFrame) -> pd.DataFrame:
    """`batches` are the marks that give a step's samples. Without one, samples only give order."""
    if "samples" not in points:
        return points
    if batches.empty:
        return points if "step" in points else points.assign(order=points.samples)
    latest = (np.searchsorted(batches.line, points.line) - 1).clip(min=0)
    return points.assign(step=np.round(points.samples / batches.batch.to_numpy()[latest]))


def with_stages(points: pd.DataFrame) -> pd.DataFrame:
    """Adds `table`, the line at which the running time last began."""
    elapsed, lines = points.elapsed.to_numpy(), points.line.to_numpy()
    begins = (elapsed == 0) | (np.diff(elapsed, prepend=np.inf) < 0)
    table = np.where(begins, lines, 0)
    if "table" in points:  # the first line is carried over from the batch before
        table[0] = points.table.fillna(points.line).iloc[0]
    return points.assign(table=np.maximum.accumulate(table))


def _through_epochs(points: pd.DataFrame) -> Array:
    """Steps counted from the start of training."""
    epochs = points.groupby("epoch").step.agg(["min", "max"])
    if not (epochs["min"] <= epochs["max"].shift()).any() and "total" not in points:
        return points.step.to_numpy()
    length = points.total.fillna(0) if "total" in points else epochs["max"].max()
    finished = points.epoch - min(points.epoch.min(), 1)
    return np.asarray(finished * length + points.step)


def _past_midnight(seconds: Array) -> Array:
    if seconds.max() > DAY_S:
        return seconds
    change = np.diff(seconds, prepend=seconds[0])
    return np.asarray(seconds - DAY_S * np.cumsum(np.round(change / DAY_S) * (change < 0)))


def _keeps_pace(points: pd.DataFrame) -> bool:
    """Whether the CPU time shows all that the coarse clock does."""
    clock, cpu = (np.diff(points[name]) for name in ("elapsed", "cpu"))
    lag = np.cumsum((clock - cpu)[(clock >= 0) & (cpu >= 0)])
    allowed = 2 * points.elapsed_tick.max() + CPU_LAG * clock.clip(min=0).sum()
    return bool(np.abs(lag).max(initial=0) <= allowed)


def in_one_form(points: pd.DataFrame) -> pd.DataFrame:
    """Adds `running`, the best running time if there is one, and `tick`, the times' resolution."""
    columns: dict[str, Array] = {}
    if "epoch" in points and "step" in points:
        columns["step"] = _through_epochs(points)
    names = [name for name in ("timestamp", "elapsed") if name in points]
    if "cpu" in points and "elapsed" in points and _keeps_pace(points):
        names = ["cpu"]
    if names:
        running = points[names[0]].to_numpy()
        columns["running"] = _past_midnight(running) if names[0] == "timestamp" else running
    timed = next(name for name in ("interval", "duration", *names) if name in points)
    tick = points.get(f"{timed}_tick")
    columns["tick"] = np.zeros(len(points)) if tick is None else tick.fillna(0).to_numpy()
    return points.assign(**columns)
