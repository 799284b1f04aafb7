"""What the job would have gained with some regions at their baseline."""

from __future__ import annotations

import numpy as np

from .excess import Channel, Excess
from .model.columns import Array
from .pools import find_pool
from .regions import Region
from .replay import Replay
from .timeline import Timeline, interleave
from .waiting import Waiting


class Pricer:
    def __init__(self, timeline: Timeline, waiting: Waiting, excess: Excess) -> None:
        self.timeline, self.waiting, self.excess = timeline, waiting, excess
        self._replay = Replay(timeline, waiting, excess.exposed[1::2], excess.unseen)
        self._pool = find_pool(timeline, waiting)
        self._total = excess.total()
        # Other lanes' transfers that a lane's absence held up, ordered for searching.
        held = np.flatnonzero(excess.owner != timeline.piece_lane)
        when = timeline.on_axis(excess.owner[held], timeline.piece_end[held])
        self._held, self._held_at = held[np.argsort(when)], np.sort(when)

    def gain(self, saved: Array) -> float:
        """How much sooner the job would have ended with each piece shorter by `saved`."""
        gain = self._replay.gain(saved)
        if self._pool.any():
            # A slow message holds its worker up, whichever end it shows at.
            timeline, peer = self.timeline, self.waiting.peer
            theirs = self._pool[timeline.piece_lane] | interleave(
                False, (peer >= 0) & self._pool[peer]
            )
            freed = saved * np.repeat(timeline.weight, 2) @ theirs
            gain = max(gain, float(freed / self._pool.sum()))
        return gain

    def _absences(self, region: Region) -> Array:
        pieces, lane = region.pieces, region.series.lane
        lanes = np.full(len(region.first), lane)
        low = np.searchsorted(self._held_at, self.timeline.on_axis(lanes, region.starts))
        high = np.searchsorted(self._held_at, self.timeline.on_axis(lanes, region.ends + 1e-3))
        held = [self._held[a:b] for a, b in zip(low, high, strict=True) if b > a]
        return np.concatenate([pieces[self.excess.owner[pieces] == lane], *held])

    def _saving(self, region: Region) -> tuple[Array, Array, Array]:
        """A region's pieces, what each would save, and the most that each can."""
        series, excess = region.series, self.excess
        pieces = self._absences(region) if series.channel.is_absence else region.pieces
        amount = excess.of(series.channel, pieces)
        most = amount if series.channel == Channel.SURPLUS else self._total[pieces]
        if series.measured is not None:
            # The series says how much of each block's time is this region's.
            block = np.searchsorted(series.first, pieces, "right") - 1
            time = amount + excess.expected(series.channel, pieces)
            whole = np.maximum(series.expected + series.measured, 1e-30)
            if region.is_shared:
                amount = time * (series.excess / whole)[block]
            else:
                amount = amount + time * ((series.excess - series.measured) / whole)[block]
            most = np.maximum(most, amount)
        gain = np.minimum(amount, most).clip(min=0)
        # Counting only the pieces above their baseline would add their noise.
        return pieces, gain * np.clip(amount.sum() / max(gain.sum(), 1e-12), 0, 1), most

    def savings(self, regions: list[Region]) -> Array:
        """What each piece would save with the regions at their baseline."""
        total, surplus = np.zeros((2, len(self._total)))
        limit = self._total.clip(min=0)
        for layer in {(region.series.channel, region.is_shared) for region in regions}:
            saved = np.zeros(len(total))
            for region in regions:
                if (region.series.channel, region.is_shared) == layer and len(region.first):
                    pieces, gain, most = self._saving(region)
                    saved[pieces] = np.maximum(saved[pieces], gain)
                    if layer[0] != Channel.SURPLUS:
                        limit[pieces] = np.maximum(limit[pieces], most)
            if layer[0] == Channel.SURPLUS:
                surplus += saved
            else:
                total += saved
        return np.asarray(np.minimum(total, limit) + surplus)
