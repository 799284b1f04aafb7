"""Looks at a fault in the summaries: where in the code it was, and whether it came in spikes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..model.channels import LOST_CORE, OFF_CPU
from ..model.columns import Array, group_sum, label, one_of_each, ratio
from ..model.fault import Cells, Fault
from ..model.intervals import Outliers
from ..model.job import COMPUTE, IO, Job
from ..model.result import Repeats
from ..model.timeline import site_name
from ..settings import BIN_S
from ..views.details import IN_SPIKES, Details
from ..views.repeats import MAX_REPEATS
from ..views.spike_runs import SpikeRuns
from .cost import cost_of
from .entry import Entered
from .rank import RankCells

# Outliers that fill more of a fault's time than this are a lasting slowdown.
MOST_SPIKE_TIME = 0.3
LASTING_BIN_S = 1.0


@dataclass
class Examiner:
    job: Job
    ranks: list[RankCells]
    entered: Entered
    origin: float

    def _inside(self, fault: Fault) -> Array:
        inside = np.zeros(self.entered.ledger.waiting.shape, bool)
        inside[fault.cells.rank, fault.cells.bin] = True
        return inside

    def _in_bins(self, of_slots: Array) -> Array:
        return np.asarray(np.add.reduceat(of_slots, self.entered.first_slots))

    def _places(self, fault: Fault) -> list[Array]:
        """The site, the site before, the path and the weight of each of the fault's slots."""
        firsts, inside, found = self.entered.first_slots, self._inside(fault), []
        for rank in fault.ranks.tolist():
            places = self.ranks[rank].places
            own = np.repeat(inside[rank], np.diff(firsts, append=places.site.shape[1]))
            columns = places.site, places.site_before, places.path, places.seconds
            found.append([column[fault.channel.category, own] for column in columns])
        return [np.concatenate(column) for column in zip(*found, strict=True)]

    def _outliers(self, fault: Fault) -> tuple[Outliers, Array]:
        """Those of the culprits in the fault's cells and in its sort of code, with their ranks."""
        inside, ends, parts = self._inside(fault), self.entered.ledger.end, []
        for rank in fault.ranks.tolist():
            own = self.ranks[rank].outliers
            column = np.searchsorted(ends[rank], own.end - self.origin - 1e-6)
            fits = (own.is_gap == (fault.channel.category == COMPUTE)) | (
                fault.channel in LOST_CORE
            )
            fits &= (own.length - own.usual >= BIN_S) & np.append(inside[rank], False)[column]
            parts.append(own.take(fits))
        return Outliers.join(parts), np.repeat(fault.ranks, [len(each) for each in parts])

    def _spikes(self, fault: Fault) -> tuple[SpikeRuns | None, float, float | None]:
        """The spikes if it is intermittent, how exact their times are, and their slowdown."""
        ledger, cells = self.entered.ledger, fault.cells
        outliers, rank = self._outliers(fault)
        excess, where = outliers.length - outliers.usual, (cells.rank, cells.bin)
        is_sparse = outliers.length.sum() < MOST_SPIKE_TIME * self.entered.pace.elapsed[where].sum()
        if excess.sum() > IN_SPIKES * cells.total and (is_sparse or fault.is_intermittent):
            start, end = outliers.end - outliers.length - self.origin, outliers.end - self.origin
            exact_s = max(BIN_S, float(np.median(outliers.usual)))
            moment = np.round(start / exact_s).astype(np.int64)
            column = np.searchsorted(ledger.end.max(axis=0), end).clip(max=ledger.bins - 1)
            spikes = SpikeRuns(rank, moment, ledger.first_step[column], start, end, excess)
            usual = outliers.usual.sum()
            is_code = usual > 0 and fault.channel not in OFF_CPU
            return spikes, exact_s, float(outliers.length.sum() / usual) if is_code else None
        exact_s = float(np.median(ledger.end - ledger.start))
        # With wide bins, a few in a row are a long time.
        is_one_stretch = len(np.unique(cells.bin)) == np.ptp(cells.bin) + 1
        if not fault.is_intermittent or (is_one_stretch and exact_s >= LASTING_BIN_S):
            return None, exact_s, None
        times = ledger.start[where], ledger.end[where]
        return SpikeRuns.of(cells, *times, ledger.first_step[cells.bin]), exact_s, None

    def repeats(self, culprits: Array, cells: Cells | None) -> Repeats | None:
        """Of the heaviest computation. Each point is the mean of the repeats in one bin."""
        ledger = self.entered.ledger
        lead = self.ranks[culprits[0] if len(culprits) else 0].heaviest
        if not lead:
            return None
        affected = np.zeros(ledger.waiting.shape, bool)
        if cells:
            affected[cells.rank, cells.bin] = True
        tables = []
        for index, (rank, own) in enumerate(zip(self.job.ranks, self.ranks, strict=True)):
            if (each := own.heaviest) and (each.site, each.site_before) == (
                lead.site,
                lead.site_before,
            ):
                mean = ratio(self._in_bins(each.seconds), self._in_bins(each.count), np.nan)
                table = {"time": ledger.start[index], "rank": rank.number, "duration": mean}
                table |= {"baseline": each.baseline, "culprit": index in culprits}
                tables.append(pd.DataFrame(table | {"affected": affected[index]}).dropna())
        points = pd.concat(tables, ignore_index=True)
        if len(points) > MAX_REPEATS:  # an even sample, and the longest
            even = points.index[:: len(points) // MAX_REPEATS + 1]
            points = points.loc[even.union(points.duration.nlargest(MAX_REPEATS // 20).index)]
        name = site_name(self.job.sites, lead.site, lead.site_before)
        return Repeats(name, points.sort_values("time"))

    def details(self, fault: Fault) -> Details | None:
        if not len(fault.cells):
            return None
        ledger = self.entered.ledger
        site, before, path, weight = self._places(fault)
        state = label(site, before)
        worst = one_of_each(state)[np.argmax(group_sum(state, weight))]
        name = site_name(self.job.sites, int(site[worst]), int(before[worst]))
        on_file, file = group_sum(path + 1, weight)[1:], None
        if fault.channel.category == IO and on_file.any():
            file = self.job.paths[int(np.argmax(on_file))], float(on_file.max() / weight.sum())
        spikes, exact_s, slowdown = self._spikes(fault)
        repeats = None if fault.channel.is_measured else self.repeats(fault.ranks, fault.cells)
        cost = cost_of(fault, ledger, self.entered.pace)
        return Details(
            gain=cost,
            gain_alone=cost,
            site=name,
            slowdown=slowdown or 1 + fault.size(ledger.expected_for(fault.channel)),
            file=file,
            culprits=fault.ranks,
            spikes=spikes,
            bin_s=exact_s,
            repeats=repeats if repeats and repeats.site == name else None,
        )
