"""The rank waited for its next batch. What its workers did meanwhile says what would help."""

from __future__ import annotations

import math

import numpy as np

from ..model.channels import Channel
from ..model.wording import duration
from .evidence import Diagnosis, Evidence

NO_WORKERS = (
    "Load batches ahead of the step: give the DataLoader workers (num_workers, "
    "persistent_workers), or prefetch in a thread. If it has them, check the storage of {hosts}."
)
MORE_WORKERS = "More workers would help: give the DataLoader {count} (num_workers)."
NEEDS_CORES = (
    "More workers will not help, because the workers already wait for cores on {hosts}. Give the "
    "job more cores (srun --cpus-per-task), or make loading cheaper."
)
NEEDS_STORAGE = (
    "The workers wait for storage. Copy the data to a local disk of {hosts}, or pack small files "
    "into large ones. More workers (num_workers) help only if the storage can serve more at once."
)
ARRIVES_LATE = (
    "The workers are mostly idle, so more will not help. Keep them between epochs "
    "(persistent_workers), raise prefetch_factor, and check whether the batches are very large."
)
# Workers that lose this share of their time to one thing are starved of it.
STARVED_SHARE = 0.3
# Handing a batch over makes a few small reads. Loading from files reads more than this.
FROM_FILES_BYTES = 4096
# Workers that have kept up are busy for less than this share of the time, all of them together.
IDLE_LOAD = 0.5


def _advice(evidence: Evidence, on_cpu: float, queued: float) -> str:
    if queued >= STARVED_SHARE:
        return NEEDS_CORES
    reads_files = evidence.mean("workers.read_bytes", "workers.batches") > FROM_FILES_BYTES
    if reads_files and 1 - on_cpu - queued >= 2 * STARVED_SHARE:
        return NEEDS_STORAGE
    # Batches arrive in lumps, so the whole window counts, and not only the steps that waited.
    ledger, (first, stop) = evidence.ledger, evidence.fault.window
    window = np.zeros_like(evidence.inside)
    window[evidence.is_culprit, first:stop] = True
    fetch_s, total_s = evidence.total("workers.fetch_s", window), ledger.total()[window].sum()
    if fetch_s < IDLE_LOAD * total_s:
        return ARRIVES_LATE
    needed = math.ceil(fetch_s / max(ledger.busy[window].sum(), 1e-9))
    return MORE_WORKERS.format(count=f"at least {max(needed, 2):,}")


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.INPUT:
        return None
    is_waste, waited = evidence.fault.kind == "waste", evidence.for_each_rank(evidence.excess)
    lines = [f"waiting for batches took {'' if is_waste else 'an extra '}{waited}"]
    if not evidence.total("workers.fetch_s"):
        return Diagnosis("data_loading", "high", lines, NO_WORKERS)
    now = evidence.mean("workers.fetch_s", "workers.batches")
    before = evidence.mean("workers.fetch_s", "workers.batches", evidence.elsewhere)
    usual = f" (usually {duration(before)})" if not is_waste and before > 0 else ""
    on_cpu = evidence.mean("workers.cpu_s", "workers.fetch_s")
    queued = min(evidence.mean("workers.runqueue_s", "workers.fetch_s"), 1)
    waiting = f" and {queued:.0%} waiting for a CPU" if queued >= STARVED_SHARE / 3 else ""
    lines.append(
        f"a worker took {duration(now)} per batch{usual}, and spent {on_cpu:.0%} of that on the "
        f"CPU{waiting}"
    )
    return Diagnosis("data_loading", "high", lines, _advice(evidence, on_cpu, queued))
