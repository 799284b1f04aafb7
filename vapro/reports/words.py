"""Numbers and lists as a person would say them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vapro_analysis.job import Job


def rank_list(ranks: Sequence[int], most: int = 6) -> str:
    """For example "rank 3" or "ranks 0-7, 12"."""
    spans: list[list[int]] = []
    for rank in sorted(ranks):
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    text = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in spans[:most])
    rest = sum(high - low + 1 for low, high in spans[most:])
    return f"rank{'s' * (len(ranks) > 1)} {text}" + (f" and {rest} more" if rest else "")


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 300:
        return f"{seconds / 60:.1f} min"
    if seconds >= 1 or seconds == 0:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.0f} ms" if seconds >= 0.01 else f"{seconds * 1e3:.2g} ms"


def step_summary(job: Job) -> dict[str, float] | None:
    times = job.step_times
    if not len(times):
        return None
    spread = {"median_s": np.median(times), "min_s": times.min(), "max_s": times.max()}
    return {"count": len(times)} | {name: float(value) for name, value in spread.items()}
