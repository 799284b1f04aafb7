"""Divides each rank's steps into phases, for the table of steps and for the timeline."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..model.columns import Array, group_sum, label, latest, one_of_each
from ..model.job import CATEGORY_OF_KIND, COMMUNICATION, Job, Kind
from ..model.ledger import Ledger
from ..model.timeline import Timeline, interleave

PHASES = (
    *("input", "forward", "backward", "optimizer", "checkpoint", "compilation"),
    *("communication", "other"),
)
KEYS = ["step", "rank"]
COLUMNS = [*KEYS, "duration", *PHASES]
OTHER = PHASES.index("other")


def phase_of_pieces(timeline: Timeline) -> Array:
    """Indices into PHASES. Time belongs to the phase that ends next, if none begins before that.

    So an optimizer's closure keeps its own forward and backward pass, and the update that follows
    them is the optimizer's.
    """
    sites, events = timeline.job.sites, timeline.events
    of_site = np.array([PHASES.index(s.phase) if s.phase in PHASES else OTHER for s in sites])
    ends = np.array([site.operation == "phase_end" for site in sites])[events.site]
    phase = of_site[events.site]
    is_edge = (phase != OTHER) & (events.kind == Kind.MARK)
    last = len(events) - 1
    edge = np.minimum(last - latest(is_edge[::-1])[::-1], last)
    is_inside = is_edge[edge] & ends[edge] & (timeline.thread[edge] == timeline.thread)
    around = np.where(is_inside, phase[edge], OTHER)
    own = np.select(
        [
            CATEGORY_OF_KIND[events.kind] == COMMUNICATION,
            events.kind == Kind.INPUT,
            phase != OTHER,
        ],
        [PHASES.index("communication"), PHASES.index("input"), phase],
        around,
    )
    if timeline.job.gaps_are_waits:
        around = np.full(len(events), PHASES.index("communication"))
    return interleave(around, own)


def _of_window(timeline: Timeline) -> pd.DataFrame:
    events = timeline.events
    step = np.repeat(events.step, 2)
    is_counted = timeline.in_scope & timeline.for_pieces(timeline.active) & np.isfinite(step)
    is_counted &= interleave(True, events.kind != Kind.HOLE)
    step, rank = step[is_counted].astype(np.int64), timeline.piece_rank[is_counted]
    row = label(step, rank)
    example = one_of_each(row)
    cell = row * len(PHASES) + phase_of_pieces(timeline)[is_counted]
    seconds = group_sum(cell, timeline.piece_length[is_counted], len(example) * len(PHASES))
    table = pd.DataFrame(seconds.reshape(-1, len(PHASES)), columns=PHASES)
    numbers = np.array([each.number for each in timeline.job.ranks])
    return table.assign(step=step[example], rank=numbers[rank[example]])


def _timelines(job: Job) -> Iterator[Timeline]:
    if job.windows:
        windows = (source.read() for source in job.windows)
        yield from (Timeline.of(job, window) for window in windows if len(window.events))
    elif any(np.isfinite(rank.events.step).any() for rank in job.ranks):
        yield Timeline.of(job)


def step_table(job: Job) -> pd.DataFrame:
    """Seconds for each step and rank whose events were kept. The phases add up to `duration`."""
    parts = [part for each in _timelines(job) if len(part := _of_window(each))]
    if not parts:
        return pd.DataFrame(columns=COLUMNS)
    table = pd.concat(parts).groupby(KEYS, as_index=False).sum()
    if table.optimizer.any():  # what follows the last update is no step
        table = table[table.step <= table.step[table.optimizer > 0].max()].reset_index(drop=True)
    return table.assign(duration=table[list(PHASES)].sum(axis=1))[COLUMNS]


def step_times(job: Job, ledger: Ledger) -> Array:
    """How long each step took on a typical rank. In a long job, steps get their bin's mean."""
    if not job.windows and not job.needs_summaries:
        return np.asarray(step_table(job).groupby("step").duration.median(), float)
    reached = np.fmax.accumulate(ledger.last_step)
    count = np.diff(np.nan_to_num(reached, nan=-1), prepend=-1).astype(np.int64)
    # A bin in which no step ends gives its time to the next one.
    elapsed = np.cumsum(np.median(ledger.total(), axis=0))[count > 0]
    return np.repeat(np.diff(elapsed, prepend=0) / count[count > 0], count[count > 0])
