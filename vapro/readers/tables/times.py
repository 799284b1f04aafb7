"""Turns whichever times a table has into a `duration`, and a `start` if it has one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array

from ...errors import InputError
from . import clocks
from .clocks import SMALL_UNITS, Sequences

if TYPE_CHECKING:
    from .columns import Cells


@dataclass
class Given:
    """A column as the file has it."""

    cells: pd.Series[Any]
    unit: float  # in seconds
    names_unit: bool

    @property
    def header(self) -> str:
        return f"`{self.cells.name}`"

    @property
    def is_time_of_day(self) -> bool:
        first = str(self.cells.iloc[0])
        return self.cells.dtype.kind not in "mM" and ":" in first and "day" not in first


class Times:
    """Rewrites `columns`, which have been read as seconds or dates.

    What is inferred is kept in `cells`, so that all batches of one table are read alike.
    """

    def __init__(self, columns: dict[str, Any], given: dict[str, Given], cells: Cells) -> None:
        self.columns, self.given, self.cells = columns, dict(given), cells
        self.size = len(next(iter(columns.values())))

    def _sequences(self, *more: str) -> Sequences:
        return Sequences.of(self.columns, self.size, *more)

    def _rename(self, old: str, new: str) -> None:
        self.columns[new], self.given[new] = self.columns.pop(old), self.given.pop(old)

    def _refuse_dates(self, name: str) -> None:
        if self.columns[name].dtype.kind == "M":
            column = self.given[name].cells
            raise self.cells.refuse(column, np.ones(1, bool), "it must be a length of time")

    def _scale(self, name: str, unit: float, reason: str) -> None:
        if unit != 1:
            self.columns[name] = self.columns[name] * unit
            header = self.given[name].header
            self.cells.warn(f"{header} was read as {SMALL_UNITS[unit]}, {reason}.")

    def _find_unit_of_clock(self, name: str) -> None:
        given, times = self.given[name], self.columns[name]
        if given.names_unit or times.dtype.kind == "M":
            return
        unit = self.cells.units.get(name) or clocks.epoch_unit(times)
        if unit is None:
            problem = f"that is too large for seconds, so name its unit, as in `{name}_ns`"
            raise self.cells.refuse(given.cells, times >= clocks.LONGEST_CLOCK_S, problem)
        self.cells.units[name] = unit
        self._scale(name, unit, "since it holds Unix times in that unit")

    def _find_unit_of_length(self, length: str, clock: str) -> None:
        """Only a clock whose own unit is certain can tell."""
        if length not in self.cells.units:
            times, unit = self.columns[clock], 1.0
            if not self.given[length].names_unit and clocks.is_moment(times):
                unit = clocks.unit_that_fits(self.columns[length], times, self._sequences())
            self.cells.units[length] = unit
        reason = (
            f"since as seconds its values would not fit the times in {self.given[clock].header}"
        )
        self._scale(length, self.cells.units[length], reason)

    def _pass_midnight(self, names: list[str]) -> None:
        names = [n for n in names if self.columns[n].dtype.kind == "f"]
        if not (names := [name for name in names if self.given[name].is_time_of_day]):
            return
        self.cells.has_times_of_day = True
        first = self.columns[names[0]] = clocks.past_midnight(
            self.columns[names[0]], self._sequences()
        )
        for name in names[1:]:
            if self.columns[name].max() < clocks.DAY_S:
                self.columns[name] = self.columns[name] + clocks.days_between(
                    self.columns[name], first
                )

    def _meaning_of_time(self) -> str:
        """One of duration, clock, and totals: a running total for each name."""
        times, header = self.columns["time"], self.given["time"].header
        if clocks.is_moment(times):
            return "clock"
        if self.given["time"].is_time_of_day:
            times = clocks.past_midnight(times, self._sequences())
        if not clocks.only_rises(times, self._sequences()):
            is_by_name = "name" in self.columns and clocks.only_rises(
                times, self._sequences("name")
            )
            return "totals" if is_by_name and not self._has_growing_names(times) else "duration"
        if clocks.may_be_growing_durations(times) and "step_time" not in self.given:
            self.cells.warn(
                f"{header} rises in every row, but was read as each row's duration. If it is a "
                "running total, give the differences instead."
            )
            return "duration"
        return "clock"

    def _has_growing_names(self, times: Array) -> bool:
        sequences = self._sequences("name").each()
        return all(clocks.may_be_growing_durations(times[rows]) for rows in sequences)

    def _time_beside_step_time(self) -> None:
        # It is read only now: beside a column of durations it may hold anything.
        given = self.given["step_time"]
        self.columns["step_time"] = self.cells.times(given.cells, given.unit, required=True)
        self._refuse_dates("step_time")
        self._find_unit_of_length("step_time", "time")
        self._rename("step_time", "duration")
        self.cells.warn(
            f"{self.given['time'].header} holds timestamps, so the durations were taken from "
            f"{self.given['duration'].header}."
        )
        if not self.cells.role_of_clock:
            times, duration = self.columns["time"], self.columns["duration"]
            self.cells.role_of_clock = clocks.start_or_end(times, duration, self._sequences())
        if self.cells.role_of_clock != "neither" and not {"start", "end"} & set(self.columns):
            self._rename("time", self.cells.role_of_clock)

    def _time_as_differences(self, is_by_name: bool) -> None:
        times, header = self.columns["time"], self.given["time"].header
        sequences = self._sequences("name") if is_by_name else self._sequences()
        seconds = clocks.as_seconds(times)
        goes_back = np.mean(sequences.changes(seconds) < 0)
        has_names = "name" in self.columns and len(pd.unique(self.columns["name"])) > 1
        is_unclear = (
            has_names and not is_by_name and not clocks.begins_near_zero(seconds, sequences)
        )
        if is_unclear or goes_back > 2 * clocks.RARE_SHARE or not np.ptp(seconds):
            raise InputError(
                f"{self.cells.source}: {header} is a timestamp, which does not say how long each "
                "row took; add a column `duration`, or name it with --column duration=HEADER"
            )
        self.cells.has_differences = True
        self.cells.warn(
            f"{header} is a timestamp or a running total, so the differences between its rows were "
            "used as durations. To use another column, give --column duration=HEADER."
        )
        self.columns["duration"], is_end = clocks.lengths_between(times, sequences)
        self.given["duration"] = Given(self.given["time"].cells, 1.0, True)
        if not (is_by_name or goes_back):
            self._rename("time", "end" if is_end else "start")

    def _settle_time(self) -> None:
        """A column `time` may be a duration, a timestamp or a running total."""
        meaning = self.cells.meaning_of_time = self.cells.meaning_of_time or self._meaning_of_time()
        if meaning == "duration":
            self._rename("time", "duration")
            return
        self._find_unit_of_clock("time")
        self._pass_midnight(["time"])
        if "step_time" in self.given:
            self._time_beside_step_time()
        elif "start" in self.columns or "end" in self.columns:
            self._rename("time", "end" if "start" in self.columns else "start")
        else:
            self._time_as_differences(meaning == "totals")

    def _complete(self) -> None:
        columns = self.columns
        end = columns.pop("end", None)
        if "duration" not in columns:
            if end.dtype != columns["start"].dtype:
                raise InputError(
                    f"{self.cells.source}: only one of start and end is a date; give both as dates "
                    "or both as numbers"
                )
            length = end - columns["start"]
            is_date = end.dtype.kind == "M"
            columns["duration"] = length / np.timedelta64(1, "s") if is_date else length
        elif end is not None and "start" not in columns:
            length = np.nan_to_num(columns["duration"]).clip(-1, clocks.LONGEST_ROW_S)
            is_date = end.dtype.kind == "M"
            columns["start"] = end - ((length * 1e9).astype("m8[ns]") if is_date else length)
        if (bad := columns["duration"] < 0).any():
            column = self.given["duration" if "duration" in self.given else "end"].cells
            problem = "the row ends before it starts, so correct or remove it"
            raise self.cells.refuse(column, bad, problem)

    def settle(self) -> None:
        """A row's duration is NaN if only a row before it could have told."""
        columns = self.columns
        if not self.size:
            columns["duration"] = np.zeros(0)
            return
        for name in {"duration", "step_time"} & set(columns):
            self._refuse_dates(name)
        moments: list[str] = [name for name in ("start", "end") if name in columns]
        for name in moments:
            self._find_unit_of_clock(name)
        self._pass_midnight(moments)
        if "time" in columns:
            self._settle_time()
        elif "step_time" in columns:
            self._rename("step_time", "duration")
        if moments and "duration" in columns:
            self._find_unit_of_length("duration", moments[0])
        columns.pop("time", None)
        self._complete()
