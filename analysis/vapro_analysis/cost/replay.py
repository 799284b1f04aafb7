"""Replays the job's dependencies with some pieces made shorter.

How much earlier a call can end is the least, over everything it waited for, of how much earlier
that happened plus how long it was there in advance. That is a shortest path, with savings and
slack as the lengths.
"""

from __future__ import annotations

import numpy as np

from ..model.columns import Array, latest
from ..model.job import CATEGORY_OF_KIND, IO, Kind
from ..model.timeline import Timeline, event_of, gap_before, interleave, is_event, of_gaps, piece_of
from ..waiting.calls import Waiting


def _elastic(timeline: Timeline, waiting: Waiting) -> Array:
    """Time that would shrink if the partners came sooner, though the partners are not known."""
    kind = timeline.events.kind
    waits = ~waiting.explained & (CATEGORY_OF_KIND[kind] != IO)
    # A loop of polls that ends in success ran only until the message came.
    ending = len(kind) - 1 - latest((kind != Kind.POLL)[::-1])[::-1].clip(min=0)
    repeats = timeline.events.site == timeline.events.site[ending]
    polling = (kind == Kind.POLL) & repeats & (kind[ending] == Kind.BLOCKING)
    unexplained = (timeline.events.end - waiting.ready) * waits
    idle = np.roll(polling, 1) | timeline.job.gaps_are_waits
    return interleave(of_gaps(timeline.piece_length) * idle, unexplained)


class Replay:
    def __init__(self, timeline: Timeline, waiting: Waiting, exposed: Array, unseen: Array) -> None:
        """`exposed` is each call's transfer that a prompter partner would have hidden, and
        `unseen` each piece's waiting outside any call."""
        events, thread = timeline.events, timeline.thread
        needs, meetings, arrivals = waiting.dependencies, waiting.meetings, waiting.arrivals
        self._weight = np.repeat(timeline.weight, 2)
        self._elastic = np.maximum(_elastic(timeline, waiting), unseen)

        # Nodes: the start of each thread, the end of each call that waits, and each collective.
        is_node = np.zeros(len(events), bool)
        is_node[needs.waiter] = is_node[meetings.waiter] = True
        calls = np.flatnonzero(is_node)
        node = np.cumsum(is_node) - 1 + timeline.threads
        hubs = timeline.threads + len(calls)
        last = waiting.last_arrival
        previous = np.append(-1, latest(is_node)[:-1])

        def before(event: Array) -> tuple[Array, Array]:
            """The node that leads to an event's start, and the first piece after that node."""
            first = timeline.thread_bounds[thread[event]]
            inside = previous[event] >= first
            piece = np.where(inside, gap_before(previous[event] + 1), gap_before(first))
            return np.where(inside, node[previous[event]], thread[event]), piece

        def edges(event: Array, target: Array, call: Array, until: Array) -> list[Array]:
            source, piece = before(event)
            slack = np.maximum(until - events.start[event], 0) * timeline.weight[event]
            return [source, target, piece, piece_of(event), call, slack]

        needed_by = (waiting.ready - exposed)[needs.waiter]
        nothing = np.zeros(len(meetings), np.int64)
        late = np.maximum(waiting.ready[meetings.waiter] - last[meetings.instance], 0)
        # A request whose partner was late could have moved meanwhile, had the partner been prompt.
        posted = waiting.posted[calls]
        early = (
            (posted >= 0)
            & (thread[posted] == thread[calls])
            & (waiting.ready > events.start)[calls]
        )
        until = np.where(early, events.end[calls], (waiting.ready + exposed)[calls])
        parts = [
            edges(calls, node[calls], np.where(early, -1, piece_of(calls)), until),
            edges(
                posted[early],
                node[calls[early]],
                piece_of(calls[early]),
                waiting.ready[calls[early]],
            ),
            edges(needs.partner, node[needs.waiter], piece_of(needs.waiter), needed_by),
            edges(
                arrivals.waiter,
                hubs + arrivals.instance,
                np.full(len(arrivals), -1),
                last[arrivals.instance],
            ),
            [
                hubs + meetings.instance,
                node[meetings.waiter],
                nothing,
                nothing,
                piece_of(meetings.waiter),
                late * timeline.weight[meetings.waiter],
            ],
        ]
        source, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = np.argsort(source, kind="stable")
        target, self._low, self._high, self._call, self._slack = (c[order] for c in columns)
        self._nodes = hubs + len(last)
        self._targets = target.astype(np.int32)
        self._rows = np.searchsorted(source[order], np.arange(self._nodes + 1)).astype(np.int32)
        self._threads = timeline.threads

        # The job ends when the last rank reaches the end of its work.
        final = latest(timeline.in_scope)[piece_of(timeline.last_events)]
        final = final[timeline.active & (final >= gap_before(timeline.first_events))]
        ends_on_node = (is_event(final) > 0) & is_node[event_of(final)]
        last_node, piece = before(event_of(final))
        self._final_node = np.where(ends_on_node, node[event_of(final)], last_node)
        self._final_pieces = np.where(ends_on_node, final + 1, piece), final + 1
        self._early = timeline.piece_end[final].max(initial=0) - timeline.piece_end[final]
        self._unchanged = (
            self._advance(self._elastic) if self._elastic.any() or exposed.any() else 0.0
        )

    def _advance(self, shorter: Array) -> float:
        from scipy.sparse import csr_matrix
        from scipy.sparse.csgraph import dijkstra

        shorter = np.append(shorter * self._weight, 0)
        total = np.append(0, np.cumsum(shorter))
        lengths = total[self._high] - total[self._low] + shorter[self._call] + self._slack
        graph = csr_matrix(
            (np.maximum(lengths, 0), self._targets, self._rows), (self._nodes, self._nodes)
        )
        gained = dijkstra(graph, indices=np.arange(self._threads), min_only=True)
        low, high = self._final_pieces
        ends = gained[self._final_node] + total[high] - total[low] + self._early
        return float(ends.min()) if len(ends) else 0.0

    def gain(self, saved: Array) -> float:
        """How much sooner the job would have ended with each piece shorter by `saved`."""
        if not saved.any():
            return 0.0
        return max(self._advance(np.maximum(saved, self._elastic)) - self._unchanged, 0.0)
