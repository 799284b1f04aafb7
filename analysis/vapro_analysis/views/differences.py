"""Splits the difference between two runs' times by category, site and host, at equal work."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..model.job import CATEGORIES
from ..settings import MIN_REPEATS

LISTED = 10
# Runs whose work differs by less than this share did the same.
SAME_WORK = 0.02


@dataclass
class Difference:
    wall_s: float
    by_category: dict[str, float]  # with `other`, these add up to `wall_s`
    by_site: dict[str, float]
    by_host: dict[str, float]
    work: float = 1.0  # how much of the baseline's work the run did


def _loops(spent: pd.DataFrame) -> pd.Series[bool]:
    return spent.groupby("workload")["count"].transform("max") >= MIN_REPEATS


def share_of_work(before: pd.DataFrame, after: pd.DataFrame) -> float:
    """How much of the baseline's repeated work the other run did, by the baseline's own times."""
    # A workload's repeats differ by chance where it is split finely, so they are counted by site.
    was = before[_loops(before) & (before.category == "compute")]
    was = was if len(was) else before[_loops(before)]
    sums = was.groupby("site")[["count", "seconds"]].sum()
    done = after[after.workload.isin(was.workload)].groupby("site")["count"].sum()
    shares = (done.reindex(sums.index) / sums["count"]).dropna()
    weights = sums.seconds[shares.index]
    share = float(np.average(shares, weights=weights)) if weights.sum() > 0 else 1.0
    return share if abs(share - 1) > SAME_WORK else 1.0


def _largest(seconds: pd.Series[float], whole: float) -> dict[str, float]:
    order = seconds.abs().sort_values(ascending=False).index[:LISTED]
    return {str(name): float(s) for name, s in seconds[order].items() if abs(s) > abs(whole) / 100}


def difference(
    before: pd.DataFrame,
    after: pd.DataFrame,
    walls: tuple[float, float],
    hosts: dict[int, str | None],
) -> Difference:
    """The tables are the runs' time spent, and `walls` their lengths.

    Where the run did fewer or more steps, the baseline's loops are scaled to as many.
    The ranks whose own time changed most set the pace. The rest only waited more or less.
    """
    work, is_loop = share_of_work(before, after), _loops(before)
    once_s = (
        min(float(before[~is_loop].groupby("rank").seconds.sum().max()), walls[0])
        if not is_loop.all()
        else 0.0
    )
    wall_s = walls[1] - (once_s + (walls[0] - once_s) * work)
    before = before.assign(seconds=-before.seconds * np.where(is_loop, work, 1))

    change = pd.concat([after, before], ignore_index=True)
    by_rank = change.groupby("rank").seconds.sum() * (1 if wall_s >= 0 else -1)
    leading = by_rank[by_rank >= min(by_rank.max(), by_rank.max() / 2)]
    change = change[change["rank"].isin(leading.index)]
    seconds = change.seconds / len(leading)
    by_category = dict.fromkeys(CATEGORIES, 0.0) | {
        str(name): float(s) for name, s in seconds.groupby(change.category).sum().items()
    }
    by_category["other"] = wall_s - sum(by_category.values())
    by_site = _largest(seconds.groupby(change.site).sum(), wall_s)
    by_host = _largest(seconds.groupby(change["rank"].map(hosts)).sum(), wall_s / len(leading))
    return Difference(wall_s, by_category, by_site, by_host, work)
