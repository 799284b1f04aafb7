"""The rank waited for its other threads: OpenMP's, a BLAS library's, or its own.

Either one of them lost its core, or the work was split unevenly among them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, ratio
from ..model.sightings import Seen, Stack, Workers
from .code import MIN_SAMPLES, Tally, tally
from .competitors import between
from .evidence import CAUSE_SHARE, SIGHTED_RANKS, Diagnosis, Evidence

# Waiting for a thread is time on the CPU or asleep, unless an OpenMP region measured it.
CHANNELS = (Channel.QUEUED, Channel.RUNNING, Channel.BLOCKED)
# A thread that wants its core for less of the time is a helper, which nobody need wait for.
BUSY_SHARE = 0.4
OPENMP_RUNTIME = re.compile(r"lib(g|i)?omp|libgomp/|/kmp_")
UNEVEN = (
    "Split this region's work more evenly among the threads, as with schedule(dynamic). If it is "
    "even, check whether one of their cores is slower."
)


@dataclass
class HeldWorker:
    thread: int
    core: int


def _queued_s(evidence: Evidence, rank: int, workers: Workers, cells: Array) -> Array:
    """Each row's waiting that fell into the cells, if it was spread like the rank's excess."""
    start, end = (evidence.ledger_time(rank, each) for each in (workers.start, workers.end))
    excess = np.maximum(evidence.ledger.excess[evidence.channel][rank], 0)
    inside, in_all = (
        between(evidence, rank, each, start, end) for each in (excess * cells, excess)
    )
    return np.asarray(workers.queued_s * ratio(inside, in_all))


def _rate(evidence: Evidence, cells: Array) -> float:
    """The share of the cells' time in which a rank's worst thread waited for its core."""
    queued_s = length_s = 0.0
    for rank, sightings, bins in evidence.sightings_in(cells, evidence.ledger.busy):
        workers = sightings.workers
        worst = workers.take(np.unique(workers.end, return_index=True)[1])
        is_inside = evidence.lies_in(rank, bins, worst.start)
        queued_s += worst.queued_s[is_inside & evidence.lies_in(rank, bins, worst.end)].sum()
        length_s += (evidence.ledger.end - evidence.ledger.start)[rank, bins].sum()
    return queued_s / length_s if length_s else 0.0


def held_worker(evidence: Evidence) -> HeldWorker | None:
    """A busy thread of the main culprit, on another core, whose waiting explains the excess."""
    if evidence.channel not in CHANNELS or not evidence.has("core"):
        return None
    ledger = evidence.ledger
    lost = evidence.fault.cells.dense(ledger.ranks, ledger.bins)
    if not (main := next(evidence.sightings_in(evidence.inside, lost), None)):
        return None
    rank, sightings, bins = main
    workers, own = sightings.workers, evidence.of_rank(rank)
    is_busy = workers.cpu_s + workers.queued_s >= BUSY_SHARE * (workers.end - workers.start)
    workers = workers.take(is_busy & (workers.core != np.round(own.median("core", "core.rows"))))
    if not len(workers):
        return None
    queued = _queued_s(evidence, rank, workers, evidence.inside[rank])
    threads, index = np.unique(workers.thread, return_inverse=True)
    totals = np.bincount(index, queued)
    # A measured wait needs no control.
    controls = [] if evidence.channel is Channel.QUEUED else evidence.controls
    if not controls and evidence.channel is not Channel.QUEUED:
        return None
    usual = max((_rate(evidence, each) for each in controls), default=0.0)
    usual_s = usual * (ledger.end - ledger.start)[rank, bins].sum()
    if totals.max() - usual_s < 2 * CAUSE_SHARE * own.excess:
        return None
    its_own = queued * (index == totals.argmax())
    return HeldWorker(
        int(threads[totals.argmax()]), int(np.bincount(workers.core, its_own).argmax())
    )


def _is_at_a_barrier(stack: Stack) -> bool:
    """Whether the thread is in OpenMP's runtime, and not in code that the runtime called."""
    outside_libc = (frame for frame in stack if not (frame.file or "").startswith("libc."))
    return any(OPENMP_RUNTIME.search(frame.file or "") for frame in islice(outside_libc, 1))


def _barrier_s(profile: Tally) -> float:
    return sum(seconds for stack, seconds in profile.seconds.items() if _is_at_a_barrier(stack))


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel not in (Channel.RUNNING, Channel.BLOCKED):
        return None
    seen = Seen.ON_CPU, Seen.ASLEEP
    inside = tally(evidence, evidence.inside, seen)
    if sum(n for stack, n in inside.samples.items() if _is_at_a_barrier(stack)) < MIN_SAMPLES:
        return None
    controls = [tally(evidence, each, seen) for each in evidence.controls]
    rates = [_barrier_s(each) / each.expected_s for each in controls if each.expected_s]
    extra_s = _barrier_s(inside) - max(rates, default=np.inf) * inside.expected_s
    sighted = min(len(evidence.fault.ranks), SIGHTED_RANKS)
    if extra_s < 2 * CAUSE_SHARE * evidence.fault.per_rank * sighted:
        return None
    line = "the main thread waited at OpenMP barriers, though no other thread had lost its core"
    return Diagnosis("more_work", "medium", [line], UNEVEN, kind="imbalance")
