"""Divides each piece's time: expected, waiting, not judged, or excess on a channel."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from ..model.channels import LOST_CORE, OFF_CPU, Channel
from ..model.columns import Array, first_of_each
from ..model.job import COMMUNICATION, COMPUTE, IO, Kind
from ..model.timeline import interleave, of_events, piece_of
from ..waiting.observation import Observation
from ..waiting.unseen import unseen_waiting
from ..workloads.baselines import Baselines
from ..workloads.learning import Knowledge, baselines_of_pairs
from ..workloads.new_shapes import find_stalls
from ..workloads.normal import Pairs
from ..workloads.rare import find_rare_stalls
from ..workloads.splitting import Workloads, find_workloads
from ..workloads.surplus import find_surplus

INFERRED = {COMPUTE: Channel.RUNNING, COMMUNICATION: Channel.TRANSFER, IO: Channel.STORAGE}


@dataclass
class Pieces:
    """A window's pieces, judged. The arrays are columns over all of them."""

    observation: Observation
    workloads: Workloads
    pairs: Pairs
    is_judged: Array
    expected: Array
    not_judged: Array
    # Only the channels that have any. Off the CPU, it is the loss of `observation.owner`.
    excess: dict[Channel, Array]
    # These two are waiting, which the replay must know of:
    exposed: Array | None  # transfer that normally overlaps another
    unseen: Array | None  # waiting for another rank, outside any call
    # The pieces that stalled on an input of a new shape.
    new_shapes: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    def beyond_baseline(self) -> Array:
        """The time beyond that of the piece's own work, which includes any surplus."""
        parts = (each for channel, each in self.excess.items() if channel is not Channel.SURPLUS)
        return sum(parts, np.zeros(len(self.expected)))

    def baseline(self) -> Array:
        return np.asarray(self.expected + self.excess.get(Channel.SURPLUS, 0))


