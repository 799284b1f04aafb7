"""Finds the faults on a channel whose excess is inferred from a baseline.

A cell's level is taken apart in layers: what its rank always has, what is the program's, what all
ranks share, and what is its own. Each layer is judged with the others taken out.
"""

from __future__ import annotations

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, best_run, ratio, row_quantile, running_median, runs
from ..model.fault import Fault
from ..model.noise import NORMAL_WIDTH, normal_level, scatter, sigmas_for, whole_scatter
from ..settings import MIN_BINS, MIN_SCATTER, Settings
from .grouping import group_lasting, group_spikes, main_culprits
from .judged import Judged, Limits, Stretch, judge, spike_sigma
from .lasting import MIN_LASTING_BINS
from .periods import period_of_trains
from .program import PHASE_SHARE, SURROUNDINGS, regular_phases, warm_up_bins
from .series import Packing, Series
from .spikes import FEW_RANKS, SPIKE_SIGMAS
from .steady import steady_heights

# The shared level is this quantile of the ranks', so it rises only when most of them do.
SHARED_QUANTILE = 0.25
# A shared stretch must show on this share of the ranks. With nearly all, noise hid it on the rest.
SHARED_BY, SHARED_BY_ALL = 0.75, 0.97
# The faults of few ranks can overlap by chance, but they are seldom this close in size.
SAME_SIZE = 1.5
# Scatter of this share of the least spike makes such a spike in every few bins.
UNEVEN_SHARE = 2 / 3


