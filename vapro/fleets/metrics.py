"""A fleet's gauges for Prometheus."""

from __future__ import annotations

import time
from pathlib import Path

from ..gauges import Gauges
from .overview import Overview

# By the host's field.
HOST_GAUGES = {
    "suspect": ("suspect", "Whether it was blamed or slow more often than chance allows."),
    "recovered": ("recovered", "Whether it is a suspect that runs well again."),
    "used": ("jobs", "How many jobs ran on it."),
    "blamed": ("blamed_jobs", "How many of them blamed it."),
    "slow": ("slow_jobs", "How many of them ran faster on other hosts."),
    "slowdown": ("slowdown", "Its time over the usual."),
}


def write_metrics(overview: Overview, path: Path) -> None:
    gauges = Gauges()
    totals = {
        "updated_timestamp_seconds": ("The Unix time of the ranking.", time.time()),
        "jobs": ("How many jobs were ranked.", overview.job_count),
        "skipped": ("How many paths could not be read as jobs.", len(overview.skipped)),
        "events": ("How many faults were shared by many jobs.", len(overview.events)),
    }
    for name, (meaning, value) in totals.items():
        gauges.add(f"fleet_{name}", meaning, [({}, value)])
    for field, (name, meaning) in HOST_GAUGES.items():
        samples = [({"host": each.host}, getattr(each, field)) for each in overview.hosts]
        gauges.add(f"fleet_host_{name}", meaning, samples)
    losses = [({"host": each.host}, 3600 * each.lost_node_hours) for each in overview.hosts]
    gauges.add("fleet_host_lost_node_seconds", "What all nodes of its jobs lost to it.", losses)
    gauges.write(path)
