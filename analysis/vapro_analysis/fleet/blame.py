"""Decides which findings count against a host."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .history import History

# Something outside the job took the core. That is measured, and needs no baseline.
LOST_CORE = ("cpu_contention", "hypervisor_steal")
# These were seen in the hardware itself.
HARDWARE = ("hypervisor_steal", "slow_core", "gpu")
# A host can cause these, and so can the program.
AMBIGUOUS = ("cpu_contention", "unknown", "memory", "network")
# These are far more often the program's or a server's, even if they strike only one host.
REMOTE = ("storage", "blocked", "page_faults")
# In one job, a wobble this small says nothing about a host.
MIN_SLOWDOWN = 1.05


def is_jobs_own(faults: pd.DataFrame) -> pd.Series[bool]:
    """Also true of causes that a later version adds, until they are listed here."""
    may_be_hosts = faults.cause.isin((*HARDWARE, *AMBIGUOUS, *REMOTE))
    return ~may_be_hosts | (faults.kind == "imbalance") | (faults.rival == "own")


def host_blames(history: History) -> pd.DataFrame:
    """The rows of `history.blames` that count, with their faults' columns and these:

    `needs_control` is true where the program may be the cause. Such a blame is evidence only as
    far as the same ranks of the program did well on other hosts. `lost_node_s` is the host's part
    of what all the job's nodes lost.
    """
    faults = history.faults
    jobs = history.jobs.iloc[faults.job].set_index(faults.index)
    is_alone = jobs.host_count == 1
    singles_out = 2 * faults.host_count <= jobs.host_count
    is_local = ~faults.cause.isin(("network", *REMOTE)) & (faults.kind != "hang")
    is_slight = (faults.slowdown < MIN_SLOWDOWN) & ~faults.cause.isin(LOST_CORE)
    counts = ~is_jobs_own(faults) & ~is_slight & (singles_out | (is_alone & is_local))

    is_proven = faults.cause.isin(HARDWARE) | (faults.rival == "other")
    # The first rank often has tasks of its own, and schedulers give it to the same few hosts.
    may_be_role = faults.is_first_rank & ~faults.cause.isin(LOST_CORE)
    is_unlikely = faults.cause.isin(REMOTE) | (faults.kind == "hang")
    lost_s = faults.lost_s.fillna(0)
    described = faults.assign(
        needs_control=~is_proven & (is_alone | may_be_role | is_unlikely),
        lost_node_s=lost_s * jobs.host_count / np.maximum(faults.host_count, 1),
        start_unix=jobs.start_unix + faults.start_s,
        end_unix=jobs.start_unix + faults.end_s,
    )
    return history.blames.join(described[counts], on="fault", how="inner")
