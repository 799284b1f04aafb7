"""What a user may choose about an analysis, and the few limits that several stages share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

# Fewer repeats than this give no baseline.
MIN_REPEATS = 5
# No real timing is steadier than this, and a smaller spread would make anything significant.
MIN_SCATTER = 0.01
# Several scheduler slices, so that a steady competitor touches every bin.
BIN_S = 0.02
# Even a short run is cut into this many bins, so that it has a series to judge.
MIN_BINS = 16
# A slow start that is over within this share of the run is warm-up.
WARM_UP_SHARE = 0.15
# A wait is no hang before it is this long.
HANG_S = 5.0

# The least effects for compute, communication and IO, where the user's own is smaller. Transfers
# vary with their timing and files with the cache, even on a healthy machine.
_LASTING = (0.03, 0.3, 0.5)
_SPIKE = (0.15, 1.0, 1.0)
# Healthy ranks differ by a few percent in speed and load, and by far more in their neighbours.
_STEADY = (0.05, 1.0, 1.0)
# Two runs meet different cores and links.
_BETWEEN_RUNS = (0.05, 0.2, 0.25)

THRESHOLDS = ("min_cost", "min_slowdown", "min_spike", "false_alarm")

# The false-alarm budget of a run is divided equally among the tests. There are three (steady,
# lasting and spikes), the last two are made for each rank and for all together, and a run has up
# to four channels with noise in them.
_TESTS = 5 * 4


def _effect(defaults: tuple[float, ...], chosen: float | None, category: int) -> float:
    if chosen is None:
        return defaults[category]
    return max(chosen, defaults[category]) if category else chosen


@dataclass(frozen=True)
class Selection:
    """The ranks and the time that an analysis is narrowed to. The whole run gives the baselines."""

    ranks: frozenset[int] | None = None
    start: float = 0.0
    end: float = math.inf

    def seconds(self, wall: float) -> float:
        return max(min(self.end, wall) - self.start, 0.0)

    def has_rank(self, number: int) -> bool:
        return self.ranks is None or number in self.ranks


@dataclass(frozen=True)
class Settings:
    """Effects are shares: 0.1 stands for 1.1 times as long."""

    min_cost: float = 0.01  # the share of the run that a finding must have cost
    enough_cost_s: float = 60.0  # or the seconds, so that a long run does not hide a large loss
    min_slowdown: float | None = None
    min_spike: float | None = None
    false_alarm: float = 0.002  # the chance that a clean run gets a finding
    selection: Selection = Selection()
    measured_only: bool = False  # skips the tests, for a quick answer

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Settings:
        chosen = replace(self, **thresholds)  # type: ignore[arg-type]
        return replace(chosen, enough_cost_s=math.inf) if "min_cost" in thresholds else chosen

    @property
    def alarm_per_test(self) -> float:
        return self.false_alarm / _TESTS

    def lasting_effect(self, category: int) -> float:
        """The least slowdown of a stretch of time."""
        return _effect(_LASTING, self.min_slowdown, category)

    def steady_effect(self, category: int) -> float:
        """The least slowdown of a rank against its peers, from start to end."""
        return _effect(_STEADY, self.min_slowdown, category)

    def between_runs_effect(self, category: int) -> float:
        """The least slowdown against another run."""
        return _effect(_BETWEEN_RUNS, self.min_slowdown, category)

    def spike_effect(self, category: int) -> float:
        """The least height of a spike."""
        return _effect(_SPIKE, self.min_spike, category)
