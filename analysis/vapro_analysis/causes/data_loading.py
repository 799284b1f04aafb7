"""The rank waited for its next batch."""

from __future__ import annotations

from ..model.channels import Channel
from .evidence import Diagnosis, Evidence

ADVICE = (
    "Give the DataLoader more workers (num_workers, persistent_workers), and check the storage and "
    "the free cores of {hosts}."
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.INPUT:
        return None
    longer = "" if evidence.fault.kind == "waste" else " longer"
    lines = [
        f"it waited {evidence.excess / len(evidence.fault.ranks):.2f} s{longer} for its batches"
    ]
    if evidence.total("workers.batches"):
        now = evidence.mean("workers.fetch_s", "workers.batches")
        before = evidence.mean("workers.fetch_s", "workers.batches", evidence.elsewhere)
        against = f" against {before * 1e3:,.1f} ms" if longer and before > 0 else ""
        busy = evidence.mean("workers.cpu_s", "workers.fetch_s")
        lines.append(f"a worker took {now * 1e3:,.1f} ms a batch{against}, {busy:.0%} on the CPU")
    return Diagnosis("data_loading", "high", lines, ADVICE)