class _Search:
    def __init__(self, series: Series, settings: Settings, is_alone: bool) -> None:
        self.series, self.channel, self.is_alone = series, series.channel, is_alone
        self.level = series.level.copy()  # what no layer has claimed yet
        self.rows, self.columns = self.level.shape
        self.sigma = spike_sigma(Packing(~np.isnan(self.level)).pack(self.level), alike=False)
        self.is_warm = np.zeros(self.columns, bool)
        self.is_claimed = np.zeros(self.level.shape, bool)  # by a fault of its own rank
        self.faults: list[Fault] = []
        category = self.channel.category
        self.limits = Limits(
            float(np.log1p(settings.lasting_effect(category))),
            float(np.log1p(settings.spike_effect(category))),
            settings.alarm_per_test,
            alike=self.channel is Channel.RUNNING,
        )
        if self.channel is Channel.SURPLUS:  # work that varies from step to step is no fault
            self.limits.spike, self.limits.from_zero = None, True
            self.limits.lasting = float(np.log1p(settings.steady_effect(category)))

    def shared_level(self) -> Array:
        """A bin with few of the ranks shows nothing shared, and gets its neighbours' level."""
        present = np.sum(~np.isnan(self.level), axis=0)
        known = np.flatnonzero(present >= max(min(self.rows, 2), np.median(present) / 2))
        if not len(known):
            return np.zeros(self.columns)
        level = row_quantile(self.level[:, known].T, SHARED_QUANTILE)
        shared = np.interp(np.arange(self.columns), known, running_median(level, 5))
        shared[known] = level
        return shared

    def fault(self, kind: str, row: Array, column: Array, rise: Array, **traits: bool) -> Fault:
        """Claims that much of the cells' level, from the top."""
        cells = self.series.cells(row, column, self.level[row, column], rise)
        self.is_claimed[row, column] = True
        return Fault(kind, self.channel, cells, **traits)

    def take_steady(self, is_slower: Array) -> None:
        """Ranks that are slow from start to end. Their baselines are their peers', so 0 is normal."""
        parts = []
        for row, height in steady_heights(self.level, is_slower, self.limits).items():
            votes = np.nan_to_num(np.clip(self.level[row] - height / 2, -height, height))
            column = np.arange(*best_run(votes))
            if len(column) < MIN_LASTING_BINS:
                continue
            rise, own = np.full(len(column), height), np.full(len(column), row)
            cells = self.series.cells(own, column, rise, rise)
            parts.append(Fault("degradation", self.channel, cells, is_steady=True))
            self.level[row, column] -= height
        self.faults += group_lasting(parts)

    def take_program(self) -> None:
        shared = self.shared_level()
        sigma = float(spike_sigma(shared[None], alike=False)[0])
        warm = warm_up_bins(shared, sigma)
        self.is_warm[:warm] = True
        self.floor = normal_level(self.level, self.sigma)
        if self.is_alone:
            shared = self._take_train(shared)
        own = np.zeros(self.columns)
        own[warm:] = regular_phases(shared[warm:], self.is_alone)
        if 0 < warm < self.columns:
            own[:warm] = shared[:warm] - np.median((shared - own)[warm : warm + SURROUNDINGS])
        self.level -= own

    def _members(self, stretch: Stretch, others: Array) -> Array:
        """The rows that have a part in a shared stretch; none unless most do."""
        inside = row_quantile(self.level[:, stretch.columns], 0.5)
        rise = inside - row_quantile(self.level[:, others], 0.5)
        present = ~np.isnan(rise)
        half = np.quantile(rise[present], 0.5, method="lower") / 2 if present.any() else 0
        shown = rise > max(half, self.limits.lasting / 2)
        if self.rows <= FEW_RANKS and self.channel is Channel.RUNNING:
            shown &= rise * SAME_SIZE > np.nanmax(rise, initial=0)
        if shown.sum() < (1 if self.rows <= FEW_RANKS else SHARED_BY) * present.sum() or half <= 0:
            return np.zeros(0, np.int64)
        members = rise > half - 3 * self.sigma / np.sqrt(len(stretch.columns))
        return np.flatnonzero(
            present if members.sum() >= SHARED_BY_ALL * present.sum() else members
        )

    def _take_shared(
        self, kind: str, rows: Array, columns: Array, rise: Array, **traits: bool
    ) -> None:
        row, column = np.repeat(rows, len(columns)), np.tile(columns, len(rows))
        rise = np.tile(rise, len(rows))
        # It lies under each rank's own excess, so it is claimed from the bottom.
        top = np.minimum(self.level[row, column], rise + np.maximum(self.floor[row], 0))
        cells = self.series.cells(row, column, top, rise)
        self.faults.append(Fault(kind, self.channel, cells, is_shared=True, **traits))
        self.level[row, column] -= rise

    def _take_train(self, shared: Array) -> Array:
        """A job's only series may keep a period with spikes that hardly top its noise."""
        height = shared - running_median(shared, SURROUNDINGS)
        sigma = max(float(scatter(shared[None])[0]), MIN_SCATTER)
        for sigmas in (SPIKE_SIGMAS, NORMAL_WIDTH):
            is_spike = (height > max(self.limits.spike or 0, sigmas * sigma)) & ~self.is_warm
            if is_spike.mean() < PHASE_SHARE and period_of_trains(
                runs(is_spike)[0].astype(float), 0.5
            ):
                columns = np.flatnonzero(is_spike)
                self._take_shared(
                    "jitter", np.zeros(1, int), columns, height[columns], is_pattern=True
                )
                return self.shared_level()
        return shared

    def take_shared(self) -> Array:
        """Returns what is left of the shared level: noise that the ranks have in common."""
        self.floor = normal_level(self.level, self.sigma)
        shared = self.shared_level()
        found = judge(shared[None], self.limits, shared[None], ~self.is_warm)
        others = np.ones(self.columns, bool)
        for stretch in found.stretches:
            others[stretch.columns] &= stretch.drifts and stretch.columns < np.quantile(
                stretch.columns, 0.1
            )
        for stretch in found.stretches:
            if len(rows := self._members(stretch, others)):
                rise = shared[stretch.columns] - stretch.floor
                self._take_shared("degradation", rows, stretch.columns, rise, drifts=stretch.drifts)
                shared[stretch.columns] -= rise
        spikes = found.own_spikes | found.other_spikes
        for mask, is_noise in ((spikes[0], False), (found.noise[0], True)):
            if len(columns := np.flatnonzero(mask)):
                rise = shared[columns] - found.floor[0]
                self._take_shared("jitter", np.arange(self.rows), columns, rise, is_noise=is_noise)
                shared[columns] -= rise
        return shared - found.floor[0]

    def _against_peers(self, common: Array) -> Array:
        if self.rows > FEW_RANKS or not common.any():
            return np.asarray(self.level - common)
        # Few ranks have no majority, so that a lasting level of theirs says nothing.
        brief = common - running_median(common, SURROUNDINGS)
        against = self.level - brief
        helps = spike_sigma(against, False).min() < self.sigma.min() / np.sqrt(2)
        return np.asarray(
            against if helps else self.level - np.maximum(brief - 2 * self.sigma.min(), 0)
        )

    def _joiners(self, own: Array, found: Judged, stretches: list[Stretch]) -> list[Stretch]:
        """Rows on which a known stretch shows too. Knowing where to look needs less evidence."""
        taken = {stretch.row for stretch in found.stretches}
        columns = np.arange(
            int(np.median([each.columns[0] for each in stretches])),
            int(np.median([each.columns[-1] for each in stretches])) + 1,
        )
        rise = row_quantile(own[:, columns], 0.5) - row_quantile(
            np.delete(own, columns, axis=1), 0.5
        )
        rest = max(self.columns - len(columns), 1)
        error = 1.25 * found.sigma * np.sqrt(1 / len(columns) + 1 / rest)
        least = np.median(rise[[each.row for each in stretches]]) / 2
        joins = rise > np.maximum(least, sigmas_for(0.01 / self.rows) * error)
        outside = row_quantile(np.delete(own, columns, axis=1), 0.5)
        return [
            Stretch(r, columns, float(outside[r])) for r in np.flatnonzero(joins) if r not in taken
        ]

    def take_own(self, common: Array) -> None:
        own = self._against_peers(common)
        found = judge(own, self.limits, self.level, ~self.is_warm)
        warm = int(self.is_warm.sum())
        found.stretches = [each for each in found.stretches if each.columns[-1] > warm]

        def lasting(each: Stretch) -> Fault:
            row, rise = (
                np.full(len(each.columns), each.row),
                own[each.row, each.columns] - each.floor,
            )
            return self.fault("degradation", row, each.columns, rise, drifts=each.drifts)

        for fault in group_lasting(list(map(lasting, found.stretches))):
            if fault.is_noise:
                self.faults.append(fault)
                continue
            first, stop = fault.window
            seeds = [
                each
                for each in found.stretches
                if self.series.ranks[each.row] in fault.ranks
                and first <= self.series.bins[each.columns[len(each.columns) // 2]] < stop
            ]
            joiners = self._joiners(own, found, seeds) if seeds and not fault.drifts else []
            found.stretches += joiners
            for each in joiners:
                found.own_spikes[each.row, each.columns] = found.noise[each.row, each.columns] = (
                    False
                )
            self.faults.append(
                Fault.of_parts([fault, *map(lasting, joiners)]) if joiners else fault
            )

        def spikes(mask: Array, is_noise: bool = False) -> Fault:
            row, column = np.nonzero(mask)
            rise = own[row, column] - found.floor[row]
            return self.fault("jitter", row, column, rise, is_noise=is_noise)

        # A rank that stands out keeps all of its spikes.
        stands_out = found.own_spikes.any(axis=1)[:, None]
        self.faults += group_spikes(spikes(found.own_spikes | found.other_spikes & stands_out))
        self.faults += main_culprits(spikes(found.other_spikes & ~stands_out))
        self.faults.append(spikes(found.noise, is_noise=True))
        if self.channel is Channel.RUNNING:
            self._take_scatter()

    def _take_scatter(self) -> None:
        """Ranks that differ widely, and anew in every bin. It may be uneven work, or just noise."""
        if self.columns < MIN_BINS:
            return
        brief = self.level - running_median(np.nan_to_num(self.level), SURROUNDINGS)
        rise = brief - row_quantile(brief.T, 0.5)
        # Each rank's own scatter, without what the ranks share.
        apart = whole_scatter(brief - np.roll(brief, 1, axis=0)) / np.sqrt(2)
        if np.quantile(apart, 0.5, method="lower") >= UNEVEN_SHARE * (self.limits.spike or 0):
            row, column = np.nonzero((rise > 0) & ~self.is_claimed & ~self.is_warm)
            cells = self.series.cells(row, column, self.level[row, column], rise[row, column])
            self.faults.append(Fault("jitter", self.channel, cells, is_scatter=True))

    def take_rest(self) -> None:
        """Slow spells that no test could tell from wandering are still lost time, and so noise.

        Wandering goes down as much as up. Only what a rank lost on balance is counted.
        """
        is_free = ~self.is_claimed & ~self.is_warm & ~np.isnan(self.level)
        rise = np.where(is_free, self.level - self.floor[:, None], 0)
        spell = running_median(rise, SURROUNDINGS)
        spell *= is_free & (spell > self.limits.lasting + self.sigma[:, None])
        weight = np.nan_to_num(self.series.expected)
        share = ratio((weight * rise).sum(axis=1), (weight * spell).sum(axis=1)).clip(0, 1)
        row, column = np.nonzero(spell * share[:, None])
        self.faults.append(
            self.fault("degradation", row, column, spell[row, column] * share[row], is_noise=True)
        )


def find_inferred(
    series: Series, is_slower: Array, is_alone: bool, settings: Settings
) -> list[Fault]:
    """`is_slower` marks the job's ranks whose baselines are not their own.

    `is_alone` says that the job has only one rank or series.
    """
    search = _Search(series, settings, is_alone)
    if series.channel is Channel.SURPLUS:
        # It is measured against peers at the same moment, so nothing is shared, and 0 is normal.
        search.take_own(np.zeros(search.columns))
    else:
        search.take_steady(is_slower[series.ranks])
        search.take_program()
        common = search.take_shared()
        if search.rows > 1:
            search.take_own(common)
        search.take_rest()
    return [fault for fault in search.faults if fault.cells.total > 0]
