"""Compares each run's paces with those of the same workloads on other hosts."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..model.columns import Array, group_argmax, group_sum, label, one_of_each, ratio

# Two hosts that differ do not show which of them is usual.
MIN_HOSTS = 3
# Healthy hosts of one model differ by a few percent.
MIN_SLOWDOWN = 1.055
# A slow run also lies this many standard deviations above its workload's usual time.
SIGMAS = 1.5
SIGMA_A_MEDIAN_DEVIATION = 1.4826


def _median_host(workload: Array, pair: Array, values: Array) -> Array:
    """For each row, its workload's median. Each host has one vote, however often it ran."""
    of_pairs = pd.Series(values).groupby(pair).median()
    of_workloads = of_pairs.groupby(workload[one_of_each(pair)]).median()
    return np.asarray(of_workloads.to_numpy()[workload])


def compare_paces(paces: pd.DataFrame, host: Array) -> pd.DataFrame:
    """`host` numbers each run's host. Gives a row for each run:

    `factor` is its time over the usual, or NaN if too few hosts ran the same work. `is_slow` says
    whether that is much, `extra_s` what it cost, and `workload` is the one that took most time.
    """
    count, run = len(host), paces["run"].to_numpy()
    workload = label(paces.workload.to_numpy())
    pair = label(workload, host[run])
    is_comparable = np.bincount(workload[one_of_each(pair)])[workload] >= MIN_HOSTS

    log_time = np.log(paces.repeat_s.to_numpy())
    deviation = log_time - _median_host(workload, pair, log_time)
    sigma = SIGMA_A_MEDIAN_DEVIATION * _median_host(workload, pair, np.abs(deviation))

    weight = paces.total_s.to_numpy() * is_comparable
    seconds = group_sum(run, weight, count)
    log_factor = ratio(group_sum(run, weight * deviation, count), seconds, np.nan)
    scatter = ratio(group_sum(run, weight * sigma, count), seconds)
    heaviest = np.full(count, -1)
    if len(run):
        heaviest = np.where(seconds > 0, workload[group_argmax(run, weight, count)], -1)
    return pd.DataFrame(
        {
            "factor": np.exp(log_factor),
            "is_slow": log_factor >= np.maximum(np.log(MIN_SLOWDOWN), SIGMAS * scatter),
            "extra_s": seconds * (1 - np.exp(-log_factor)),
            "workload": heaviest,
        }
    )
