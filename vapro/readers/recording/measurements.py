"""Turns the rows of a recording's other tables into samples, gauges and logs.

The rows come by thread and time. They have the table's columns, with `time` in seconds, and also
`ticks`, `thread` and `after_loss`. Rows of several ranks have `rank`, and threads numbered apart.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from vapro_analysis.model.columns import run_starts

from ..rows import Rows, take

LOGS = ("pauses", "workers", "gpu")


def in_seconds(columns: Rows) -> Rows:
    return {
        name[:-2] + "s" if name.endswith("_ns") else name: (
            column / 1e9 if name.endswith("_ns") else column
        )
        for name, column in columns.items()
    }


def deep_counters(facts: Mapping[str, Any]) -> list[str]:
    """The samples' columns that count only on request."""
    (columns,) = (table["columns"] for table in facts["tables"] if table["name"] == "samples")
    return list(columns[len(columns) - facts.get("deep_counters", 0) :])


def as_samples(rows: Rows, facts: Mapping[str, Any]) -> Rows:
    samples = in_seconds(rows)
    del samples["ticks"]
    unknown = run_starts(samples["thread"]) | samples.pop("after_loss")
    samples["elapsed_s"] = np.where(unknown, 0, np.diff(samples["time"], prepend=0))
    if not facts["has_runqueue"]:
        del samples["runqueue_s"]
    for name in deep_counters(facts):
        counted = samples.pop(name)
        if counted.any():
            samples[name] = np.where(samples["deep"], counted, np.nan)
    return samples


def as_log(name: str, rows: Rows) -> Rows:
    """By rank and time."""
    log = in_seconds(rows)
    del log["thread"], log["after_loss"]
    rank = log.get("rank", np.zeros(len(log["ticks"]), np.int8))
    if name == "gpu":
        total = log["allocator_retries"]
        log["allocator_retries"] = np.where(run_starts(rank), total, np.diff(total, prepend=0))
    return take(log, np.lexsort((log["ticks"], rank)))
