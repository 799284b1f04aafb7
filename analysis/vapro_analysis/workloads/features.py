"""What may tell a piece's work, other than its duration: the calls around it, and their sizes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..model.columns import Array, bucket, each_group, group_sum, mix
from ..model.job import COMPUTE, Kind
from ..model.timeline import event_of, is_event
from ..waiting.observation import Observation

# Below about a page, a transfer's time is latency and does not depend on its size.
LATENCY_BYTES = 4096
# Sizes within about a quarter are one workload: well inside the least effect for transfers.
SIZE_STEP = 2 ** (1 / 3)
# Samples give a fragment's instructions only if they fall this close to its ends.
COUNTED_WITHIN = 0.025

# Spans of events, counted from the piece's own.
CALL_SPANS = ((-2, 0), (0, 3), (-4, 0), (-8, 0), (0, 8), (-32, 0))
SIZE_SPANS = ((-1, 0), (0, 1), (-8, 0), (0, 8))


def size_class(size: Array) -> Array:
    """Equal for transfers of about as many bytes, and from 1 up."""
    return np.asarray(
        1 + bucket(size + LATENCY_BYTES, SIZE_STEP) - bucket(np.array(LATENCY_BYTES), SIZE_STEP)
    )


@dataclass
class Surroundings:
    """Sums over the events near a piece. Each also says where the whole span was recorded."""

    observation: Observation
    site_ids: Array

    @cached_property
    def _edges(self) -> Array:
        # How near a hole is says how fast the rank went, and nothing of its work.
        timeline = self.observation.timeline
        holes = np.flatnonzero(timeline.events.kind == Kind.HOLE)
        return np.union1d(timeline.thread_bounds, np.append(holes, holes + 1))

    @cached_property
    def _site_totals(self) -> Array:
        events = self.observation.timeline.events
        # How often a rank polls depends on its partner's speed, so polls are no context.
        digests = mix(self.site_ids + 1)[events.site] * (events.kind != Kind.POLL)
        return np.cumsum(np.append(np.uint64(0), digests))

    @cached_property
    def _sizes(self) -> Array:
        computes = self.observation.timeline.events.kind == Kind.WORK
        return np.where(computes, 0, self.observation.waiting.size)

    @cached_property
    def _size_totals(self) -> Array:
        return np.cumsum(np.append(0, self._sizes))

    def _sum(self, totals: Array, piece: Array, span: tuple[int, int]) -> tuple[Array, Array]:
        event = event_of(piece)
        stretch = np.searchsorted(self._edges, event, "right")
        first, stop = self._edges[stretch - 1], self._edges[stretch]
        low, high = (np.clip(event + each, first, stop) for each in span)
        return totals[high] - totals[low], high - low == span[1] - span[0]

    def calls(self, piece: Array, span: tuple[int, int]) -> tuple[Array, Array]:
        """A digest of the sites."""
        return self._sum(self._site_totals, piece, span)

    def sizes(self, piece: Array, span: tuple[int, int]) -> tuple[Array, Array]:
        """The class of the bytes moved."""
        moved, known = self._sum(self._size_totals, piece, span)
        return bucket(moved, SIZE_STEP), known

    def adjacent_size(self, piece: Array, after: bool) -> Array:
        """The bytes of the call before a computation, or of the call after it."""
        event = event_of(piece) + is_event(piece) if after else event_of(piece) - 1
        return np.asarray(self._sizes[np.minimum(event, len(self._sizes) - 1)])


def instructions(observation: Observation) -> Array | None:
    """Each computation's instructions, in the states that samples measure closely enough."""
    timeline, samples = observation.timeline, observation.samples
    if "instructions" not in samples or not np.nan_to_num(samples["instructions"]).any():
        return None
    counted, close = np.zeros((2, len(timeline.piece_end)))
    for thread, rows in each_group(samples["thread"]):
        own, time, elapsed = (
            timeline.pieces_of(thread),
            samples["time"][rows],
            samples["elapsed_s"][rows],
        )
        spent = np.nan_to_num(samples["instructions"][rows]) * (elapsed > 0)
        knots = np.maximum.accumulate(np.column_stack([time - elapsed, time]).ravel())
        total = np.cumsum(np.column_stack([0 * spent, spent]).ravel())
        error = np.zeros(own.stop - own.start)
        for sign, edge in ((-1, timeline.piece_start[own]), (1, timeline.piece_end[own])):
            counted[own] += sign * np.interp(edge, knots, total)
            after = np.searchsorted(knots, edge).clip(1, len(knots) - 1)
            error += np.minimum(np.abs(edge - knots[after - 1]), np.abs(knots[after] - edge))
        close[own] = error < COUNTED_WITHIN * timeline.piece_length[own]
    state = timeline.states.index
    measured = (group_sum(state, close) >= 0.9 * np.bincount(state))[state]
    return np.asarray(counted * (measured & (timeline.category == COMPUTE)))
