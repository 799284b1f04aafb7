"""When each lane was off its core, from the kernel's samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .clocks import Alignment
from .columns import Array, ratio
from .timeline import Timeline


@dataclass
class Absence:
    """Running totals along Timeline.on_axis."""

    timeline: Timeline
    samples: list[dict[str, Array]]  # each lane's, on the aligned clock
    knots: Array
    queued: Array  # ready to run, and waiting for a core
    away: Array  # asleep, stopped, or its virtual core taken

    def between(self, total: Array, lane: Array, start: Array, end: Array) -> Array:
        if len(self.knots) < 2:
            return np.zeros(len(lane))
        before = np.interp(self.timeline.on_axis(lane, start), self.knots, total)
        after = np.interp(self.timeline.on_axis(lane, end), self.knots, total)
        return np.asarray(np.maximum(after - before, 0))


def _lane_samples(timeline: Timeline, alignment: Alignment, lane: int) -> dict[str, Array]:
    samples = timeline.rank_of(lane).samples
    if not samples:
        return {}
    rows = samples["thread"] == timeline.events.thread[timeline.lane_bounds[lane]]
    own = {name: column[rows] for name, column in samples.items()}
    own["time"] = alignment.convert(int(timeline.lane_rank[lane]), own["time"])
    return own if rows.any() else {}


def find_absence(timeline: Timeline, alignment: Alignment) -> Absence:
    """A sample follows at once on any absence, so each absence is placed just before its sample."""
    samples = [_lane_samples(timeline, alignment, lane) for lane in range(timeline.lanes)]
    knots, queued, away = [np.zeros(1)], [np.zeros(1)], [np.zeros(1)]
    for lane, own in enumerate(samples):
        if "cpu_s" not in own:
            continue
        time = own["time"]
        elapsed = np.minimum(own["elapsed_s"], np.diff(time, prepend=-np.inf))
        off = np.clip(own["elapsed_s"] - own["cpu_s"], 0, elapsed)
        if "runqueue_s" in own:
            waiting = np.minimum(own["runqueue_s"], off)
        elif "involuntary_switches" in own:
            switches = own["involuntary_switches"] + own["voluntary_switches"]
            waiting = off * ratio(own["involuntary_switches"], switches)
        else:
            waiting = np.zeros(len(off))
        own["off_s"], own["queued_s"] = off, waiting
        edges = np.column_stack([time - off, time]).ravel()
        knots.append(timeline.on_axis(np.full(len(edges), lane), edges))
        queued.append(np.column_stack([0 * off, waiting]).ravel())
        away.append(np.column_stack([0 * off, off - waiting]).ravel())
    return Absence(
        timeline,
        samples,
        np.maximum.accumulate(np.concatenate(knots)),
        np.cumsum(np.concatenate(queued)),
        np.cumsum(np.concatenate(away)),
    )
