"""Learns a running job's workloads window by window.

A baseline is never changed once it is fixed, since that would look like a change in the job.
"""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace

import numpy as np

from ..model.columns import group_argmax, group_quantile, group_sum, label, look_up
from ..settings import Settings
from ..waiting.observation import Observation
from .baselines import Baselines, find_baselines, repeated
from .learning import Knowledge, learn
from .normal import Normals, Pairs, measure_normals
from .splitting import MIN_STATE_SHARE, Workloads, find_workloads

# A baseline is fixed after this many repeats, or for rare code, after this many windows.
ENOUGH_REPEATS, ENOUGH_WINDOWS = 16, 3
# Code that never repeats must not pile up.
MAX_WAITING_A_RANK = 1000


class Learner:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.knowledge: Knowledge | None = None
        self._known_s = 0.0  # spent so far in the code that has baselines
        self._waiting: list[Normals] = []  # of code that has too few repeats so far

    def _start_again(self, observation: Observation) -> None:
        knowledge = learn([observation], self.settings)
        if baselines := knowledge.baselines:
            knowledge.baselines = baselines.take(baselines.count >= ENOUGH_REPEATS) or None
        self.knowledge, self._waiting, self._known_s = knowledge, [], 0.0

    def _ready(self, new: Normals, ranks: int) -> Normals:
        """One row for each pair that has now repeated enough: that of its median window."""
        normals = Normals.join([*self._waiting, new])
        pair = label(normals.identity)
        count, windows = group_sum(pair, normals.count), np.bincount(pair)
        median = group_quantile(pair, normals.time, 0.5, len(count))
        typical = normals.take(group_argmax(pair, -np.abs(normals.time - median[pair]), len(count)))
        typical.count = count
        is_enough = (count >= ENOUGH_REPEATS) | (windows >= ENOUGH_WINDOWS)
        is_ready = repeated(count * is_enough, typical.key)
        waiting = np.flatnonzero(~is_ready[pair])[-MAX_WAITING_A_RANK * ranks :]
        self._waiting = [normals.take(waiting)]
        return typical.take(is_ready)

    def add(self, observation: Observation, workloads: Workloads, pairs: Pairs) -> None:
        """Learn the code in a window that has no baseline yet."""
        known = self.knowledge.baselines if self.knowledge else None
        is_new = look_up(known.identity, pairs.identity) < 0 if known else pairs.rank >= 0
        seconds = group_sum(pairs.index, observation.own_time[workloads.piece], len(is_new))
        repeats = repeated(np.bincount(pairs.index, minlength=len(is_new)), pairs.key)
        loop_s = float(seconds @ (is_new & repeats))
        self._known_s += float(seconds @ ~is_new)
        # What came before the main loop was set-up, which says little of the ranks' roles.
        if not self.knowledge or loop_s > self._known_s:
            self._start_again(observation)
            self._known_s = loop_s
            return
        if seconds @ is_new <= MIN_STATE_SHARE * seconds.sum():
            return
        knowledge = self.knowledge = replace(self.knowledge, rules=deepcopy(self.knowledge.rules))
        find_workloads(observation, knowledge.rules)
        normals = measure_normals(observation, workloads, pairs, is_new)
        if not normals or not (ready := self._ready(normals, len(knowledge.rules.roles.number))):
            return
        # A little code on which a rank is slower does not make it a slower rank.
        is_main = seconds @ np.isin(pairs.identity, ready.identity) > seconds.sum() / 2
        found, is_slower = find_baselines(
            ready, knowledge.rules.roles, self.settings if is_main else None
        )
        knowledge.baselines = Baselines.join([known, found]).in_order() if known else found or None
        knowledge.is_slower = knowledge.is_slower | is_slower
