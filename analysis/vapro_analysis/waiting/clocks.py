"""Puts all ranks on one clock, using the communication between them."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, each_group, group_argmax, label, median, running_median
from ..model.job import Pattern
from ..model.timeline import Timeline
from .matching import Collectives, Messages
from .message_clocks import from_messages
from .offsets import UNCHANGED, Estimates, Offset, Pairs


@dataclass
class Alignment:
    offsets: list[Offset]  # for each rank
    origin: float  # the job's first event, on the first rank's clock
    error: float  # how far apart simultaneous readings may still be
    rough: bool  # some clocks are known only from messages, to within about a transfer
    estimates: Estimates  # of those clocks

    def zeros(self, at: float) -> Array:
        """What each rank's clock reads beyond the aligned one, around that aligned time."""
        time = at + self.origin
        shifts = [
            0 if o is UNCHANGED else np.interp(time, o.time + o.shift, o.shift)
            for o in self.offsets
        ]
        return np.asarray(self.origin - np.array(shifts, float))

    def convert_all(self, ranks: list[int], times: list[Array]) -> Array:
        """Each rank's times on the aligned clock, joined."""
        moved = [
            time if self.offsets[rank] is UNCHANGED else self.offsets[rank].apply(time)
            for rank, time in zip(ranks, times, strict=True)
        ]
        return np.asarray(np.concatenate(moved) - self.origin)


def _line(time: Array, shift: Array) -> Offset:
    """A robust offset and drift, from the medians of the first and last thirds."""
    third = len(time) // 3
    if third < 3 or time[-third] <= time[third - 1]:
        return Offset(time[:1], np.array([median(shift)]))
    rise = median(shift[-third:]) - median(shift[:third])
    slope = rise / (median(time[-third:]) - median(time[:third]))
    ends = time[[0, -1]]
    return Offset(ends, median(shift - slope * (time - ends[0])) + slope * (ends - ends[0]))


def _is_causal(
    offset: Offset, start: Array, end: Array, their_start: Array, their_end: Array
) -> bool:
    """Whether neither member of a collective leaves before the other has come."""
    if offset is not UNCHANGED:
        start, end = offset.apply(start), offset.apply(end)
    return bool(np.count_nonzero((end < their_start) | (start > their_end)) <= 0.01 * len(end))


def _from_collectives(
    timeline: Timeline, collectives: Collectives, clock: Array
) -> tuple[Pairs, float]:
    """Members leave a collective that waits for all at nearly the same moment."""
    events, links = timeline.events, timeline.links
    link = collectives.link
    usable = (links.pattern[link] == Pattern.ALL) & (links.done[link] >= 0)
    blocking = usable & (links.post[link] == links.done[link])
    if blocking.any():
        usable = blocking
    link, instance = link[usable], collectives.instance[usable]
    post = links.post[link]
    own, start, end = clock[post], events.start[post], events.end[links.done[link]]
    leader = group_argmax(instance, -own, collectives.count)[instance]
    briefest = np.full(collectives.count, np.inf)
    np.minimum.at(briefest, instance, end - start)
    apart = np.flatnonzero(own != own[leader])
    pairs: Pairs = {}
    errors, on_device = [], timeline.on_device.any()
    for _, rows in each_group(label((own * (clock.max() + 1) + own[leader])[apart])):
        mine = apart[rows][np.argsort(end[apart[rows]], kind="stable")]
        theirs = leader[mine]
        time, their_end = end[mine], end[theirs]
        offset = _line(time, their_end - time)
        calls = start[mine], time, start[theirs], their_end
        is_slight = np.abs(offset.shift).max() < median(briefest[instance[mine]]) / 2
        # Members do not leave at quite the same moment, so agreeing clocks are left alone.
        if is_slight and _is_causal(UNCHANGED, *calls):
            offset = UNCHANGED
        # A slow link also shifts the ends, so the line stands unless it breaks causality. On a
        # GPU, a side stream may begin before the call that is recorded on the main one.
        elif not on_device and not _is_causal(offset, *calls):
            offset = Offset(time, running_median(their_end - time, 5))
        errors.append(median(np.abs(offset.apply(time) - their_end)))
        pairs[int(own[mine[0]]), int(own[theirs[0]])] = offset
    return pairs, 4 * median(np.array(errors)) if errors else 0.0