class _Judge:
    """Takes a piece's time beyond its baseline, and hands it out to one reason after another."""

    def __init__(
        self, observation: Observation, workloads: Workloads, pairs: Pairs, row: Array
    ) -> None:
        self.observation, self.workloads, self.pairs, self.row = observation, workloads, pairs, row
        self.size = len(observation.time)
        self.is_judged = np.zeros(self.size, bool)
        self.is_judged[workloads.piece] = (row >= 0)[pairs.index] & (workloads.scale > 0)
        self.excess: dict[Channel, Array] = {}
        self.expected, self.over = np.zeros((2, self.size))
        self.new_shapes = np.zeros(0, np.int64)

    def of_repeats(self, column: Array) -> Array:
        """A column of the baselines, for each of the workloads' pieces."""
        return np.asarray(np.append(column, 0)[self.row][self.pairs.index] * self.workloads.scale)

    def of_pieces(self, column: Array) -> Array:
        found = np.zeros(self.size)
        found[self.workloads.piece] = self.of_repeats(column)
        return found

    def take(self, most: Array) -> Array:
        taken = np.minimum(np.maximum(self.over, 0), most)
        self.over -= taken
        return np.asarray(taken)

    def enter(self, channel: Channel, seconds: Array) -> None:
        if seconds.any():
            self.excess[channel] = self.excess.get(channel, 0) + seconds

    def _bound_new_shapes(self, cold: Array) -> Array:
        """Gives a stall on a new input a baseline. Returns the first repeats that are left."""
        is_new = ~self.is_judged
        is_new[cold] = True
        self.new_shapes, bound = find_stalls(self.observation, self.expected, is_new)
        self.expected[self.new_shapes], self.is_judged[self.new_shapes] = bound, True
        return np.setdiff1d(cold, self.new_shapes)

    def _bound_rare_stalls(self) -> None:
        """Gives rare code that stalled once a baseline from its other repeats."""
        rows = np.flatnonzero(~self.is_judged[self.workloads.piece])
        piece, pair = self.workloads.piece[rows], self.pairs.index[rows]
        repeats, usual = find_rare_stalls(self.observation, piece, pair)
        self.expected[repeats], self.is_judged[repeats] = usual, True

    def compiling(self) -> None:
        """All of that time is excess, whatever else went on in it."""
        timeline = self.observation.timeline
        compiles = interleave(False, timeline.events.kind == Kind.COMPILE) & timeline.in_scope
        for column in (self.expected, *self.excess.values()):
            column[compiles] = 0
        self.is_judged |= compiles
        self.enter(Channel.COMPILATION, self.observation.time * compiles)

    def against(self, baselines: Baselines, cold: Array) -> tuple[Array | None, Array | None]:
        """`cold` are first repeats. Returns the exposed transfers and the unseen waiting."""
        observation, timeline = self.observation, self.observation.timeline
        self.expected = self.of_pieces(baselines.time) * (observation.time > 0)
        if Kind.INPUT in timeline.kinds:  # its ideal is zero
            is_input = interleave(False, timeline.events.kind == Kind.INPUT)
            self.expected[is_input] = 0
        if Kind.MARK in timeline.kinds and self.workloads.shape.any():
            cold = self._bound_new_shapes(cold)
        self._bound_rare_stalls()
        self.over = (observation.time - self.expected) * self.is_judged

        asleep, exposed = observation.asleep, None
        if (unseen := unseen_waiting(timeline, observation.waiting)) is not None:
            unseen = self.take(unseen)
            asleep = np.maximum(asleep - unseen, 0)
        # A piece that was off its core and still ended on time lost nothing.
        for channel in OFF_CPU:
            if channel in observation.off_cpu:
                lost = self.take(observation.off_cpu[channel])
                # A save in the background is meant to make way for the steps.
                saves = piece_of(timeline.background_saves)
                self.expected[saves] += lost[saves]
                lost[saves] = 0
                self.enter(channel, lost)
        if np.any(baselines.exposed > baselines.time):
            exposed = self.take(self.of_pieces(baselines.exposed - baselines.time))

        # A first repeat finds cold caches and fresh memory.
        self.expected[cold] += self.over[cold]
        self.over[cold] = 0
        is_warm = self.is_judged.copy()
        is_warm[cold] = False
        if Channel.BLOCKED in observation.tracks or baselines.asleep.any():
            overslept = (asleep - self.of_pieces(baselines.asleep)) * is_warm
            self.enter(Channel.BLOCKED, overslept)
            self.over -= overslept
        if Channel.PAGING in observation.tracks:
            paging, usual = observation.paging * is_warm, self.of_pieces(baselines.paging) * is_warm
            self.enter(Channel.PAGING, paging)
            self.expected -= usual
            self.over -= paging - usual
        if Kind.INPUT in timeline.kinds:
            self.enter(Channel.INPUT, self.over * is_input)
            self.over[is_input] = 0
        for category, channel in INFERRED.items():
            self.enter(channel, self.over * (timeline.category == category))
        return exposed, unseen

    def without_baseline(self) -> Array:
        """Enters the measured losses of the other pieces, and returns the rest of their time."""
        observation, timeline = self.observation, self.observation.timeline
        rest = observation.time * (timeline.in_scope & ~self.is_judged)
        if Kind.HOLE in timeline.kinds:
            of_events(rest)[timeline.events.kind == Kind.HOLE] = 0
        counts = timeline.for_pieces(timeline.active & ~timeline.on_device)
        for channel in LOST_CORE:
            if channel in observation.off_cpu:
                lost = np.minimum(observation.off_cpu[channel], rest) * counts
                self.enter(channel, lost)
                rest -= lost
        return np.asarray(rest)


def judge_pieces(observation: Observation, knowledge: Knowledge, is_first_window: bool) -> Pieces:
    # What this window adds to the rules must not reach another, or the order of work would matter.
    workloads = find_workloads(observation, deepcopy(knowledge.rules))
    pairs = Pairs.of(observation, workloads)
    baselines, row, is_new = baselines_of_pairs(observation, workloads, pairs, knowledge)
    judge, exposed, unseen = _Judge(observation, workloads, pairs, row), None, None
    if baselines:
        begins_here = (is_new | is_first_window) & (row >= 0) & baselines.is_own[row]
        cold = workloads.piece[first_of_each(pairs.index)[begins_here]]
        exposed, unseen = judge.against(baselines, cold)
        roles = knowledge.rules.roles
        if roles.differ or workloads.work.any() or workloads.shape.any():
            fair_time = judge.of_repeats(baselines.pooled)
            surplus = judge.of_pieces(baselines.extra)
            surplus[workloads.piece] += find_surplus(
                observation.timeline, workloads, roles, fair_time
            )
            judge.enter(Channel.SURPLUS, surplus)
            judge.expected -= surplus
    if Kind.COMPILE in observation.timeline.kinds:
        judge.compiling()
    not_judged = judge.without_baseline()
    return Pieces(
        observation,
        workloads,
        pairs,
        judge.is_judged,
        judge.expected,
        not_judged,
        judge.excess,
        exposed,
        unseen,
        judge.new_shapes,
    )
