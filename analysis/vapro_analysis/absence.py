"""When each lane was off its core, from the kernel's samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .clocks import Alignment
from .columns import Array, ratio
from .timeline import Timeline

# Why a lane was absent: it was ready and waited for a core; it lost its core without the kernel
# knowing, as to a hypervisor; or it was asleep or stopped.
QUEUED, STOLEN, BLOCKED = range(3)


@dataclass
class Absence:
    timeline: Timeline
    samples: list[dict[str, Array]]  # each lane's, on the aligned clock
    knots: Array  # along Timeline.on_axis
    totals: Array  # running totals at the knots, a column for each reason

    def between(self, lane: Array, start: Array, end: Array) -> Array:
        """The time absent in each window, by reason."""
        found = np.zeros((len(lane), 3), np.float32)
        if len(self.knots) < 2:
            return found
        low, high = self.timeline.on_axis(lane, start), self.timeline.on_axis(lane, end)
        overall = self.totals.sum(axis=1)
        rows = np.flatnonzero(
            np.interp(high, self.knots, overall) > np.interp(low, self.knots, overall)
        )
        for reason, total in enumerate(self.totals.T):
            before = np.interp(low[rows], self.knots, total)
            found[rows, reason] = np.maximum(np.interp(high[rows], self.knots, total) - before, 0)
        return found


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
    knots, steps = [np.zeros(1)], [np.zeros((1, 3))]
    for lane, own in enumerate(samples):
        if "cpu_s" not in own:
            continue
        time = own["time"]
        elapsed = np.minimum(own["elapsed_s"], np.diff(time, prepend=-np.inf))
        off = np.clip(own["elapsed_s"] - own["cpu_s"], 0, elapsed)
        if "runqueue_s" in own:
            # A thread that is preempted while it takes a sample counts that wait one sample early.
            early = np.append(0, (own["runqueue_s"] - off).clip(min=0)[:-1])
            waiting = np.minimum(own["runqueue_s"] + early, off)
        elif "involuntary_switches" in own:
            switches = own["involuntary_switches"] + own["voluntary_switches"]
            waiting = off * ratio(own["involuntary_switches"], switches)
        else:
            waiting = np.zeros(len(off))
        slept = own["voluntary_switches"] > 0 if "voluntary_switches" in own else True
        edges = np.column_stack([time - off, time]).ravel()
        knots.append(timeline.on_axis(np.full(len(edges), lane), edges))
        steps.append(np.zeros((len(edges), 3)))
        blocked = (off - waiting) * slept
        steps[-1][1::2] = np.column_stack([waiting, off - waiting - blocked, blocked])
    totals = np.cumsum(np.concatenate(steps), axis=0)
    return Absence(timeline, samples, np.maximum.accumulate(np.concatenate(knots)), totals)
