"""Counts and seconds for each workload on each rank, and for each edge of the state graph."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import numpy as np

from ..model.channels import OFF_CPU
from ..model.columns import Array, group_sum, label, one_of_each
from ..model.job import CATEGORIES, Kind, Table
from ..model.timeline import Timeline, event_of, is_event, of_events, of_gaps
from ..settings import Selection, Settings
from .pieces import Pieces

T = TypeVar("T", bound="Tally")


@dataclass
class Tally(Table):
    SUMS: ClassVar[tuple[str, ...]] = ()

    identity: Array
    site: Array
    site_before: Array  # -1 for a call

    def added_up(self: T) -> T:
        """With one row for each identity."""
        group = label(self.identity)
        sums = {name: group_sum(group, getattr(self, name)) for name in self.SUMS}
        return replace(self.take(one_of_each(group)), **sums)

    def merged(self: T, other: T) -> T:
        return type(self).join([self, other]).added_up()


@dataclass
class WorkloadTally(Tally):
    SUMS = ("count", "seconds", "judged", "baseline_s", "excess_s", "slow", "work")

    key: Array
    rank: Array
    category: Array
    # Of all repeats:
    count: Array
    seconds: Array  # without waiting for others
    # Of those that are judged and selected:
    judged: Array
    baseline_s: Array
    excess_s: Array
    slow: Array
    work: Array


@dataclass
class EdgeTally(Tally):
    """An edge's time is the computation between two sites, with the second if it computes."""

    SUMS = ("count", "total_s", "excess_s")

    count: Array
    total_s: Array
    excess_s: Array


@dataclass
class Tallies:
    workloads: WorkloadTally
    edges: EdgeTally

    def merged(self, other: Tallies) -> Tallies:
        return Tallies(self.workloads.merged(other.workloads), self.edges.merged(other.edges))


def _selected(timeline: Timeline, selection: Selection) -> Array:
    if selection == Selection():
        return np.ones(len(timeline.piece_end), bool)
    ranks = np.array([selection.has_rank(rank.number) for rank in timeline.job.ranks])
    inside = (timeline.piece_end >= selection.start) & (timeline.piece_start <= selection.end)
    return np.asarray(ranks[timeline.piece_rank] & inside)


def _own_seconds(pieces: Pieces) -> Array:
    observation, timeline = pieces.observation, pieces.observation.timeline
    seconds = observation.time
    if observation.off_cpu:  # a partner's absence is that partner's time
        absent = sum(observation.off_cpu[each] for each in OFF_CPU if each in observation.off_cpu)
        seconds = seconds - absent * (observation.owner != timeline.piece_thread)
    if Kind.HOLE in timeline.kinds:
        seconds = seconds * np.repeat(timeline.weight, 2)
    return seconds if timeline.active.all() else seconds * timeline.for_pieces(timeline.active)


def _workloads(pieces: Pieces, over: Array, selected: Array, settings: Settings) -> WorkloadTally:
    observation, pairs, piece = pieces.observation, pieces.pairs, pieces.workloads.piece
    timeline, example = observation.timeline, piece[pairs.example]
    state, category = timeline.states.index[example], timeline.category[example]
    counts = (pieces.is_judged & selected)[piece]
    baseline, excess = pieces.baseline()[piece] * counts, over[piece] * counts
    effect = np.array([settings.spike_effect(each) for each in range(len(CATEGORIES))])

    def total(values: Array) -> Array:
        return group_sum(pairs.index, values, len(example))

    judged = total(counts)
    # The sizes of a workload's calls are nearly equal, so one stands for all.
    size = np.where(is_event(example), observation.waiting.size[event_of(example)], np.nan)
    work = total(pieces.workloads.work * counts) if pieces.workloads.work.any() else 0 * judged
    return WorkloadTally(
        identity=pairs.identity,
        site=timeline.states.site[state],
        site_before=timeline.states.site_before[state],
        key=pairs.key,
        rank=pairs.rank,
        category=category,
        count=np.bincount(pairs.index, minlength=len(example)),
        seconds=total(_own_seconds(pieces)[piece]),
        judged=judged,
        baseline_s=total(baseline),
        excess_s=total(excess),
        slow=total(excess > effect[category][pairs.index] * baseline),
        work=np.where(work > 0, work, size * judged),
    )


def _edges(timeline: Timeline, over: Array, selected: Array) -> EdgeTally:
    states, kind = timeline.states, timeline.events.kind
    follows = of_gaps(selected).copy()
    follows[timeline.first_events] = False
    if Kind.HOLE in timeline.kinds:
        follows &= (kind != Kind.HOLE) & np.roll(kind != Kind.HOLE, 1)
    edge = np.ascontiguousarray(of_gaps(states.index))

    def total(of_pieces: Array) -> Array:
        seconds = of_gaps(of_pieces)
        if Kind.WORK in timeline.kinds:
            seconds = seconds + of_events(of_pieces) * (kind == Kind.WORK)
        return group_sum(edge, seconds * follows, len(states.site))

    count = group_sum(edge, follows, len(states.site))
    edges = EdgeTally(
        states.key,
        states.site,
        states.site_before,
        count,
        total(timeline.piece_length),
        total(over),
    )
    return edges.take(np.flatnonzero(count))


def tally(pieces: Pieces, settings: Settings) -> Tallies:
    timeline, over = pieces.observation.timeline, pieces.beyond_baseline()
    selected = _selected(timeline, settings.selection)
    return Tallies(_workloads(pieces, over, selected, settings), _edges(timeline, over, selected))
