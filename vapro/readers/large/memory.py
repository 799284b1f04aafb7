"""Cuts a large job that a reader gave whole into windows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from vapro_analysis.model.columns import Array, label, occurrence, run_starts
from vapro_analysis.model.job import Events, Job, Kind, Pattern, Rank
from vapro_analysis.model.window import Log, Readings, Window

from ..rows import take
from . import sizes
from .balance import Balance, Turns
from .building import WindowBuilder, as_copies

LAST_EVENTS = 256


@dataclass(frozen=True)
class HeldWindow:
    """It holds only its own events, so a worker is sent no others."""

    span: tuple[float, float]
    window: Window

    def read(self) -> Window:
        held = self.window

        def copied(log: Log) -> Log:
            return {name: each.copy() for name, each in log.items()}

        readings = [
            Readings(copied(r.samples), copied(r.gauges), {n: copied(v) for n, v in r.logs.items()})
            for r in held.readings
        ]
        events = replace(held.events, **copied(vars(held.events)))
        links = replace(held.links, **copied(vars(held.links)))
        return Window(events, links, held.rank_bounds.copy(), readings, held.follows_hole)


def _landmarks(rank: Rank, ranks: int) -> tuple[Array, Array]:
    """Moments that the ranks share, each with a key: the ends of collectives, or else of steps."""
    events, links = rank.events, rank.links
    is_shared = (links.pattern == Pattern.ALL) & (links.members >= ranks) & (links.done >= 0)
    if np.count_nonzero(is_shared) > len(events) / 1000:
        shared = links.take(np.flatnonzero(is_shared))
        shared = shared.take(np.argsort(events.start[shared.post], kind="stable"))
        turn = occurrence(label(shared.group, shared.tag))
        return shared.group * 1_000_003 + shared.tag * 1_000_000_007 + turn, events.end[shared.done]
    stepped = np.flatnonzero(~np.isnan(events.step))
    lasts = stepped[np.roll(run_starts(events.step[stepped]), -1)]
    steps = events.step[lasts]
    return (steps * 1000).astype(np.int64) * 1_000_003 + occurrence(label(steps)), events.end[lasts]


def _start_s(rank: Rank) -> float:
    starts = rank.events.end[rank.events.kind == Kind.START]
    return float(starts[0]) if len(starts) else np.nan


def _cuts(ranks: list[Rank], windows: int) -> Array:
    """For each rank, the times after which its windows begin."""
    planner = sorted(ranks, key=lambda rank: len(rank.events))[len(ranks) // 2]
    keys, times = _landmarks(planner, len(ranks))
    keys, times = keys[np.argsort(times)], np.sort(times)
    # Each rank's clock, as pairs of its own time and the planner's.
    clocks = []
    for rank in ranks:
        own_keys, own_times = _landmarks(rank, len(ranks))
        _, theirs, own = np.intersect1d(keys, own_keys, return_indices=True)
        lead = np.nan_to_num(_start_s(rank) - _start_s(planner))
        pairs = (np.sort(own_times[own]), np.sort(times[theirs])) if len(own) else ([lead], [0.0])
        clocks.append(np.array(pairs))
    ends = np.concatenate(
        [
            rank.events.end - np.interp(rank.events.end, own, own - theirs)
            for rank, (own, theirs) in zip(ranks, clocks, strict=True)
        ]
    )
    shares = np.arange(1, windows) / windows
    cuts, latest = np.split(np.quantile(ends, np.append(shares, shares + sizes.REACH / windows)), 2)
    following = np.append(times, np.inf)[np.searchsorted(times, cuts)]
    cuts = np.unique(np.where(following <= latest, following, cuts))
    found = []
    for own, theirs in clocks:
        at = np.searchsorted(theirs, cuts).clip(max=len(own) - 1)
        between = cuts + np.interp(cuts, theirs, own - theirs)
        found.append(np.maximum.accumulate(np.where(theirs[at] == cuts, own[at], between)))
    return np.array(found)


def _split(values: Array, windows: int) -> list[Array]:
    """The rows of each window, given each row's."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.searchsorted(values[order], np.arange(1, windows)))


