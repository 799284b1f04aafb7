"""What the job would have gained in one window without some of its excess."""

from __future__ import annotations

import numpy as np

from ..ledger.bins import Bins
from ..ledger.pieces import Pieces
from ..model.channels import OFF_CPU, Channel
from ..model.columns import Array, ratio
from ..model.fault import Cells
from ..model.timeline import interleave, of_events
from .pools import find_pool
from .replay import Replay


class Pricer:
    def __init__(self, pieces: Pieces, bins: Bins) -> None:
        self.pieces, self.bins = pieces, bins
        timeline, waiting = pieces.observation.timeline, pieces.observation.waiting
        self.timeline, nothing = timeline, np.zeros(len(pieces.expected))
        exposed, unseen = (nothing if x is None else x for x in (pieces.exposed, pieces.unseen))
        self._replay = Replay(timeline, waiting, of_events(exposed), unseen)
        self._pool = find_pool(timeline, waiting)
        self._over = pieces.beyond_baseline().clip(min=0)
        # Transfers that another thread's absence held up.
        self._held = np.flatnonzero(pieces.observation.owner != timeline.piece_thread)

    def savings(self, channel: Channel, cells: Cells) -> Array:
        """What each piece would save without those seconds of a channel."""
        pieces, bins, timeline = self.pieces, self.bins, self.timeline
        seconds = cells.dense(len(timeline.job.ranks), bins.count)
        excess = pieces.excess.get(channel, np.zeros(len(pieces.expected))).clip(min=0)
        weight = excess.copy()
        if channel in OFF_CPU:
            weight[self._held] = 0
        # Counting only the cells above their baseline would add their noise.
        gain = seconds.clip(min=0)
        gain *= np.clip(seconds.sum() / max(gain.sum(), 1e-12), 0, 1)
        in_excess = bins.sum(weight)
        share = ratio(gain, in_excess).clip(max=1)
        saved = weight * bins.for_pieces(share)
        # What the pieces' excess cannot hold goes to them by their length.
        if not channel.is_measured and np.any(gain > in_excess):
            length = (pieces.expected + pieces.not_judged).clip(min=0) * (
                timeline.category == channel.category
            )
            saved += length * bins.for_pieces(
                ratio((gain - in_excess).clip(min=0), bins.sum(length))
            )
        if channel in OFF_CPU and len(self._held):
            owner = pieces.observation.owner[self._held]
            column = bins.bin_at(owner, timeline.piece_end[self._held] - 1e-6)
            saved[self._held] = excess[self._held] * share[
                timeline.thread_rank[owner], column
            ].clip(max=1)
        return np.asarray(np.clip(saved, 0, pieces.observation.time))

    def gain(self, saved: Array) -> float:
        """How much sooner the window would have ended with each piece shorter by `saved`."""
        timeline, saved = self.timeline, np.minimum(saved, self.pieces.observation.time)
        gain = self._replay.gain(saved)
        if self._pool.any():
            # A slow message holds its worker up, whichever end it shows at.
            peer = self.pieces.observation.waiting.peer
            with_worker = interleave(False, (peer >= 0) & self._pool[peer])
            freed = (
                saved
                * np.repeat(timeline.weight, 2)
                @ (self._pool[timeline.piece_thread] | with_worker)
            )
            gain = max(gain, float(freed / self._pool.sum()))
        return gain

    def gain_alone(self, saved: Array, of_all_faults: Array) -> float:
        """The same if nothing else were late. Other faults and scatter can hide a fault's cost."""
        everything = np.maximum(of_all_faults, self._over)
        return max(self.gain(everything) - self.gain(np.maximum(everything - saved, 0)), 0.0)
