"""When each lane was off its core, from the kernel's samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .clocks import Alignment
from .model.columns import Array, ratio
from .timeline import Timeline

# Why a lane was absent: it was ready and waited for a core; it lost its core without the kernel
# knowing, as to a hypervisor; it was asleep or stopped; or a garbage collector ran in its place.
QUEUED, STOLEN, BLOCKED, PAUSED = range(4)
REASONS = 4


@dataclass
class Track:
    """Running totals of the time absent, for some of the reasons."""

    reasons: tuple[int, ...]
    knots: Array  # along Timeline.on_axis
    totals: Array

    @classmethod
    def of(cls, reasons: tuple[int, ...], stretches: list[tuple[Array, Array]]) -> Track:
        """For each lane: its stretches' starts and ends in turn, and their amounts by reason."""
        knots = np.concatenate([np.zeros(1), *(edges for edges, _ in stretches)])
        steps = np.zeros((len(knots), len(reasons)))
        steps[2::2] = np.concatenate([steps[:0], *(amounts for _, amounts in stretches)])
        return cls(reasons, np.maximum.accumulate(knots), np.cumsum(steps, axis=0))


@dataclass
class Absence:
    timeline: Timeline
    samples: list[dict[str, Array]]  # each lane's, on the aligned clock
    tracks: list[Track]

    def between(self, lane: Array, start: Array, end: Array) -> Array:
        """The time absent in each window, by reason."""
        found = np.zeros((len(lane), REASONS), np.float32)
        if not self.tracks:
            return found
        low, high = self.timeline.on_axis(lane, start), self.timeline.on_axis(lane, end)
        for track in self.tracks:
            knots, overall = track.knots, track.totals.sum(axis=1)
            rows = np.flatnonzero(np.interp(high, knots, overall) > np.interp(low, knots, overall))
            for reason, total in zip(track.reasons, track.totals.T, strict=True):
                before = np.interp(low[rows], knots, total)
                found[rows, reason] = np.maximum(np.interp(high[rows], knots, total) - before, 0)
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
    off_core, paused = [], []

    def stretches(lane: int, end: Array, length: Array) -> Array:
        edges = np.column_stack([end - length, end]).ravel()
        return timeline.on_axis(np.full(len(edges), lane), edges)

    for lane, own in enumerate(samples):
        if timeline.active[lane] and (pauses := timeline.rank_of(lane).logs.get("pauses")):
            end = alignment.convert(int(timeline.lane_rank[lane]), pauses["time"])
            length = pauses["duration_s"] * ((end > 0) & (end < timeline.wall))
            paused.append((stretches(lane, end, length), length[:, None]))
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
        blocked = np.maximum(off - waiting - own.get("steal_s", 0), 0) * slept
        # Sleeping is how a host waits for its GPU.
        amounts = waiting, off - waiting - blocked, blocked * ~timeline.on_device[lane]
        off_core.append((stretches(lane, time, off), np.column_stack(amounts)))
    kinds = ((QUEUED, STOLEN, BLOCKED), off_core), ((PAUSED,), paused)
    return Absence(timeline, samples, [Track.of(*each) for each in kinds if each[1]])
