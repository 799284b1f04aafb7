"""What even a single step shows: who came last to the collectives."""

from __future__ import annotations

import numpy as np

from ..model.columns import group_argmax, group_sum
from ..waiting.observation import Observation


def last_to_arrive(observation: Observation) -> list[str]:
    timeline, arrivals = observation.timeline, observation.waiting.arrivals
    post, instance, count = (
        arrivals.waiter,
        arrivals.instance,
        len(observation.waiting.last_arrival),
    )
    arrival, shared = timeline.events.start[post], np.bincount(instance) > 1
    if not shared.any():
        return []
    last = group_argmax(instance, arrival, count)
    lead = (arrival[last] - arrival[group_argmax(instance, -arrival, count)])[shared]
    rank = timeline.thread_rank[timeline.thread[post[last]]][shared]
    worst = int(np.argmax(group_sum(rank, lead)))
    late, number = lead[(rank == worst) & (lead > 0)], timeline.job.ranks[worst].number
    if not len(late):
        return []
    return [
        f"Rank {number} came last to {len(late):,} of {len(rank):,} collectives, up to "
        f"{late.max() * 1e3:,.1f} ms after the first."
    ]
