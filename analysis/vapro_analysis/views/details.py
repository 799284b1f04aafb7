"""Looks at the faults in one window, piece by piece: what they cost, and where in the code."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..cost.pricing import Pricer
from ..ledger.bins import Bins, cut_bins
from ..ledger.pieces import Pieces
from ..ledger.windows import MAX_LEDGER_BINS, WindowJudge
from ..model.channels import Channel
from ..model.columns import Array, group_sum, ranges, ratio
from ..model.fault import Cells, Fault
from ..model.job import IO
from ..model.result import Awaited, Repeats
from ..model.timeline import event_of, of_events
from ..model.window import WindowSource
from ..settings import Settings
from .links import bad_ends
from .repeats import awaited_threads, repeats_of, who_waited
from .spike_runs import SpikeRuns

# In the ledger's wide bins, spikes look like a lasting change. They are spikes if this share of
# the excess is in under this share of the narrow bins.
IN_SPIKES, SPIKE_BINS = 0.7, 0.6


@dataclass
class Details:
    gain: float
    gain_alone: float
    site: str
    slowdown: float
    file: tuple[str, float] | None  # with the most of an IO fault, and its share
    culprits: Array
    spikes: SpikeRuns | None  # None if the fault is a lasting one here
    bin_s: float  # how exact the spikes' times are
    repeats: Repeats | None


@dataclass
class WindowDetails:
    faults: list[Details | None]  # None for one with nothing in the window
    gain: float  # without all faults and noise
    heaviest: Repeats | None


def _slowdown(pieces: Pieces, fault: Fault, saved: Array, during: Array) -> float:
    timeline, channel = pieces.observation.timeline, fault.channel
    expected = (
        pieces.expected + pieces.not_judged * (channel.is_measured or fault.is_growth)
    ) * during
    # A lost core or a pause has nothing to do with the code that it interrupts.
    if channel.is_measured or channel is Channel.BLOCKED or fault.is_growth or fault.is_save:
        lost = saved @ during
        return float(1 + ratio(lost, expected.sum() - lost * fault.is_growth))
    # The states that hold the loss are the affected ones. The others would dilute the slowdown.
    state = timeline.states.index
    expected *= timeline.category == channel.category
    loss, usual = group_sum(state, saved * during), group_sum(state, expected)
    affected = (loss * usual.sum() >= 0.25 * loss.sum() * usual)[state] & during
    if fault.is_intermittent:
        affected &= saved >= 0.25 * np.average(saved, weights=saved + 1e-30)
    # The search may find a normal speed above the baseline's, and the loss is counted from that.
    under_baseline = min((pieces.excess.get(channel, saved) - saved) @ affected, 0)
    return float(1 + ratio(saved @ affected, expected @ affected + under_baseline))


def _file(pieces: Pieces, saved: Array) -> tuple[str, float] | None:
    timeline = pieces.observation.timeline
    on_file = group_sum(timeline.events.path + 1, of_events(saved))[1:]
    if not on_file.any():
        return None
    return timeline.job.paths[int(np.argmax(on_file))], float(on_file.max() / saved.sum())


def _spike_runs(bins: Bins, cells: Cells, saved: Array) -> SpikeRuns:
    """Each cell is placed at the piece that lost most in it."""
    timeline = bins.timeline
    lost = bins.sum_by_thread(saved)
    cell_of = np.full((len(timeline.job.ranks), bins.count), -1)
    cell_of[cells.rank, cells.bin] = np.arange(len(cells))
    thread, column = np.nonzero((lost > 0) & (cell_of[timeline.thread_rank] >= 0))
    first = bins.first[thread, column]
    stop = np.maximum(bins.first[thread, column + 1], first + 1)
    piece = ranges(first, stop)
    cell = np.repeat(cell_of[timeline.thread_rank[thread], column], stop - first)
    order = np.lexsort((saved[piece], cell))
    worst = np.full(len(cells), -1)
    worst[cell[order]] = piece[order]
    cells, worst = cells.take(worst >= 0), worst[worst >= 0]
    step = timeline.events.step[event_of(worst)]
    return SpikeRuns.of(cells, timeline.piece_start[worst], timeline.piece_end[worst], step)


class _Examiner:
    def __init__(self, pieces: Pieces, bins: Bins, settings: Settings, is_coarse: bool) -> None:
        self.pieces, self.bins, self.settings = pieces, bins, settings
        self.observation, self.timeline = pieces.observation, pieces.observation.timeline
        self.pricer, self.awaited = Pricer(pieces, bins), awaited_threads(self.observation)
        self.narrow = bins
        if is_coarse:
            self.narrow = cut_bins(
                self.timeline, pieces.expected, pieces.not_judged, MAX_LEDGER_BINS
            )

    def savings(self, faults: list[Fault]) -> Array:
        parts = [part for fault in faults for part in fault.with_side_effects() if len(part.cells)]
        saved = np.zeros(len(self.pieces.expected))
        for part in parts:
            saved += self.pricer.savings(part.channel, part.cells)
        return saved

    def _saves(self, fault: Fault, during: Array) -> SpikeRuns:
        """Each save is one spike, on whichever channels its steps lost their time."""
        parts = Cells.join([part.cells for part in fault.with_side_effects()])
        lost = parts.dense(len(self.timeline.job.ranks), self.bins.count)
        cells = replace(fault.cells, seconds=lost[fault.cells.rank, fault.cells.bin])
        return _spike_runs(self.bins, cells, self.pieces.expected.clip(min=0) * during)

    def _spikes(self, fault: Fault, saved: Array, during: Array) -> SpikeRuns | None:
        if fault.is_save:
            return self._saves(fault, during)
        if self.narrow.count < 2 * self.bins.count:
            return _spike_runs(self.bins, fault.cells, saved) if fault.is_intermittent else None
        own = (
            during
            if fault.channel.is_measured
            else during & (self.timeline.category == fault.channel.category)
        )
        lost, expected = (
            self.narrow.sum(saved * during),
            self.narrow.sum(self.pieces.expected * own),
        )
        is_spike = lost > 2 * self.settings.spike_effect(fault.channel.category) * expected
        is_spike &= lost > np.average(lost, weights=lost + 1e-30) / 4
        are_few = is_spike.sum() < SPIKE_BINS * np.count_nonzero(expected)
        if fault.is_intermittent or (are_few and lost[is_spike].sum() > IN_SPIKES * lost.sum()):
            return _spike_runs(self.narrow, Cells.where(is_spike, lost), saved)
        return None

    def _awaited(self, fault: Fault, culprits: Array, inside: Array) -> list[Awaited]:
        """`inside` is 1 in the fault's cells."""
        cells = Cells.join([part.cells for part in fault.with_side_effects()])
        lost = group_sum(cells.rank, cells.seconds * np.isin(cells.rank, culprits), len(inside))
        meanwhile = self.bins.for_pieces(np.broadcast_to(inside.max(axis=0), inside.shape)) > 0
        return who_waited(self.observation, self.awaited, lost, of_events(meanwhile))

    def details(self, fault: Fault, of_faults: Array, of_all: Array) -> Details | None:
        """The arrays are what each piece lost to all faults, without and with the noise."""
        if (
            not len(fault.cells)
            or not (own := self.pricer.savings(fault.channel, fault.cells)).any()
        ):
            return None
        pieces, timeline, bins = self.pieces, self.timeline, self.bins
        saved = own + self.savings(fault.side_effects)
        gain = self.pricer.gain(saved)
        is_hidden = gain < 0.5 * fault.cells.worst_of_bins(bins.count).sum()
        inside = np.zeros((len(timeline.job.ranks), bins.count))
        inside[fault.cells.rank, fault.cells.bin] = 1
        during = bins.for_pieces(inside) > 0
        culprits = fault.ranks
        if fault.channel is Channel.TRANSFER:
            culprits = bad_ends(self.observation, saved, culprits)
        state = timeline.states.index
        worst = np.argmax(own * during * (state == np.argmax(group_sum(state, own * during))))
        spikes = self._spikes(fault, own, during)
        of_others = of_faults if fault.is_noise else of_faults - saved
        by_state = fault.channel is Channel.SURPLUS
        repeats = repeats_of(
            pieces, own * during, culprits, during, by_state=by_state, of_others=of_others
        )
        if repeats and not repeats.table.baseline.any():  # such as compilations
            repeats = None
        if repeats:
            repeats.awaited, repeats.spikes = self._awaited(fault, culprits, inside), spikes
        return Details(
            gain=gain,
            gain_alone=self.pricer.gain_alone(saved, of_all) if is_hidden else gain,
            site=timeline.name_of(int(worst)),
            slowdown=_slowdown(pieces, fault, saved if fault.is_save else own, during),
            file=_file(pieces, own) if fault.channel.category == IO else None,
            culprits=culprits,
            spikes=spikes if spikes else None,
            bin_s=timeline.length / self.narrow.count,
            repeats=repeats,
        )


def examine(
    judge: WindowJudge, pieces: Pieces, bins: Bins, faults: list[Fault], rest: list[Fault]
) -> WindowDetails:
    """The faults' bins are the window's own. The `rest` only count towards the whole cost."""
    nobody = np.zeros(0, np.int64)
    heaviest = repeats_of(pieces, pieces.expected, nobody, np.zeros(len(pieces.expected), bool))
    if not any(len(fault.cells) for fault in faults + rest):
        return WindowDetails([None] * len(faults), 0.0, heaviest)
    examiner = _Examiner(pieces, bins, judge.settings, is_coarse=2 * bins.count >= judge.bins)
    of_faults = examiner.savings([fault for fault in faults if not fault.is_noise])
    of_all = of_faults + examiner.savings([fault for fault in faults if fault.is_noise] + rest)
    details = [examiner.details(fault, of_faults, of_all) for fault in faults]
    return WindowDetails(details, examiner.pricer.gain(of_all), heaviest)


def examine_window(
    judge: WindowJudge, task: tuple[int, WindowSource, list[Fault], list[Fault]]
) -> WindowDetails:
    number, source, faults, rest = task
    return examine(judge, *judge.judge(judge.observe(source), number == 0), faults, rest)
