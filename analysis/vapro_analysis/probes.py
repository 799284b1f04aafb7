"""How fast each lane's core ran, from a fixed test loop."""

from __future__ import annotations

import numpy as np

from . import thresholds
from .absence import Absence
from .model.columns import Array


class Probes:
    def __init__(self, absence: Absence, usual_s: float = np.nan) -> None:
        """`usual_s` is the loop's time in another run."""
        timeline = absence.timeline
        self._own = np.full(timeline.lanes, np.nan)
        for lane, samples in enumerate(absence.samples):
            times = samples.get("probe_s", np.zeros(0))
            if np.sum(times > 0) >= thresholds.MIN_PROBES:
                self._own[lane] = np.quantile(times[times > 0], 0.25)
        models = np.array(
            [str(timeline.rank_of(n).details.get("cpu")) for n in range(timeline.lanes)]
        )
        # The loop's usual time on each lane's model of processor.
        self._normal = np.full(timeline.lanes, np.nan)
        for model in set(models[self._own > 0]):
            alike = self._own[(models == model) & (self._own > 0)]
            self._normal[models == model] = np.quantile(alike, 0.5, method="lower")
        self.usual_s = float(np.fmin.reduce(self._normal))
        self._before = np.fmin(self._normal, usual_s)

    def steady(self) -> Array:
        """Each lane's slowdown when nothing disturbs it; NaN without probes."""
        return np.asarray(self._own / self._normal)

    def slowdown(self, lane: int, times: Array) -> float | None:
        times = times[times > 0]
        if len(times) < thresholds.MIN_PROBES or np.isnan(self._normal[lane]):
            return None
        # The mean sees a core that is slow part of the time; the cap hides a preempted probe.
        return float(np.minimum(times / self._before[lane], 2.5).mean())


def explains(probe: Array | float, size: Array | float) -> Array:
    """Whether a probe's slowdown accounts for a program that takes `size` longer."""
    return np.asarray(
        probe - 1 >= np.maximum(thresholds.PROBE_EFFECT, size * thresholds.PROBE_SHARE)
    )
