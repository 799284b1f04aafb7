"""Opens a large event table as a job with windows, without holding it in memory.

Its rows may come in any order, so they pass through temporary files. One pass saves each batch,
sorted by tick. A second gathers each window's rows from all batches, and lays them out.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, run_starts
from vapro_analysis.model.job import Events, Job, Site

from ....errors import InputError
from ....workers import spread
from ...large import sizes
from ...large.balance import Balance, Turns
from ...large.building import NO_LINKS
from ...large.scratch import Scratch, Stored
from ...missing import note_missing
from ..clocks import zero_as_unix_time
from ..columns import meaning
from ..events import BLOCKING, STEP_WAIT
from ..evidence import TOTALS
from ..job import MAX_MISSING, add_totals, table_rank
from ..parts import Part, scratch_for
from ..rows import check_span
from .pieces import Pieces, save_part
from .ticks import Ticker, added, without_steps
from .windows import Laid, Rules, Stretch, TableWindow, lay_window

# Steps are no use if one holds this many windows' rows.
TOO_LARGE = 2


def _scratch(parts: list[Part]) -> Scratch:
    is_file = not isinstance(parts[0].source, pd.DataFrame)
    return scratch_for(Path(parts[0].cells.source).parent if is_file else Path.cwd())


def _saved(tickers: list[Ticker], scratch: Scratch) -> Pieces:
    pieces = Pieces()
    for batches in spread(partial(save_part, scratch), list(enumerate(tickers)), "Reading"):
        for batch in batches:
            pieces.add(batch)
    return pieces


def _pieces(parts: list[Part], columns: Mapping[str, str], scratch: Scratch) -> Pieces:
    tickers, rows = [Ticker(part, columns) for part in parts], sum(part.rows for part in parts)
    headers = next(parts[0].batches(columns, ("step",))).columns
    if any((meaning(header) or ("",))[0] == "step" for header in headers):
        pieces = _saved(tickers, scratch)
        if pieces.step_order and pieces.step_order.goes_up(pieces.has_blank_steps):
            markers = np.concatenate(pieces.markers)
            largest = np.unique(markers, return_counts=True)[1].max() / len(markers) * rows
            if largest < TOO_LARGE * sizes.window_events(len(pieces.ranks)):
                return pieces
        pieces.remove()
    return _saved(without_steps(tickers, sizes.window_count(1, rows)), scratch)


def _rules(pieces: Pieces, scratch: Scratch, source: str, job: Job) -> Rules:
    epoch_ns, span_s = None, 0.0
    if len({each.dtype.kind for each in pieces.starts}) > 1:
        raise InputError(
            f"{source}: the rows do not all give `start` in the same way; use one format in all of "
            "them"
        )
    if pieces.starts:
        starts = np.concatenate(pieces.starts)
        epoch_ns = int(starts.min()) if starts.dtype.kind == "i" else None
        span_s = float(np.ptp(starts)) / (1 if epoch_ns is None else 1e9)
        job.epoch = zero_as_unix_time(starts.min()) if epoch_ns is None else epoch_ns / 1e9
    check_span(pieces.longest_s, span_s, source)
    job.gaps_are_waits = len(pieces.ranks) > 1 and not pieces.talks
    members = np.bincount(pieces.members >> 32, minlength=len(pieces.values["group"]))
    sites, step_wait_site = pieces.values["site"], None
    if job.gaps_are_waits and pieces.step_order and pieces.starts:
        step_wait_site = sites.setdefault((STEP_WAIT, BLOCKING), len(sites))
        members[0] = len(pieces.ranks)
    job.sites, job.paths = [Site(name) for name, _ in sites], list(pieces.values["path"])
    by_step = bool(pieces.step_order and pieces.step_order.is_shuffled)
    no_path = job.paths.index("")
    return Rules(
        scratch, pieces.pieces, pieces.ranks, members, no_path, epoch_ns, by_step, step_wait_site
    )


class _Carrier:
    """Takes the windows in order, and tells each how things stood when it began."""

    def __init__(self, rules: Rules, has_starts: bool) -> None:
        self.rules, self.has_starts, ranks = rules, has_starts, len(rules.ranks)
        self.windows: list[TableWindow] = []
        self.host, self.role = np.full((2, ranks), -1)
        # For each thread so far: rank << 32 | thread, its last event, and the shift of its times.
        self.keys, self.shift = np.zeros(0, np.int64), np.zeros(0)
        self.lasts: Events | None = None
        self._totals = {name: np.zeros(ranks) for name in TOTALS}
        self._balance, self._turns = Balance(), Turns()

    def _shifts(self, laid: Laid, place: Array, previous: Events) -> Array:
        goes_on, shift = place >= 0, np.append(self.shift, 0)[place]
        overlap = previous.end - (laid.begins + shift)
        # Rows without starts follow each other, and so do steps whose clock was set back.
        follows = goes_on & ((overlap > laid.step_s) | (not self.has_starts))
        return np.where(follows, previous.end - laid.begins, shift)

    def add(self, laid: Laid) -> None:
        keys = laid.rank << 32 | laid.lasts.thread
        place = pd.Index(self.keys).get_indexer(pd.Index(keys))
        known = self.lasts or laid.lasts
        previous = known.take(place.clip(min=0))
        shift = self._shifts(laid, place, previous)
        threads = {"rank": laid.rank, "events": laid.counts, "shift": shift}
        threads |= {"goes_on": (place >= 0).astype(np.int8), **vars(previous)}
        threads |= {name: total[laid.rank] for name, total in self._totals.items()}
        stored = Stored.write(self.rules.scratch, f"threads-{len(self.windows)}", threads)

        lasts = laid.lasts
        lasts.start, lasts.end = lasts.start + shift, lasts.end + shift
        own = laid.rank == laid.rank[0]
        begin = self.windows[-1].span[1] if self.windows else float(laid.begins[own].min())
        span = begin, max(float(lasts.end[own].max()), begin)
        carried = self._balance, self._turns
        ranks = len(self.rules.ranks)
        self.windows.append(TableWindow(span, ranks, laid.events, laid.links, stored, *carried))

        self._balance, self._turns = self._balance + laid.balance, self._turns + laid.turns
        for name, total in laid.totals.items():
            self._totals[name] += np.bincount(laid.rank, total, ranks)
        is_new = run_starts(laid.rank) & (self.host[laid.rank] < 0)
        self.host[laid.rank[is_new]] = laid.host[is_new]
        self.role[laid.rank[is_new]] = laid.role[is_new]
        self.keys, newest = np.unique(np.append(keys, self.keys), return_index=True)
        self.lasts = Events.join([lasts, known]).take(newest)
        self.shift = np.append(shift, self.shift)[newest]

    def add_ranks(self, job: Job, values: dict[str, dict[str, int]]) -> None:
        assert self.lasts is not None
        hosts, roles = list(values["host"]), list(values["role"])
        edges = np.searchsorted(self.keys >> 32, np.arange(len(self.rules.ranks) + 1))
        for place, number in enumerate(self.rules.ranks.tolist()):
            events = self.lasts.take(np.arange(edges[place], edges[place + 1]))
            texts = hosts[self.host[place]], roles[self.role[place]]
            job.ranks.append(table_rank(number, *texts, self.has_starts, events, NO_LINKS))


def read_large_table(parts: list[Part], columns: Mapping[str, str]) -> Job | None:
    """None for a table that is small enough to read whole."""
    if not sizes.is_large(sum(part.rows for part in parts)):
        return None
    parts = [part for part in parts if part.rows]
    job, scratch = Job(), _scratch(parts)
    pieces = _pieces(parts, columns, scratch)
    if not pieces.pieces:
        return None
    rules = _rules(pieces, scratch, parts[0].cells.source, job)
    bounds, ahead = pieces.bounds(sizes.window_count(len(pieces.ranks), sum(pieces.weights)))
    stretches = [Stretch(n, bounds[n], bounds[n + 1], ahead[n + 1]) for n in range(len(bounds) - 1)]
    carrier = _Carrier(rules, bool(pieces.starts))
    calls, enclosing, gaps_s, timed_s = np.zeros(0), 0, 0.0, 0.0
    for laid in spread(partial(lay_window, rules), stretches, "Sorting"):
        carrier.add(laid)
        calls, enclosing = added(calls, laid.calls), enclosing + laid.enclosing
        gaps_s, timed_s = gaps_s + laid.gaps_s, timed_s + laid.timed_s
    pieces.remove()
    carrier.add_ranks(job, pieces.values)
    add_totals(job, calls, enclosing, gaps_s, timed_s)
    note_missing(job, min(job.ranks[-1].number, MAX_MISSING))
    job.windows = list(carrier.windows)
    return job
