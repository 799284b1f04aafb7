"""Cuts a window into bins of whole iterations, the unit in which slowness is judged.

A bin holds the same steps or iterations on every rank where the ranks keep in step. Elsewhere it
is the same stretch of time.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..model.columns import Array, group_sum, ranges, ratio, run_starts
from ..model.timeline import Timeline, event_of, gap_before
from ..settings import BIN_S, MIN_BINS, MIN_REPEATS

# A stretch with this many times the usual bin's work is another phase, and is cut evenly.
LONG_STRETCH = 2.5
# Enough threads to tell when an iteration began.
SAMPLED_THREADS = 32


@dataclass
class Bins:
    """A cell is one bin of one thread or rank. The arrays have a column for each edge of a bin."""

    timeline: Timeline
    first: Array  # for each thread, the first piece after the edge
    time: Array  # when the thread was at the edge, which may be inside that piece if it is unjudged

    @property
    def count(self) -> int:
        return int(self.first.shape[1]) - 1

    @cached_property
    def _is_filled(self) -> Array:
        return np.asarray(np.diff(self.first) > 0)

    @cached_property
    def _cut(self) -> tuple[Array, Array]:
        """The piece at each edge, and the share of it that lies before the edge."""
        timeline = self.timeline
        piece = np.minimum(self.first, len(timeline.piece_end) - 1)
        share = ratio(self.time - timeline.piece_start[piece], timeline.piece_length[piece])
        is_inside = self.first < self.first[:, -1:]
        return piece, share.clip(0, 1) * is_inside

    def by_rank(self, of_threads: Array) -> Array:
        timeline = self.timeline
        if timeline.threads == len(timeline.job.ranks) and run_starts(timeline.thread_rank).all():
            return of_threads
        cells = np.zeros((len(timeline.job.ranks), self.count))
        np.add.at(cells, timeline.thread_rank, of_threads)
        return cells

    def sum_by_thread(self, of_pieces: Array) -> Array:
        cells = np.zeros(self._is_filled.shape)
        cells[self._is_filled] = np.add.reduceat(of_pieces, self.first[:, :-1][self._is_filled])
        piece, share = self._cut
        return cells + np.diff(of_pieces[piece] * share) if share.any() else cells

    def sum(self, of_pieces: Array) -> Array:
        """By rank and bin."""
        return self.by_rank(self.sum_by_thread(of_pieces))

    def bin_at(self, thread: Array, time: Array) -> Array:
        timeline = self.timeline
        edges = timeline.on_axis(np.arange(timeline.threads)[:, None], self.time).ravel()
        edge = np.searchsorted(edges, timeline.on_axis(thread, time)) - 1
        return np.asarray(np.clip(edge - thread * (self.count + 1), 0, self.count - 1))

    def for_pieces(self, of_cells: Array) -> Array:
        """Turns values by rank and bin into a column over pieces.

        A piece that spans several bins gets their mean, weighted by its time in each.
        """
        values = of_cells[self.timeline.thread_rank]
        found = np.repeat(values.ravel(), np.diff(self.first).ravel())
        piece, share = self._cut
        thread, edge = np.nonzero(share)
        before = values[thread, edge - 1] - values[thread, edge]
        np.add.at(found, piece[thread, edge], share[thread, edge] * before)
        return found

    def steps(self) -> tuple[Array, Array]:
        """Each bin's first and last step; NaN if the source has none."""
        step, stop = self.timeline.events.step, self.first[:, 1:]
        first = np.minimum(self.first[:, :-1], len(self.timeline.piece_end) - 1)
        low, high = (
            np.where(self._is_filled, step[event_of(p)], np.nan) for p in (first, stop - 1)
        )
        return np.fmin.reduce(np.where(np.isnan(low), high, low)), np.fmax.reduce(
            np.fmax(low, high)
        )


def _step_marks(timeline: Timeline) -> Array | None:
    """For each thread and step, the piece that begins the step. -1 for a thread without steps."""
    step = timeline.events.step
    busiest = int(np.argmax(np.diff(timeline.thread_bounds) * timeline.active))
    own = step[timeline.thread_bounds[busiest] : timeline.thread_bounds[busiest + 1]]
    steps = np.unique(own[np.isfinite(own)])
    if len(steps) < MIN_REPEATS:
        return None
    # Steps that start again from 0 in each epoch number nothing.
    if np.any(np.diff(own[np.isfinite(own)]) < -len(steps) / 4):
        return None
    width = steps[-1] - steps[0] + 3
    place = np.nan_to_num(step - steps[0] + 1, nan=0).clip(0, width - 1)
    reached = np.maximum.accumulate(timeline.thread * width + place)
    wanted = np.arange(timeline.threads)[:, None] * width + (steps - steps[0] + 1)
    has_steps = reached[timeline.last_events] > wanted[:, 0]
    return np.where(has_steps[:, None], gap_before(np.searchsorted(reached, wanted)), -1)


