"""Finds the offsets between clocks that only messages connect."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..model.columns import Array, each_group, group_argmax, label, ratio
from ..model.job import Kind
from ..model.timeline import Timeline
from .matching import Messages
from .offsets import UNCHANGED, Estimate, Estimates, Offset, Pairs, better_shift

# Clocks that nothing corrects drift by a tenth of this.
MAX_DRIFT = 1e-3
# A drift that adds up to less than this share of a transfer changes no verdict.
LEAST_DRIFT = 0.15


@dataclass
class Delays:
    """The messages that went one way between two clocks, in order of time."""

    time: Array  # of sending
    delay: Array  # from then to their receipt, on the other clock
    wait: float  # how long the receiver waits when it hardly has to

    def quickest(self, edges: Array) -> tuple[Array, Array]:
        """The time and delay of each stretch's quickest message; infinite if it has none."""
        rows = group_argmax(np.searchsorted(edges[1:-1], self.time), -self.delay, len(edges) - 1)
        return self.time[rows], np.where(rows < 0, np.inf, self.delay[rows])


@cache
def _distant_pairs(count: int) -> tuple[Array, ...]:
    return np.triu_indices(count, max(count // 3, 1))


def _drift(ways: list[Delays]) -> float:
    """The drift under which the quickest messages always take equally long, one way or the other.

    While one side is late, only the messages that it sends are quick.
    """
    time = ways[0].time
    edges = np.linspace(time[0], time[-1], 2 + min(len(time) // 8, 24))
    points = [way.quickest(edges) for way in ways]
    slopes = [np.zeros(1)]
    for sign, (when, delay) in zip((1, -1), points, strict=False):
        when, delay = when[np.isfinite(delay)], delay[np.isfinite(delay)]
        first, second = _distant_pairs(len(when))
        slopes.append(sign * ratio(delay[second] - delay[first], when[second] - when[first]))
    slope = np.concatenate(slopes)
    slope = slope[np.abs(slope) <= MAX_DRIFT]
    spare = np.full((len(slope), len(edges) - 1), np.inf)
    for sign, (when, delay) in zip((1, -1), points, strict=False):
        left = delay - sign * slope[:, None] * (when - time[0])
        spare = np.minimum(spare, left - left.min(axis=1, keepdims=True))
    score = np.where(np.isfinite(spare), spare, 0).sum(axis=1)
    return float(slope[np.argmin(score)]) if score.min() < score[0] / 2 else 0.0


def _jumping(out: Delays, back: Delays) -> Offset:
    """For a clock that was set meanwhile: move only when a message would arrive before it left."""
    time = np.append(out.time, back.time + back.delay)
    order = np.argsort(time)
    bound, is_upper = np.append(out.delay, -back.delay)[order], order < len(out.time)
    shift, current = np.empty(len(time)), bound[0]
    for index, (limit, upper) in enumerate(zip(bound.tolist(), is_upper.tolist(), strict=True)):
        shift[index] = current = min(current, limit) if upper else max(current, limit)
    return Offset(time[order], shift)


def _between(
    out: Delays, back: Delays | None, others: list[Estimate]
) -> tuple[Offset, Estimate | None]:
    """The quickest messages take as long one way as the other."""
    ends = out.time[[0, -1]]
    if back is None:
        slope = _drift([out])
        least = np.min(out.delay - slope * (out.time - ends[0]))
        return Offset(ends, least + slope * (ends - ends[0])), None
    received = back.time + back.delay
    slope = _drift([out, replace(back, time=received)])
    # Noise and late partners suggest slight drifts too, which would add up from host to host.
    slope *= abs(slope) * np.ptp(ends) > LEAST_DRIFT * min(out.wait, back.wait)
    upper = np.min(out.delay - slope * (out.time - ends[0]))
    lower = np.max(-back.delay - slope * (received - ends[0]))
    if lower - upper > np.ptp(ends) / len(out.time):
        return _jumping(out, back), None
    if not slope and lower <= 0 <= upper:
        return UNCHANGED, None
    middle = np.clip((upper + lower + out.wait - back.wait) / 2, min(lower, upper), upper)
    own = Estimate(ends.mean(), middle + slope * np.ptp(ends) / 2, upper - lower)
    if (shift := better_shift(own, others)) is not None:
        middle = np.clip(middle + shift - own.shift, lower, upper)
    return Offset(ends, middle + slope * (ends - ends[0])), own


def from_messages(
    timeline: Timeline, messages: Messages, clock: Array, others: Estimates
) -> tuple[Pairs, Estimates]:
    """`clock` is each event's. Also gives this window's own estimates."""
    events, links = timeline.events, timeline.links
    sent, received = links.post[messages.send], links.done[messages.recv]
    usable = (received >= 0) & (clock[sent] != clock[received])
    if timeline.is_recounted:  # the order of messages is known only up to a thread's first hole
        holes = np.flatnonzero(events.kind == Kind.HOLE)
        first_hole = np.full(timeline.threads, 0 if timeline.follows_hole else len(events))
        np.minimum.at(first_hole, timeline.thread[holes], holes)
        usable &= sent < first_hole[timeline.thread[sent]]
        usable &= received < first_hole[timeline.thread[received]]
    sent, received = sent[usable], received[usable]
    ways = {}
    for _, rows in each_group(label(clock[sent], clock[received])):
        # A send that blocks ends when the receiver takes it, however late that is.
        rows = rows[np.argsort(events.end[sent[rows]])]
        time, done = events.end[sent[rows]], received[rows]
        wait = float(np.sort(events.end[done] - events.start[done])[len(done) // 10])
        pair = int(clock[sent[rows[0]]]), int(clock[done[0]])
        ways[pair] = Delays(time, events.end[done] - time, wait)
    pairs, estimates = {}, {}
    for pair, out in ways.items():
        if pair[0] < pair[1] or pair[::-1] not in ways:
            pairs[pair], own = _between(out, ways.get(pair[::-1]), others.get(pair, []))
            estimates[pair] = [own] if own else []
    return pairs, estimates
