"""The time went on page faults: in the kernel, on the disk, or inside calls."""

from __future__ import annotations

from itertools import islice

import numpy as np

from ..model.channels import Channel
from ..waiting.off_cpu import SLOWEST_MINOR_FAULT_S, USUAL_MINOR_FAULT_S
from .counts import Counts
from .evidence import CAUSE_SHARE, Diagnosis, Evidence

PRESSURE = (
    "Check {hosts} for memory pressure and swapping. Also check whether the program frees large "
    "buffers and allocates them again."
)
CHURN = (
    "The program frees large buffers and allocates them again. Keep them, or let malloc keep them: "
    "set MALLOC_MMAP_MAX_=0 and MALLOC_TRIM_THRESHOLD_=-1."
)
BUFFERS = (
    "Messages arrive in memory that was not touched before. Keep the receive buffers from one step "
    "to the next, and check {hosts} for memory pressure."
)
LEAK = (
    "The program keeps taking new memory, and may run out of it. Look for a leak, or for a list or "
    "cache that only grows."
)
MIN_READINGS = 3
PAGE_BYTES = 4096
# No working disk takes longer for a page.
SLOWEST_PAGE_S = 0.2
# Only this many of a wide fault's ranks are looked at one by one.
MAX_RANKS = 64


def _are_mostly_extra(evidence: Evidence) -> bool:
    """A program that always faults has some to spare by chance."""
    return evidence.extra("minor_faults") >= max(evidence.total("minor_faults") / 2, 1)


def _slower_faults(evidence: Evidence) -> Diagnosis | None:
    """Where faults are what the kernel usually does for a rank, more kernel time is theirs too."""
    if _are_mostly_extra(evidence):
        return None
    price = evidence.mean("system_s", "minor_faults")
    usual = evidence.mean("system_s", "minor_faults", evidence.elsewhere)
    are_faults = usual <= USUAL_MINOR_FAULT_S and price <= SLOWEST_MINOR_FAULT_S
    explained_s = (price - usual) * evidence.total("minor_faults")
    if not (are_faults and explained_s >= 2 * CAUSE_SHARE * evidence.excess):
        return None
    line = (
        f"the usual page faults were slower: the kernel took {price * 1e6:.1f} microseconds "
        f"for each, against {usual * 1e6:.1f} at other times"
    )
    return Diagnosis("page_faults", "medium", [line], PRESSURE)


def _measured(evidence: Evidence) -> Diagnosis:
    is_waste = evidence.fault.kind == "waste"
    if not is_waste and (slower := _slower_faults(evidence)):
        return slower
    faults = evidence.total("minor_faults") if is_waste else evidence.extra("minor_faults")
    faults = max(faults if faults >= 1 else evidence.total("minor_faults"), 1)
    extra, took = "" if is_waste else "extra ", evidence.for_each_rank(evidence.excess)
    line = f"{faults:,.0f} {extra}page faults took {took}"
    return Diagnosis("page_faults", "high", [line], CHURN if is_waste else PRESSURE)


def _from_disk(evidence: Evidence) -> Diagnosis | None:
    faults, sleeps = evidence.extra("major_faults"), evidence.extra("voluntary_switches")
    if faults < max(CAUSE_SHARE * sleeps, evidence.excess / SLOWEST_PAGE_S):
        return None
    return Diagnosis(
        "page_faults", "high", [f"{faults:,.0f} more pages were read from disk"], PRESSURE
    )


def _kernel_s(evidence: Evidence) -> float:
    """The extra kernel time that extra faults account for, and that is in no other channel."""
    if not _are_mostly_extra(evidence):
        return 0.0
    faults, excess = evidence.extra("minor_faults"), evidence.ledger.excess
    # Samples span calls and computation alike, and all excess beside this may be the kernel's.
    others = {Channel.PAGING, Channel.RUNNING} - {evidence.channel}
    beside = sum(float(excess[each][evidence.inside].sum()) for each in others if each in excess)
    kernel = evidence.extra("system_s") - max(beside, 0)
    return kernel if kernel <= faults * SLOWEST_MINOR_FAULT_S else 0.0