def _iteration_marks(timeline: Timeline, expected: Array) -> tuple[Array | None, float]:
    """The same for repeats of the heaviest state, if all ranks repeat it equally often.

    Also gives the usual time from one repeat to the next.
    """
    state = timeline.states.index
    repeats = np.flatnonzero((state == np.argmax(group_sum(state, expected))) & timeline.in_scope)
    thread = timeline.piece_thread[repeats]
    gaps = np.diff(timeline.piece_start[repeats])[thread[1:] == thread[:-1]]
    iteration = float(np.median(gaps)) if len(gaps) and expected.any() else 0.0
    count = np.bincount(thread, minlength=timeline.threads)
    fewest = int(count[timeline.active].min())
    if not iteration or fewest < MIN_REPEATS or count[timeline.active].max() > fewest + 1:
        return None, iteration
    rows = (np.cumsum(count) - count)[:, None] + np.arange(fewest)
    return np.where(
        timeline.active[:, None], repeats[rows.clip(max=len(repeats) - 1)], -1
    ), iteration


def _time_at(timeline: Timeline, piece: Array) -> Array:
    """When each thread began these pieces of its own. One past its last piece is its end."""
    last = gap_before(timeline.thread_bounds[1:, None]) - 1
    inside = np.minimum(piece, last)
    return np.asarray(
        np.where(piece > last, timeline.piece_end[inside], timeline.piece_start[inside])
    )


def _at_times(timeline: Timeline, thread: Array, time: Array) -> Array:
    """The piece that the thread is in at each time."""
    piece = np.searchsorted(timeline.end_on_axis, timeline.on_axis(thread, time), "right")
    low, high = (gap_before(timeline.thread_bounds[thread + side]) for side in (0, 1))
    return np.asarray(np.clip(piece, low, high))


def _with_ends(timeline: Timeline, inner: Array) -> Array:
    low, high = gap_before(timeline.first_events), gap_before(timeline.thread_bounds[1:])
    return np.column_stack([low, inner, high])


def _by_marks(timeline: Timeline, marks: Array, progress: Array, most: int) -> tuple[Array, Array]:
    has_marks = marks[:, 0] >= 0
    sampled = np.flatnonzero(has_marks)[:: max(int(has_marks.sum()) // SAMPLED_THREADS, 1)]
    last = len(timeline.piece_end) - 1
    common = np.median(timeline.piece_start[np.minimum(marks[sampled], last)], axis=0)
    iteration = max(float(np.median(np.diff(common))), 1e-9)
    for_length = np.ceil(min(BIN_S, timeline.length / MIN_BINS) / iteration - 1e-6)
    stride = int(max(for_length, np.ceil(len(common) / most), 1))
    # A scrap of a bin would be noisier than the rest, so it joins its neighbour.
    chosen = np.arange(0, len(common) - stride // 2, stride)
    chosen = chosen[1:] if common[0] - timeline.span[0] < stride * iteration / 2 else chosen
    marks = marks[:, chosen]
    others = np.flatnonzero(~has_marks)[:, None]
    if len(others):
        marks[~has_marks] = _at_times(timeline, others, common[chosen])
    first = np.maximum.accumulate(_with_ends(timeline, marks), axis=1)
    time = _time_at(timeline, first)

    # Slowness must not move the edges, so length is counted in expected time.
    work = np.median(Bins(timeline, first, time).sum_by_thread(progress)[sampled], axis=0)
    usual = max(float(np.median(work)), min(BIN_S, timeline.length / MIN_BINS), work.sum() / most)
    parts = np.where(work > LONG_STRETCH * usual, work // usual, 1).astype(np.int64)
    if parts.max() == 1:
        return first, time
    stretch = np.append(np.repeat(np.arange(len(parts)), parts), len(parts))
    share = np.append(ranges(0 * parts, parts) / parts[stretch[:-1]], 0)
    length = np.diff(time, append=time[:, -1:])
    first, time = first[:, stretch], time[:, stretch] + share * length[:, stretch]
    inner = np.flatnonzero(share)
    first[:, inner] = _at_times(timeline, np.arange(timeline.threads)[:, None], time[:, inner])
    return np.maximum.accumulate(first, axis=1), time


def _by_time(timeline: Timeline, iteration: float, most: int) -> tuple[Array, Array]:
    count = int(np.clip(timeline.length / max(BIN_S, iteration), min(MIN_BINS, most), most))
    edges = np.linspace(*timeline.span, count + 1)
    first = _with_ends(
        timeline, _at_times(timeline, np.arange(timeline.threads)[:, None], edges[1:-1])
    )
    ends = _time_at(timeline, first[:, [0, -1]])
    return first, np.clip(edges, ends[:, :1], ends[:, 1:])


def cut_bins(timeline: Timeline, expected: Array, not_judged: Array, most: int) -> Bins:
    """About `most` bins, or fewer. The arrays are each piece's seconds."""
    marks, iteration = _step_marks(timeline), 0.0
    if marks is None:
        marks, iteration = _iteration_marks(timeline, expected)
    if marks is not None and np.any(marks[:, 0] >= 0):
        first, time = _by_marks(timeline, marks, np.abs(expected) + not_judged, most)
    else:
        first, time = _by_time(timeline, iteration, most)
    # A judged piece is compared with its baseline as a whole, in the bin in which it ends.
    may_be_cut = not_judged[np.minimum(first, len(not_judged) - 1)] > 0
    time = np.where(may_be_cut, time, _time_at(timeline, first))
    return Bins(timeline, first, np.maximum.accumulate(time, axis=1))