def _spread(known: dict[int, Offset], pairs: Pairs) -> None:
    neighbours: dict[int, list[tuple[int, Offset]]] = defaultdict(list)
    for (source, target), offset in pairs.items():
        neighbours[target].append((source, offset))
        neighbours[source].append((target, offset.inverse()))
    queue = deque(known)
    while queue:
        reached = queue.popleft()
        for other, offset in neighbours[reached]:
            if other not in known:
                known[other] = offset.then(known[reached])
                queue.append(other)


def _close_loops(known: dict[int, Offset], pairs: Pairs, fixed: set[int], span: Array) -> None:
    """Errors add up along a chain of hosts. Where chains meet, share their difference out."""
    free = {clock: n for n, clock in enumerate(sorted(set(known) - fixed))}
    if len(pairs) <= len(free):
        return
    from scipy.sparse import lil_matrix
    from scipy.sparse.linalg import lsqr

    incidence, misses = lil_matrix((len(pairs), len(free))), np.zeros((len(pairs), 2))
    for row, ((source, target), offset) in enumerate(pairs.items()):
        time = known[source].inverse().apply(span)
        misses[row] = known[target].apply(offset.apply(time)) - span
        for clock, sign in ((source, 1), (target, -1)):
            if clock in free:
                incidence[row, free[clock]] = sign
    if free and np.abs(misses).max() > 1e-9:
        ends = np.column_stack([lsqr(incidence.tocsr(), each)[0] for each in misses.T])
        for clock, column in free.items():
            known[clock] = known[clock].then(Offset(span, ends[column]))


def align(
    timeline: Timeline,
    collectives: Collectives,
    messages: Messages,
    origin: float | None,
    others: Estimates,
) -> Alignment:
    """Rewrite the timeline's times as seconds since `origin`, by default its first event."""
    events = timeline.events
    rank_clock = label(np.array([rank.clock for rank in timeline.job.ranks], object))
    known, error, rough = {0: UNCHANGED}, 0.0, False
    estimates: Estimates = {}
    if not len(events):
        return Alignment([UNCHANGED] * len(rank_clock), origin or 0.0, error, rough, estimates)
    if clocks := int(rank_clock.max()):
        clock = rank_clock[timeline.thread_rank][timeline.thread]
        pairs, error = _from_collectives(timeline, collectives, clock)
        _spread(known, pairs)
        if len(known) <= clocks:
            by_messages, estimates = from_messages(timeline, messages, clock, others)
            pairs = by_messages | pairs
            rough = any(offset.shift.any() for offset in pairs.values())
        fixed = set(known)
        for island in range(clocks + 1):
            if len(known) <= clocks and (island == 0 or island not in known):
                known.setdefault(island, UNCHANGED)
                fixed.add(island)
                _spread(known, pairs)
        if rough:
            lowest = int(clock.min())  # the first rank's host may have no events in this window
            own = events.take(np.flatnonzero(clock == lowest))
            span = known[lowest].apply(np.array([own.start.min(), own.end.max()]))
            _close_loops(known, pairs, fixed, span)
    offsets = [known[int(clock)] for clock in rank_clock]
    for thread, rank in enumerate(timeline.thread_rank.tolist()):
        if offsets[rank] is not UNCHANGED:
            rows = slice(timeline.thread_bounds[thread], timeline.thread_bounds[thread + 1])
            times = np.column_stack([events.start[rows], events.end[rows]]).ravel()
            times = np.maximum.accumulate(offsets[rank].apply(times))
            events.start[rows], events.end[rows] = times.reshape(-1, 2).T
    if origin is None:
        # Totals count from the job's start, which comes before the first call that was timed.
        origin = float(events.start.min()) if timeline.job.totals is None else 0.0
    events.start, events.end = events.start - origin, events.end - origin
    return Alignment(offsets, origin, error, rough, estimates)
