"""A window with its clocks aligned, and each piece's waiting and time off the CPU set apart."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.channels import OFF_CPU, Channel
from ..model.columns import Array
from ..model.job import COMMUNICATION, COMPUTE, Job
from ..model.timeline import Timeline, interleave, of_gaps, piece_of
from ..model.window import Window
from .calls import Waiting, split_waiting
from .clocks import Alignment, align
from .matching import Collectives, Messages, match_collectives, match_messages
from .off_cpu import Tracks, find_tracks
from .offsets import Estimates
from .readings import Table, gather_gauges, gather_logs, gather_samples
from .stalls import find_stalls


@dataclass
class Observation:
    timeline: Timeline
    waiting: Waiting
    origin: float  # the job's first event, on the first rank's clock
    zeros: Array  # the same on each rank's own clock
    clocks: Estimates
    samples: Table
    gauges: Table
    logs: dict[str, Table]
    tracks: Tracks

    # For each piece:
    time: Array  # without its waiting for a partner; 0 if that is unknown
    off_cpu: dict[Channel, Array]  # the parts of `time` in which a thread that it needs did not run
    owner: Array  # that thread
    own_time: Array  # `time` without those parts
    asleep: Array  # a part of `own_time`, as a fragment may sleep when all is well
    paging: Array  # another part of it


def aligned(
    job: Job,
    window: Window | None = None,
    origin: float | None = None,
    clocks: Estimates | None = None,
) -> tuple[Timeline, Collectives, Messages, Alignment]:
    """Times become seconds since `origin`, by default the window's first event.

    `clocks` is what other windows have shown of them.
    """
    timeline = Timeline.of(job, window)
    collectives, messages = match_collectives(timeline), match_messages(timeline)
    alignment = align(timeline, collectives, messages, origin, clocks or {})
    if timeline.is_recounted:
        messages = match_messages(timeline, by_time=True)
    return timeline, collectives, messages, alignment


def observe(
    job: Job,
    window: Window | None = None,
    origin: float | None = None,
    clocks: Estimates | None = None,
) -> Observation:
    timeline, collectives, messages, alignment = aligned(job, window, origin, clocks)
    samples, logs = gather_samples(timeline, alignment), gather_logs(timeline, alignment)
    tracks = find_tracks(timeline, samples, logs.get("pauses", {}))
    waiting = split_waiting(timeline, messages, collectives, alignment)

    begin = interleave(of_gaps(timeline.piece_start), waiting.ready)
    time = timeline.piece_end - begin
    time *= interleave(not job.gaps_are_waits, waiting.explained)
    until = timeline.piece_end
    if timeline.on_device.any():  # a host that is ahead of its GPU can be absent at no cost
        until = np.maximum(until - np.repeat(timeline.events.lag, 2), begin)
    lost = {each: track.in_pieces(timeline, begin, until) for each, track in tracks.items()}

    nothing, computes = np.zeros(len(time)), timeline.category == COMPUTE
    paging = nothing
    if Channel.PAGING in lost:
        # A collection touches many pages, and those faults are in its time already.
        paging = np.minimum(lost.pop(Channel.PAGING), time) - lost.get(Channel.GC, 0)
        paging = paging.clip(min=0) * computes
    asleep = lost[Channel.BLOCKED] * computes if Channel.BLOCKED in lost else nothing
    owner, own_time = timeline.piece_thread, time
    if lost:
        stalls = find_stalls(timeline, waiting, collectives, tracks, lost)
        stalled, talks = piece_of(stalls.waiter), timeline.category == COMMUNICATION
        owner = owner.copy()
        owner[stalled] = stalls.thread
        for channel, column in lost.items():
            # Sleeping is what a file call does, and a fragment's sleep is judged by its baseline.
            column *= ~talks & (channel is not Channel.BLOCKED)
            column[stalled] = stalls.lost[:, OFF_CPU.index(channel)]
        own_time = np.maximum(time - sum(lost.values()), 0)
    return Observation(
        timeline,
        waiting,
        alignment.origin,
        alignment.zeros(timeline.span[1]),
        alignment.estimates,
        samples,
        gather_gauges(timeline, alignment),
        logs,
        tracks,
        time,
        lost,
        owner,
        own_time,
        asleep,
        paging,
    )
