"""Both ends of a slow message see it. The culprit is the end that the slow messages share."""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, group_sum, label
from ..model.timeline import of_events
from ..waiting.observation import Observation

# A rank or host is the bad end of slow messages if it has a part in this share of their cost.
COMMON_END = 0.8


def bad_ends(observation: Observation, saved: Array, ranks: Array) -> Array:
    """`ranks` saw the slow transfers, and `saved` is their cost in each piece."""
    timeline, peer, cost = observation.timeline, observation.waiting.peer, of_events(saved)

    def ends_of(calls: Array) -> Array:
        return np.asarray(timeline.thread_rank[np.stack([timeline.thread[calls], peer[calls]])])

    calls = np.flatnonzero((cost > 0) & (peer >= 0))
    if cost[calls].sum() <= cost.sum() / 2:
        return ranks
    ends, cost, size = ends_of(calls), cost[calls], len(timeline.job.ranks)
    share = group_sum(ends.ravel(), np.tile(cost, 2), size) / cost.sum()
    is_common = share >= COMMON_END
    # A manager has a part in every message, slow or not.
    every = ends_of(np.flatnonzero(peer >= 0))
    is_hub = np.bincount(every.ravel(), minlength=size) >= COMMON_END * every.shape[1]
    if np.any(is_common & ~is_hub):
        return np.flatnonzero(is_common & ~is_hub)
    if is_common.any():
        return np.flatnonzero(share > 0)
    # All that enters or leaves one host points at its network card.
    host = label(np.array([str(rank.host) for rank in timeline.job.ranks], object))
    near, far = host[ends]
    touching = group_sum(np.append(near, far), np.append(cost, cost * (near != far)))
    on_them = ranks[np.isin(host[ranks], np.flatnonzero(touching >= COMMON_END * cost.sum()))]
    return on_them if len(on_them) else ranks
