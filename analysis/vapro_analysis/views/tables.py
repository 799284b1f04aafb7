"""The tables that a report shows, from the ledger and the tallies."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..ledger.tallies import EdgeTally, Tallies, WorkloadTally
from ..model.channels import Channel
from ..model.columns import Array, group_sum, label, one_of_each, ratio
from ..model.job import CATEGORIES, Job
from ..model.ledger import Ledger
from ..model.result import COLUMNS
from ..model.timeline import site_name
from ..settings import Selection
from .maps import warm_up_end

# A rank that only ever waited in its calls has this little normal time in them, and no speed.
ROUNDING_S = 1e-9


def _table(name: str, *columns: object) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(COLUMNS[name], columns, strict=True)))


def _names(job: Job, site: Array, site_before: Array) -> Array:
    state = label(site, site_before + 1)
    example = one_of_each(state)
    pairs = zip(site[example].tolist(), site_before[example].tolist(), strict=True)
    return np.asarray(np.array([site_name(job.sites, *pair) for pair in pairs], object)[state])


def _numbers(job: Job) -> Array:
    return np.array([rank.number for rank in job.ranks])


def _fragments(job: Job, judged: WorkloadTally, names: Array) -> pd.DataFrame:
    count, baseline = judged.judged, judged.baseline_s / judged.judged
    return _table(
        "fragments",
        *(names, np.array(CATEGORIES)[judged.category], _numbers(job)[judged.rank]),
        *(count.astype(np.int64), baseline, baseline + judged.excess_s / count, judged.excess_s),
        label(judged.key),
    ).sort_values("excess_s", ascending=False, ignore_index=True)


def _clusters(judged: WorkloadTally, names: Array) -> pd.DataFrame:
    cluster = label(judged.key)
    example, count = one_of_each(cluster), group_sum(cluster, judged.judged)
    baseline, excess = group_sum(cluster, judged.baseline_s), group_sum(cluster, judged.excess_s)
    return _table(
        "clusters",
        *(cluster[example], names[example], np.array(CATEGORIES)[judged.category[example]]),
        *(np.bincount(cluster), count.astype(np.int64), group_sum(cluster, judged.work) / count),
        *(baseline / count, (baseline + excess) / count, group_sum(cluster, judged.slow) / count),
        excess,
    ).sort_values("excess_s", ascending=False, ignore_index=True)


def _scores(job: Job, ledger: Ledger, selection: Selection) -> pd.DataFrame:
    is_chosen = (ledger.end >= selection.start) & (ledger.start <= selection.end)
    expected, excess = np.zeros((2, len(CATEGORIES), ledger.ranks))
    for category, cells in ledger.expected.items():
        expected[category] += np.sum(cells * is_chosen, axis=1, dtype=float)
    for channel, cells in ledger.excess.items():
        # A rank with more to do is no slower for it.
        own = expected if channel is Channel.SURPLUS else excess
        own[channel.category] += np.sum(cells * is_chosen, axis=1, dtype=float)
    table = _table(
        "scores",
        *(_numbers(job), [rank.host for rank in job.ranks]),
        *ratio(expected, (expected + excess) * (expected > ROUNDING_S), np.nan),
        excess.sum(axis=0),
        np.sum(ledger.waiting * is_chosen, axis=1, dtype=float).clip(min=0),
    )
    return table[table["rank"].map(selection.has_rank)].reset_index(drop=True)


def _time(job: Job, ledger: Ledger, selection: Selection) -> pd.DataFrame:
    """Each rank's seconds: normal in each category, `extra`, `waiting` and `not_judged`."""
    is_chosen = (ledger.end >= selection.start) & (ledger.start <= selection.end)

    def total(cells: Array) -> Array:
        return np.asarray(np.sum(cells * is_chosen, axis=1, dtype=float))

    normal = np.array([total(ledger.expected_in(each)) for each in range(len(CATEGORIES))])
    extra = np.zeros(ledger.ranks)
    for channel, cells in ledger.excess.items():
        seconds = total(cells)
        # A rank that was faster than its baseline spent that much less on its normal work.
        normal[channel.category] += seconds.clip(max=0)
        extra += seconds.clip(min=0)
    columns = dict(zip(CATEGORIES, normal, strict=True)) | {
        "extra": extra,
        "waiting": total(ledger.waiting),
        "not_judged": total(ledger.not_judged),
    }
    table = pd.DataFrame(columns, index=_numbers(job)).clip(lower=0)
    return table[table.index.map(selection.has_rank)]


def _warm_up(ledger: Ledger) -> pd.DataFrame:
    ends = [warm_up_end(ledger, each) for each in range(len(CATEGORIES))]
    return pd.DataFrame({"end_s": ends}, index=list(CATEGORIES))


def _graph(job: Job, edges: EdgeTally) -> pd.DataFrame:
    as_calls = np.full(len(edges), -1)
    ends = (_names(job, site, as_calls) for site in (edges.site_before, edges.site))
    count = edges.count.astype(np.int64)
    table = _table("graph", *ends, count, edges.total_s, edges.total_s, edges.excess_s)
    table = table.groupby(["source", "target"], as_index=False).sum()
    table["mean_s"] = table.total_s / table["count"]
    return table.sort_values("total_s", ascending=False, ignore_index=True)


def make_tables(
    job: Job, ledger: Ledger, tallies: Tallies, selection: Selection
) -> dict[str, pd.DataFrame]:
    judged = tallies.workloads.take(np.flatnonzero(tallies.workloads.judged))
    names = _names(job, judged.site, judged.site_before)
    return {
        "fragments": _fragments(job, judged, names),
        "clusters": _clusters(judged, names),
        "scores": _scores(job, ledger, selection),
        "graph": _graph(job, tallies.edges),
        "time": _time(job, ledger, selection),
        "warm_up": _warm_up(ledger),
    }


def time_spent(job: Job, workloads: WorkloadTally) -> pd.DataFrame:
    """Each rank's seconds in each workload, without its waiting for others."""
    return pd.DataFrame(
        {
            "workload": workloads.key,
            "rank": _numbers(job)[workloads.rank],
            "site": _names(job, workloads.site, workloads.site_before),
            "category": np.array(CATEGORIES)[workloads.category],
            "count": workloads.count,
            "seconds": workloads.seconds,
            "baseline_s": workloads.baseline_s,
        }
    )