def _split_log(log: Log, cuts: Array, *, has_totals: bool = False) -> list[Log]:
    if not log:
        return [{}] * (len(cuts) + 1)
    parts = _split(np.searchsorted(cuts, log["time"]), len(cuts) + 1)
    if has_totals:
        parts = [np.union1d(rows, (rows[:1] - 1).clip(min=0)) for rows in parts]
    return [take(log, rows) if len(rows) else {} for rows in parts]


def _add_rank(rank: Rank, cuts: Array, builders: list[WindowBuilder]) -> None:
    events, links, opens = rank.events, rank.links, run_starts(rank.events.thread)
    # A thread's events stay in order, even where rounding has swapped their ends.
    thread_base = np.cumsum(opens) * len(builders)
    window = np.maximum.accumulate(thread_base + np.searchsorted(cuts, events.end)) - thread_base
    is_cut = np.append(run_starts(window)[1:] & ~opens[1:], False)
    samples, gauges = _split_log(rank.samples, cuts), _split_log(rank.gauges, cuts, has_totals=True)
    logs = {name: _split_log(log, cuts) for name, log in rank.logs.items()}
    parts = zip(
        _split(window, len(builders)), _split(window[links.post], len(builders)), strict=True
    )
    for number, (own, own_links) in enumerate(parts):
        copies = own[(own > 0) & is_cut[own - 1]] - 1
        rows = np.sort(np.append(own, copies))
        part, ends = events.take(rows), links.take(own_links)
        as_copies(part, np.searchsorted(rows, copies))
        is_done = (ends.done >= 0) & (window[ends.done] == number)
        ends.post = np.searchsorted(rows, ends.post)
        ends.done = np.where(is_done, np.searchsorted(rows, ends.done), -1)
        own_logs = {name: each[number] for name, each in logs.items() if each[number]}
        readings = Readings(samples[number], gauges[number], own_logs)
        builders[number].add(part, ends, np.array([len(rows)]), [readings])


def _last_events(rank: Rank, count: int) -> Rank:
    is_last = np.roll(rank.events.thread, -count) != rank.events.thread
    is_last[-count:] = True
    moved = np.append(np.where(is_last, np.cumsum(is_last) - 1, -1), -1)
    links = rank.links.take(is_last[rank.links.post])
    links.post, links.done = moved[links.post], moved[links.done]
    events = rank.events.take(is_last)
    return replace(rank, events=events, links=links, samples={}, gauges={}, logs={})


def cut_job(job: Job) -> Job:
    """A small job, and one that has windows, is left as it is."""
    events = sum(len(rank.events) for rank in job.ranks)
    if job.windows or not sizes.is_large(events):
        return job
    cuts = _cuts(job.ranks, sizes.window_count(len(job.ranks), events))
    windows = cuts.shape[1] + 1
    types = Events.join([rank.events.take(np.zeros(0, int)) for rank in job.ranks])
    builders = [WindowBuilder(events // windows, types) for _ in range(windows)]
    for rank, own_cuts in zip(job.ranks, cuts, strict=True):
        _add_rank(rank, own_cuts, builders)
    first = job.ranks[0].events
    edges = np.clip([-np.inf, *cuts[0], np.inf], first.start.min(), first.end.max()).tolist()
    balance, turns = Balance(), Turns()
    for builder, begin, end in zip(builders, edges, edges[1:], strict=False):
        window = builder.window()
        if not len(window.events):  # many events ended at the moment of a cut
            continue
        own_balance, own_turns = Balance.of(window.links, window.events), Turns.of(window.links)
        window = balance.settle(turns.settle(window))
        job.windows.append(HeldWindow((begin, end), window))
        balance, turns = balance + own_balance, turns + own_turns
    count = max(min(LAST_EVENTS, sizes.WINDOW_EVENTS // len(job.ranks) // 4), 1)
    job.ranks = [_last_events(rank, count) for rank in job.ranks]
    return job