def _in_kernel(evidence: Evidence, kernel_s: float) -> str:
    share = min(kernel_s / evidence.excess, 1)
    faults = evidence.extra("minor_faults")
    in_kernel = f"{share:.0%} of the extra time was spent in the kernel"
    return f"there were {faults:,.0f} extra page faults, and {in_kernel}"


def _on_the_cpu(evidence: Evidence) -> Diagnosis | None:
    if (kernel_s := _kernel_s(evidence)) >= 2 * CAUSE_SHARE * evidence.excess:
        return Diagnosis("page_faults", "high", [_in_kernel(evidence, kernel_s)], PRESSURE)
    counts = None if evidence.has("system_s") else Counts.of(evidence)
    if counts and (priced := counts.priced()) and priced[0].name.endswith("faults"):
        return Diagnosis("page_faults", "high", counts.lines(), PRESSURE)
    return _slower_faults(evidence)


def _in_calls(evidence: Evidence) -> Diagnosis | None:
    """Where one end of slow transfers was paging, the other ends only waited for it."""
    if not evidence.has("minor_faults", "system_s"):
        return None
    faults = (evidence.ledger.evidence["minor_faults"] * evidence.inside).sum(axis=1)
    suspects = [rank for rank in np.argsort(-faults)[:MAX_RANKS].tolist() if faults[rank] > 0]
    parts = [evidence.of_rank(rank) for rank in suspects]
    paging = [part for part in parts if _kernel_s(part) >= 2 * CAUSE_SHARE * part.excess > 0]
    if not paging or max(part.excess for part in paging) < evidence.fault.per_rank / 2:
        return None
    lines = [
        f"transfers took {evidence.as_long}, not counting the wait for late ranks",
        _in_kernel(paging[0], _kernel_s(paging[0])),
    ]
    ranks = np.sort([part.fault.ranks[0] for part in paging])
    return Diagnosis("page_faults", "medium", lines, BUFFERS, ranks=ranks)


def _growing_memory(evidence: Evidence) -> str | None:
    """Of the main culprit, if its memory rose through the fault and did not come back."""
    start, end = evidence.span
    lost = evidence.fault.cells.dense(evidence.ledger.ranks, evidence.ledger.bins)
    for rank, sightings, _ in islice(evidence.sightings_in(evidence.inside, lost), 1):
        time = evidence.ledger_time(rank, sightings.memory.time)
        memory = sightings.memory.take((start <= time) & (time <= end))
        if len(memory) < MIN_READINGS:
            return None
        size = memory.resident_bytes
        parts = [part.mean() for part in np.array_split(size, MIN_READINGS)]
        rise, seconds = size[-1] - size[0], memory.time[-1] - memory.time[0]
        # Other faults than those of new memory must not make up most of them.
        new_pages, faults = rise / PAGE_BYTES, evidence.of_rank(rank).total("minor_faults")
        if np.all(np.diff(parts) > 0) and new_pages >= CAUSE_SHARE * faults > 0:
            return (
                f"the rank's memory grew steadily, by {rise / seconds / 2**20:,.1f} MiB a second, "
                f"to {size[-1] / 2**20:,.0f} MiB"
            )
    return None


def diagnose(evidence: Evidence) -> Diagnosis | None:
    by_channel = {
        Channel.PAGING: _measured,
        Channel.BLOCKED: _from_disk,
        Channel.RUNNING: _on_the_cpu,
        Channel.TRANSFER: _in_calls,
    }
    found = by_channel[evidence.channel](evidence) if evidence.channel in by_channel else None
    if found and (growth := _growing_memory(evidence)):
        found.evidence.append(growth)
        found.advice = LEAK
    return found
