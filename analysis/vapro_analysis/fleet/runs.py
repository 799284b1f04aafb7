"""Puts all that is known about each run, which is one job on one host, into one table."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..model.columns import Array, group_sum
from .blame import LOST_CORE, is_jobs_own
from .history import History
from .like_with_like import compare_paces


def _marked(runs: pd.Series[int], count: int) -> Array:
    return np.bincount(runs.to_numpy(np.int64), minlength=count) > 0


def _paces(history: History, host: Array) -> pd.DataFrame:
    faults, blames, count = history.faults, history.blames, len(host)
    # These two are measured, and so are no part of a pace. The job's other faults may be.
    taints = (is_jobs_own(faults) & ~faults.cause.isin(("data_loading", "gc"))).to_numpy()
    is_tainted = _marked(blames.run[taints[blames.fault]], count)
    paces = compare_paces(history.paces[~is_tainted[history.paces.run]], host)
    # A job that is slow on most of its hosts has a larger input.
    job, host_count = history.runs.job.to_numpy(), history.jobs.host_count.to_numpy()
    slow_hosts = group_sum(job, paces.is_slow.to_numpy(), len(host_count))
    is_jobs = ((slow_hosts > 1) & (2 * slow_hosts > host_count))[job]
    return paces.assign(factor=paces.factor.mask(is_jobs), is_slow=paces.is_slow & ~is_jobs)


def _is_repeat(runs: pd.DataFrame) -> Array:
    """Marks the bad runs that overlap an earlier one of their host: one fault struck them both."""
    is_repeat = np.zeros(len(runs), bool)
    bad = runs[runs.is_blamed | runs.is_slow].sort_values(["host_number", "bad_until"])
    last_host, last_end = -1, np.nan
    for row, host, start, end in bad[["host_number", "bad_from", "bad_until"]].itertuples():
        if host == last_host and start < last_end:
            is_repeat[row] = True
        else:
            last_host, last_end = host, end
    return is_repeat


def describe_runs(history: History, blames: pd.DataFrame, excused: pd.Series[int]) -> pd.DataFrame:
    """`blames` are those that count, and the `excused` runs were struck by a shared event.

    The rows keep their numbers, and are sorted by host and time.
    """
    runs = history.runs.join(history.jobs, on="job")
    count, host = len(runs), pd.factorize(runs.host)[0]
    paces = _paces(history, host)
    worst = blames.sort_values("lost_node_s").groupby("run").tail(1).set_index("run")
    worst = worst.reindex(runs.index)
    by_run = blames.groupby("run").agg(
        start=("start_unix", "min"), end=("end_unix", "max"), lost=("lost_node_s", "sum")
    )
    by_run = by_run.reindex(runs.index)

    is_blamed = _marked(blames.run, count)
    # The baseline of a host that is blamed is that of its peers, and hides how slow it was.
    factor = paces.factor.mask(is_blamed & ~paces.is_slow)
    lost_node_s = by_run.lost.fillna(0) + paces.extra_s.where(paces.is_slow, 0) * runs.host_count
    runs = runs.assign(
        host_number=host,
        is_judged=is_blamed | (runs.is_judged & ~_marked(excused, count)),
        is_blamed=is_blamed,
        lost_core=_marked(blames.run[blames.cause.isin(LOST_CORE)], count),
        needs_control=is_blamed & ~_marked(blames.run[~blames.needs_control], count),
        cause=worst.cause,
        is_slow=paces.is_slow,
        is_compared=factor.notna(),
        workload=paces.workload,
        slowdown=factor.where(paces.is_slow | ~is_blamed, worst.slowdown),
        lost_node_s=np.minimum(lost_node_s, runs.wall_s * runs.host_count),
        bad_from=by_run.start.mask(paces.is_slow, runs.start_unix),
        bad_until=by_run.end.mask(paces.is_slow, runs.start_unix + runs.wall_s),
    )
    runs["is_repeat"] = _is_repeat(runs)
    # Jobs without a date come first, in the order in which they were added.
    runs = runs.sort_values(["start_unix", "job"], na_position="first")
    return runs.assign(turn=np.arange(count)).sort_values(["host_number", "turn"])
