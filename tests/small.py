"""Small inputs for the tests of single stages."""

import numpy as np
import pandas as pd

import vapro
from vapro_analysis.model.job import COMPUTE
from vapro_analysis.model.ledger import Ledger


def job_of(rows, **columns):
    """Each row is a rank, a name, a start and an end. `solve` computes, and the rest are calls."""
    table = pd.DataFrame(rows, columns=["rank", "name", "start", "end"]).assign(**columns)
    table["kind"] = np.where(table.name == "solve", "compute", "communication")
    return vapro.load(table)._job


def in_step(compute, transfer=0.1, **columns):
    """A job that computes for those times, by step and rank, and then meets in an allreduce."""
    rows, now = [], 0.0
    for times in np.asarray(compute, float):
        end = now + times.max() + transfer
        for rank, time in enumerate(times):
            rows += [(rank, "solve", now, now + time), (rank, "allreduce", now + time, end)]
        now = end
    return job_of(rows, **columns)


def ledger_of(excess, **evidence):
    """Each cell expects one second of computation. `excess` has an array for each channel."""
    ranks, bins = next(iter(excess.values())).shape
    start, step = np.tile(np.arange(bins, dtype=float), (ranks, 1)), np.arange(bins, dtype=float)
    nothing = np.zeros((ranks, bins))
    expected = {COMPUTE: nothing + 1}
    return Ledger(start, start + 1, step, step, expected, nothing, nothing, excess, evidence)


def noise(ranks, bins, seed=0, sigma=0.02, correlation=0.0):
    values = np.random.default_rng(seed).normal(0, sigma, (ranks, bins))
    for column in range(1, bins):
        fresh = np.sqrt(1 - correlation**2) * values[:, column]
        values[:, column] = correlation * values[:, column - 1] + fresh
    return values
