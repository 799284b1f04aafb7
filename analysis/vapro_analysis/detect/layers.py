"""One inferred channel's levels, from which one layer after another is claimed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, row_quantile, running_median
from ..model.fault import Fault
from ..model.noise import normal_level
from ..settings import Settings
from .judged import Limits, spike_sigma
from .series import Packing, Series

# The shared level is this quantile of the ranks', so it rises only when most of them do.
SHARED_QUANTILE = 0.25


def _limits(channel: Channel, settings: Settings) -> Limits:
    category, alarm = channel.category, settings.alarm_per_test
    if channel is Channel.SURPLUS:  # work that varies from step to step is no fault
        least = float(np.log1p(settings.steady_effect(category)))
        return Limits(least, None, alarm, from_zero=True)
    lasting = float(np.log1p(settings.lasting_effect(category)))
    spike = float(np.log1p(settings.spike_effect(category)))
    return Limits(lasting, spike, alarm, alike=channel is Channel.RUNNING)


class Layers:
    """Rows and columns are those of the series."""

    def __init__(self, series: Series, settings: Settings) -> None:
        self.series, self.channel = series, series.channel
        self.limits = _limits(series.channel, settings)
        self.level = series.level.copy()  # what no layer has claimed yet
        self.rows, self.columns = self.level.shape
        self.sigma = spike_sigma(Packing(~np.isnan(self.level)).pack(self.level), alike=False)
        self.floor = np.zeros(self.rows)  # each row's normal level
        self.is_warm = np.zeros(self.columns, bool)
        self.is_claimed = np.zeros(self.level.shape, bool)  # by a fault of its own rank
        self.faults: list[Fault] = []

    def find_floor(self) -> None:
        self.floor = normal_level(self.level, self.sigma)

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

    def claim(self, kind: str, row: Array, column: Array, rise: Array, **traits: Any) -> Fault:
        """A fault with that much of the cells' level, from the top."""
        cells = self.series.cells(row, column, self.level[row, column], rise)
        self.is_claimed[row, column] = True
        return Fault(kind, self.channel, cells, **traits)

    def take_shared(
        self, kind: str, rows: Array, columns: Array, rise: Array, **traits: Any
    ) -> None:
        """Adds a fault that raises those rows equally. It lies under each rank's own excess."""
        row, column = np.repeat(rows, len(columns)), np.tile(columns, len(rows))
        rise = np.tile(rise, len(rows))
        top = np.minimum(self.level[row, column], rise + np.maximum(self.floor[row], 0))
        cells = self.series.cells(row, column, top, rise)
        self.faults.append(Fault(kind, self.channel, cells, is_shared=True, **traits))
        self.level[row, column] -= rise
