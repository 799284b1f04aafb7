"""When each thread was off its core, and what its page faults took, from the kernel's samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, group_sum, ranges, ratio, run_starts
from ..model.timeline import Timeline
from ..settings import MIN_REPEATS
from .readings import Table

# With less of a thread's time in the kernel, page faults cannot matter.
MIN_KERNEL_SHARE = 0.01
# A minor fault takes up to a few microseconds, or tens for a huge page.
USUAL_MINOR_FAULT_S = 5e-6
SLOWEST_MINOR_FAULT_S = 5e-5
# Beyond this variance inflation, a regression cannot tell faults from the mere passing of time.
MAX_INFLATION = 10
# Faults that explain this share of a thread's kernel time are priced anew from so many samples.
MOSTLY_FAULTS, PRICED_SAMPLES = 0.7, 16


@dataclass
class Track:
    """Stretches of the threads' time, and how much of each went to one channel."""

    thread: Array
    start: Array
    end: Array
    knots: Array  # the starts and ends in turn, along Timeline.on_axis
    total: Array  # the running total at each knot

    @classmethod
    def of(cls, timeline: Timeline, thread: Array, end: Array, length: Array, lost: Array) -> Track:
        rows = np.flatnonzero(lost > 0)
        thread, start, end = thread[rows], (end - length)[rows], end[rows]
        # A window holds only its own part of a stretch.
        inside = np.clip(end, *timeline.span) - np.clip(start, *timeline.span)
        lost = lost[rows] * ratio(inside, end - start)
        edges = np.column_stack([timeline.on_axis(thread, start), timeline.on_axis(thread, end)])
        steps = np.column_stack([0 * lost, lost])
        return cls(thread, start, end, np.maximum.accumulate(edges.ravel()), steps.cumsum())

    def between(self, timeline: Timeline, thread: Array, start: Array, end: Array) -> Array:
        low = np.interp(timeline.on_axis(thread, start), self.knots, self.total)
        high = np.interp(timeline.on_axis(thread, end), self.knots, self.total)
        return np.asarray(np.maximum(high - low, 0))

    def in_pieces(self, timeline: Timeline, start: Array, end: Array) -> Array:
        """The time lost in each piece, between the given times within it."""
        met = ranges(*timeline.pieces_meeting(self.thread, self.start, self.end))
        found = np.zeros(len(start))
        found[met] = self.between(timeline, timeline.piece_thread[met], start[met], end[met])
        return found


Tracks = dict[Channel, Track]


def _queued(samples: Table, off: Array) -> Array:
    if "runqueue_s" in samples:
        queued = samples["runqueue_s"]
        # A thread that is preempted while it takes a sample counts that wait one sample early.
        early = np.roll((queued - off).clip(min=0), 1) * ~run_starts(samples["thread"])
        known = np.minimum(queued + early, off)
    else:
        known = np.full(len(off), np.nan)
    if "involuntary_switches" in samples:
        involuntary = samples["involuntary_switches"]
        guess = off * ratio(involuntary, involuntary + samples.get("voluntary_switches", 0))
        known = np.where(np.isnan(known), guess, known)
    return np.asarray(np.nan_to_num(known))


def _fault_prices(samples: Table, threads: int) -> Array:
    """What a minor fault costs each thread: how its kernel time rises with their number."""
    seen = samples["elapsed_s"] > 0
    thread = samples["thread"][seen]
    faults, kernel, elapsed = (
        np.nan_to_num(samples[name][seen].astype(float))
        for name in ("minor_faults", "system_s", "elapsed_s")
    )

    def total(values: Array) -> Array:
        return group_sum(thread, values, threads)

    rate = ratio(total(faults * elapsed), total(elapsed**2))
    irregular = faults - rate[thread] * elapsed
    fitted = ratio(total(irregular * kernel), total(irregular**2))
    # Faults that get slower also come less often, which turns the fit upside down.
    # Their usual price then shows where they come fastest.
    when_fast, when_slow = (
        ratio(total(kernel * part), total(faults * part), np.inf)
        for part in (irregular > 0, irregular <= 0)
    )
    price = np.where(fitted > 0, fitted, np.minimum(when_fast, USUAL_MINOR_FAULT_S))
    # Kernel time that merely comes with a few faults is something else.
    price *= np.where(fitted > 0, fitted, when_slow) <= SLOWEST_MINOR_FAULT_S
    is_steady = total(irregular**2) * MAX_INFLATION < total(faults**2)
    mean = ratio(total(kernel), total(faults))
    price = np.minimum(mean, np.where(is_steady, USUAL_MINOR_FAULT_S, price))
    matters = total(kernel) >= MIN_KERNEL_SHARE * total(elapsed)
    return np.asarray(price * matters * (np.bincount(thread, minlength=threads) >= MIN_REPEATS))


def _prices_in_time(samples: Table, usual: Array) -> Array:
    """For each sample. Where faults are all that the kernel does, its time shows what they cost."""
    thread = samples["thread"]
    faults, kernel = (np.nan_to_num(samples[name]) for name in ("minor_faults", "system_s"))
    explains = usual * group_sum(thread, faults, len(usual))
    is_all = explains >= MOSTLY_FAULTS * group_sum(thread, kernel, len(usual))
    block = np.cumsum(run_starts(thread) | (np.arange(len(thread)) % PRICED_SAMPLES == 0)) - 1
    local = ratio(group_sum(block, kernel), group_sum(block, faults))[block]
    return np.where(is_all[thread], np.minimum(local, 2 * usual[thread]), usual[thread])


def paging_time(samples: Table, threads: int) -> Array:
    """What each sample's minor faults took."""
    price = _prices_in_time(samples, _fault_prices(samples, threads))
    return np.asarray(price * np.nan_to_num(samples["minor_faults"]))


def find_tracks(timeline: Timeline, samples: Table, pauses: Table) -> Tracks:
    """A sample follows at once on any absence, so each absence is placed just before its sample."""
    tracks = {}
    if pauses:
        length = pauses["duration_s"]
        tracks[Channel.GC] = Track.of(timeline, pauses["thread"], pauses["time"], length, length)
    if not samples:
        return _with_time(tracks)
    thread, time = samples["thread"], samples["time"]
    since_last = np.where(run_starts(thread), np.inf, np.diff(time, prepend=0))
    elapsed = np.minimum(samples["elapsed_s"], since_last).clip(min=0)
    on_host = ~timeline.on_device[thread]
    if "cpu_s" in samples:
        off = np.nan_to_num(np.clip(samples["elapsed_s"] - samples["cpu_s"], 0, elapsed))
        queued = _queued(samples, off)
        slept = samples.get("voluntary_switches", 1) != 0
        blocked = np.maximum(off - queued - np.nan_to_num(samples.get("steal_s", 0)), 0) * slept
        lost = {
            Channel.QUEUED: queued,
            Channel.STOLEN: off - queued - blocked,
            # Sleeping is how a host waits for its GPU.
            Channel.BLOCKED: blocked * on_host,
        }
        tracks |= {each: Track.of(timeline, thread, time, off, lost[each]) for each in lost}
    if "minor_faults" in samples and "system_s" in samples:
        paging = np.minimum(paging_time(samples, timeline.threads) * on_host, elapsed)
        tracks[Channel.PAGING] = Track.of(timeline, thread, time, elapsed, paging)
    return _with_time(tracks)


def _with_time(tracks: Tracks) -> Tracks:
    return {channel: track for channel, track in tracks.items() if len(track.thread)}
