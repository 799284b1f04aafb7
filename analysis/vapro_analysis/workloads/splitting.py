"""Groups pieces that ran the same code on the same amount of work.

In the state transition graph a call site is a vertex, and the computation between two is an edge.
Each such state is split further by evidence about its work, and never by duration, time or rank.
How a state is split is decided once, in the first window that shows it, and kept in `Rules`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..model.columns import Array, bucket, each_group, group_sum, label, mix, ratio
from ..model.job import COMPUTE, Kind
from ..model.timeline import event_of, interleave, is_event, of_events
from ..settings import MIN_REPEATS
from ..waiting.observation import Observation
from .features import CALL_SPANS, SIZE_SPANS, SIZE_STEP, Surroundings, instructions, size_class
from .groups import (
    CONTEXT_EXPLAINS,
    SIZE_EXPLAINS,
    Groups,
    centred,
    explained,
    explained_by_size,
)
from .roles import Roles
from .scaling import Fit, fit_to_size, fit_to_work, trusted_scale

# Declared work within 5% is one workload, as is usual for retired instructions.
WORK_STEP = 1.05
# States with less of the job's time cannot cost enough to be worth splitting.
MIN_STATE_SHARE = 0.001
# Sizes are fitted where this share of a state's time is in sizes that hardly repeat.
RARE_SIZES_SHARE = 0.1


@dataclass
class Rules:
    """The decisions so far, by the key of the state or group that they are about."""

    roles: Roles
    site_ids: Array  # for each of the job's sites, a number that is the same in a compared run
    seen_states: set[int] = field(default_factory=set)
    counted_states: set[int] = field(default_factory=set)  # their work is their instructions
    work_fits: dict[int, Fit] = field(default_factory=dict)
    seen_groups: set[int] = field(default_factory=set)
    size_fits: dict[int, tuple[Fit, bool]] = field(default_factory=dict)  # True: the call after
    splits: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def add_sites(self, count: int) -> None:
        """Numbers the sites that a running job has reached since, so that it has `count`."""
        new = self.site_ids.max(initial=-1) + 1 + np.arange(count - len(self.site_ids))
        self.site_ids = np.append(self.site_ids, new)


@dataclass
class Workloads:
    """The pieces of a window that could be judged, if they repeat."""

    piece: Array
    groups: Groups
    scale: Array  # the piece's time relative to its workload's; 0 where a fit cannot judge it
    work: Array  # as the source declares or counts it; else 0
    shape: Array


@dataclass(frozen=True)
class Feature:
    name: str
    values: Callable[[Array], tuple[Array, Array]]  # for rows: its values, and where it is known
    test: str


class _Splitter:
    def __init__(self, observation: Observation, rules: Rules) -> None:
        self.observation, self.rules = observation, rules
        timeline = self.timeline = observation.timeline
        usable = timeline.in_scope & (timeline.piece_length > 0)
        if Kind.HOLE in timeline.kinds:
            of_events(usable)[:] &= timeline.events.kind != Kind.HOLE
        self.piece = piece = np.flatnonzero(usable)
        self.rank, self.time = timeline.piece_rank[piece], observation.own_time[piece]
        self.scale = np.ones(len(piece))
        self.work = self._declared(timeline.events.work)
        self.shape = self._declared(timeline.events.shape)
        self.surroundings = Surroundings(observation, rules.site_ids)
        # A slow link changes what these calls complete, and would become a workload of its own.
        self.is_whole = np.array([site.takes_what_is_ready for site in timeline.job.sites])

    def _declared(self, column: Array) -> Array:
        if self.timeline.kinds.isdisjoint((Kind.WORK, Kind.MARK)) or not column.any():
            return np.zeros(len(self.piece), column.dtype)
        return np.asarray(self.timeline.declared(column)[self.piece])

    @staticmethod
    def _rows_of(groups: Groups, chosen: Array) -> Iterator[tuple[int, Array]]:
        """The key and the rows of each chosen group."""
        if chosen.any():
            rows = np.flatnonzero(chosen[groups.index])
            for number, own in each_group(groups.index[rows]):
                yield int(groups.key[number]), rows[own]

    def states(self) -> Groups:
        states, ids = self.timeline.states, self.rules.site_ids
        before = np.where(states.site_before < 0, -1, ids[states.site_before])
        groups = Groups(states.index[self.piece], mix(ids[states.site] + 1, before + 2))
        role = self.rules.roles.number
        return groups.split("role", role[self.rank]) if role.any() else groups

    def by_amount(self, states: Groups) -> Groups:
        """Split by the bytes that a call moves, and by work that is declared or counted."""
        rules, events = self.rules, self.timeline.events
        count = np.bincount(states.index, minlength=len(states))
        is_new = ~states.among(rules.seen_states) & (count >= MIN_REPEATS)
        rules.seen_states.update(states.key[is_new].tolist())
        if (counted := instructions(self.observation)) is not None:
            is_counted = group_sum(states.index, counted[self.piece], len(states)) > 0
            rules.counted_states.update(states.key[is_new & is_counted].tolist())
            is_counted &= states.among(rules.counted_states)
            self.work = np.where(is_counted[states.index], counted[self.piece], self.work)

        moves = ~np.isin(np.arange(len(Kind)), (Kind.POLL, Kind.WORK, Kind.MARK))[events.kind]
        if self.is_whole.any():
            moves &= ~self.is_whole[events.site]
        amount = interleave(0, size_class(self.observation.waiting.size) * moves)[self.piece]
        if self.work.any():
            has_work = group_sum(states.index, self.work, len(states)) > 0
            for key, rows in self._rows_of(states, has_work & is_new):
                rows = rows[self.work[rows] > 0]
                if fit := fit_to_work(self.work[rows], self.time[rows]):
                    rules.work_fits[key] = fit
            declared = self.work > 0
            for key, rows in self._rows_of(states, has_work & states.among(rules.work_fits)):
                rows = rows[declared[rows]]
                self.scale[rows] = rules.work_fits[key].scale(self.work[rows])
                amount[rows], declared[rows] = -1, False
            amount[declared] = bucket(self.work[declared], WORK_STEP)
        return states.split("amount", amount)

    def may_split(self, groups: Groups) -> Array:
        allowed = np.ones(len(groups), bool)  # a state may have no piece in this window
        if self.is_whole.any():
            is_whole = self.is_whole[self.timeline.events.site[event_of(self.piece)]]
            allowed[groups.index[is_whole & (is_event(self.piece) > 0)]] = False
        return allowed

    def _learn_size_fit(self, key: int, rows: Array) -> None:
        rows = rows[self.time[rows] > 0]
        rank, time, fits = self.rank[rows], self.time[rows], []
        for after in (False, True):
            size = self.surroundings.adjacent_size(self.piece[rows], after)
            alike = label(rank, bucket(size, SIZE_STEP))
            is_rare = np.bincount(alike)[alike] < MIN_REPEATS
            least = RARE_SIZES_SHARE * time.sum()
            if time @ is_rare > least > time @ (size == 0) and (
                fit := fit_to_size(rank, size, time)
            ):
                fits.append((fit[1], after, fit[0]))
        if fits:
            _, after, best = min(fits)
            self.rules.size_fits[key] = best, after

    def fit_sizes(self, groups: Groups, to_learn: Array) -> None:
        for key, rows in self._rows_of(groups, to_learn):
            if self.timeline.category[self.piece[rows[0]]] == COMPUTE and not self.work[rows[0]]:
                self._learn_size_fit(key, rows)
        for key, rows in self._rows_of(groups, groups.among(self.rules.size_fits)):
            fit, after = self.rules.size_fits[key]
            scale = fit.scale(self.surroundings.adjacent_size(self.piece[rows], after))
            self.scale[rows] = trusted_scale(self.rank[rows], scale, self.time[rows])

    def features(self) -> list[Feature]:
        if self.timeline.job.is_whole_job:  # a log's reader has named what differs
            return []
        piece, near = self.piece, self.surroundings

        def always(values: Array) -> tuple[Array, Array]:
            return values, np.ones(len(values), bool)

        def remote(rows: Array) -> tuple[Array, Array]:
            own = piece[rows]
            return always(self.observation.waiting.remote[event_of(own)] * is_event(own))

        def calls(span: tuple[int, int], rows: Array) -> tuple[Array, Array]:
            return near.calls(piece[rows], span)

        def sizes(span: tuple[int, int], rows: Array) -> tuple[Array, Array]:
            values, known = near.sizes(piece[rows], span)
            is_fitted = (self.scale[rows] != 1) & (self.work[rows] == 0)
            return values, known & ~is_fitted

        return [
            Feature("remote", remote, "between ranks"),
            # A fit misses a step in the cost, as where the work outgrows a cache.
            Feature("work", lambda rows: always(bucket(self.work[rows], SIZE_STEP)), "work"),
            Feature("shape", lambda rows: always(self.shape[rows]), "between ranks"),
            *(Feature(f"calls {s}", partial(calls, s), "within ranks") for s in CALL_SPANS),
            *(Feature(f"sizes {s}", partial(sizes, s), "size") for s in SIZE_SPANS),
        ]

    def learn_splits(self, groups: Groups, rows: Array) -> None:
        groups, rank = groups.take(rows), self.rank[rows]
        time = self.time[rows] / self.scale[rows]
        # The floor keeps near-zero times from dominating the logarithms.
        floor = 0.05 * (group_sum(groups.index, time) / np.bincount(groups.index))[groups.index]
        log_time, own_log_time = np.log(time + floor), None
        for feature in self.features():
            values, known = feature.values(rows)
            if feature.test == "size":
                adopted = explained_by_size(groups, rank, log_time, values, known)
            elif feature.test == "within ranks":
                # A rank at the edge of a grid has other neighbours. That is no reason to be slow.
                if own_log_time is None:
                    own_log_time = centred(label(groups.index, rank), log_time)
                adopted = explained(groups, own_log_time, values, known, CONTEXT_EXPLAINS)
            else:
                share = SIZE_EXPLAINS if feature.test == "work" else CONTEXT_EXPLAINS
                adopted = explained(groups, log_time, values, known, share)
            self.rules.splits[feature.name].update(groups.key[adopted].tolist())
            groups = groups.split(feature.name, values * adopted[groups.index])

    def apply_splits(self, groups: Groups) -> Groups:
        for feature in self.features():
            adopted = groups.among(self.rules.splits.get(feature.name, ()))
            if adopted.any():
                rows = np.flatnonzero(adopted[groups.index])
                values = np.zeros(len(self.piece), np.uint64)
                values[rows] = feature.values(rows)[0]
                groups = groups.split(feature.name, values)
        return groups


def find_workloads(observation: Observation, rules: Rules) -> Workloads:
    """Adds to the rules what they do not yet cover."""
    rules.add_sites(len(observation.timeline.job.sites))
    splitter = _Splitter(observation, rules)
    groups = splitter.by_amount(splitter.states())
    count = np.bincount(groups.index, minlength=len(groups))
    to_learn = ~groups.among(rules.seen_groups) & (count >= MIN_REPEATS)
    if to_learn.any():
        rules.seen_groups.update(groups.key[to_learn].tolist())
        totals = group_sum(groups.index, ratio(splitter.time, splitter.scale), len(groups))
        to_learn &= (totals > MIN_STATE_SHARE * totals.sum()) & splitter.may_split(groups)
    splitter.fit_sizes(groups, to_learn)
    if to_learn.any() and len(
        rows := np.flatnonzero(to_learn[groups.index] & (splitter.scale > 0))
    ):
        splitter.learn_splits(groups, rows)
    groups = splitter.apply_splits(groups)
    return Workloads(splitter.piece, groups, splitter.scale, splitter.work, splitter.shape)
