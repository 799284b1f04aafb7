"""How likely each run was to go badly on a healthy host, judged by the runs of other hosts."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..model.columns import Array, label

# Until a fleet's own jobs show otherwise, a healthy host is blamed in this share of its runs.
USUAL_RATE = 0.05
USUAL_RATE_RUNS = 10
# No single run is more surprising than this.
MIN_CHANCE = 0.01
# The runs before and after a run that show what went on at its time.
NEARBY_RUNS = 15


class Controls:
    """Counts among the runs that other hosts made in the same group."""

    def __init__(self, group: Array, host: Array, turn: Array) -> None:
        count, group = len(group), label(group)
        self._order = np.lexsort((turn, group))
        place = np.empty(count, np.int64)
        place[self._order] = np.arange(count)
        stop = np.cumsum(np.bincount(group))[group]
        first = stop - np.bincount(group)[group]
        nearby = np.maximum(place - NEARBY_RUNS, first), np.minimum(place + NEARBY_RUNS + 1, stop)
        self._spans = {False: (first, stop), True: nearby}

        # The same spans among each host's own runs, which are taken out of the counts.
        key = host * (count + 1) + place
        self._own_order = np.argsort(key)
        self._own_spans = {
            name: [np.searchsorted(key[self._own_order], key - place + edge) for edge in span]
            for name, span in self._spans.items()
        }

    def _count(self, marked: Array, is_nearby: bool) -> Array:
        def within(order: Array, first: Array, stop: Array) -> Array:
            totals = np.append(0, np.cumsum(marked[order]))
            return np.asarray(totals[stop] - totals[first])

        own = within(self._own_order, *self._own_spans[is_nearby])
        return np.asarray(within(self._order, *self._spans[is_nearby]) - own)

    def rate(self, is_bad: Array, counts: Array, guess: Array | float, weight: float = 1) -> Array:
        """The share of bad runs among those that count. The `guess` stands for `weight` more.

        It is that of the whole history or that of the run's own time, whichever is higher. So a
        program that was rebuilt, or a bad day for all, makes no suspects.
        """
        is_bad = is_bad & counts

        def share(is_nearby: bool, before: Array | float, runs: float) -> Array:
            bad = self._count(is_bad, is_nearby) + before * runs
            return np.asarray(bad / (self._count(counts, is_nearby) + runs))

        whole = share(False, guess, weight)
        return np.asarray(np.maximum(whole, share(True, whole, USUAL_RATE_RUNS / 2)))


class Chances:
    def __init__(self, runs: pd.DataFrame) -> None:
        def controls(group: Array) -> Controls:
            return Controls(group, runs.host_number.to_numpy(), runs.turn.to_numpy())

        # A job's only host takes the blame for all of its faults, so such jobs are kept apart.
        self._fleet = controls((runs.host_count == 1).to_numpy(np.int64))
        self._role = controls(runs.role.to_numpy())
        self._workload = controls(runs.workload.to_numpy())
        self._needs_control = runs.needs_control.to_numpy()

    def of_blame(self, is_bad: Array, counts: Array, uncontrolled: float) -> Array:
        """`uncontrolled` is the chance of a blame that needs a control and has none."""
        in_fleet = self._fleet.rate(is_bad, counts, USUAL_RATE, USUAL_RATE_RUNS)
        guess = np.where(self._needs_control, uncontrolled, in_fleet)
        in_role = self._role.rate(is_bad, counts, guess)
        return np.asarray(np.maximum(in_fleet, in_role).clip(MIN_CHANCE))

    def of_slowness(self, is_bad: Array, counts: Array, uncontrolled: float) -> Array:
        in_fleet = self._fleet.rate(is_bad, counts, USUAL_RATE, USUAL_RATE_RUNS)
        in_workload = self._workload.rate(is_bad, counts, uncontrolled)
        return np.asarray(np.maximum(in_fleet, in_workload).clip(MIN_CHANCE))
