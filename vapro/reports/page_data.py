"""The data from which the page's scripts draw its maps and charts."""

from __future__ import annotations

import base64
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Repeats, Result
from vapro_analysis.views.maps import COLUMNS

from .. import words
from ..errors import printable
from . import heat
from .axes import SHORTEST_S, duration_axis
from .charts import Spikes, repeat_histogram, spike_histogram
from .layout import Rows

# With these, 5 MB of Plotly and twenty findings, a page stays under 8 MB.
MAX_MAP_ROWS = 1024
MAX_POINTS = 800
MAX_HOST_NAME = 60
# A category that no finding is in gets a map if this share of the run was judged in it.
LEAST_JUDGED = 0.02


def _short(values: Any, digits: int = 4) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in np.asarray(values, float).tolist()]


def _sample(table: pd.DataFrame, height: Array) -> pd.DataFrame:
    """An even sample over time, and the highest of each stretch, which a sample would miss."""
    if len(table) <= MAX_POINTS:
        return table
    even = np.linspace(0, len(table) - 1, MAX_POINTS * 3 // 4).astype(int)
    highest = np.argsort(-height)
    stretch = highest * (MAX_POINTS // 4) // len(table)
    return table.iloc[np.union1d(even, highest[np.unique(stretch, return_index=True)[1]])]


def _points(repeats: pd.DataFrame) -> dict[str, list[float]]:
    slowness = repeats.duration / repeats.baseline.clip(lower=SHORTEST_S)
    repeats = _sample(repeats, slowness.to_numpy())
    digits = {"time": 7, "duration": 4, "baseline": 4, "rank": 9}
    return {name: _short(repeats[name], each) for name, each in digits.items()}


def repeat_charts(repeats: Repeats) -> dict[str, Any]:
    table = repeats.table
    is_own = table.affected & table.culprit
    usual = float(table.baseline[table.culprit if table.culprit.any() else table.index].median())
    return {
        "own": _points(table[is_own]),
        "rest": _points(table[~is_own]),
        "y": asdict(duration_axis(table.duration.to_numpy(), usual)),
        "histogram": asdict(repeat_histogram(repeats)),
    }


def spike_charts(job: Job, spikes: Spikes) -> dict[str, Any]:
    table = spikes.table.sort_values("start_s")
    histogram = spike_histogram(spikes)
    table = _sample(table, table.seconds.to_numpy())
    names = [
        ("The job" if job.is_whole_job else words.rank_list(ranks, 3).capitalize())
        + ("" if np.isnan(step) else f" at step {step:.0f}")
        for ranks, step in zip(table.ranks, table.step, strict=True)
    ]
    points = {"time": _short(table.start_s, 7), "duration": _short(table.seconds), "name": names}
    return {"spikes": points, "y": asdict(histogram.x), "histogram": asdict(histogram)}


def _cells(result: Result, rows: Rows) -> dict[str, Array]:
    """By category. The first finding's category comes first."""
    views, findings = result.views, result.findings
    at_fault = [each.category for each in findings if each.kind != "hang"] or ["compute"]
    if not views:
        return {"compute": np.full((len(rows.hosts), COLUMNS), heat.NOT_JUDGED, np.uint8)}
    cells = {
        category: heat.map_cells(views, findings, category, rows)
        for category in dict.fromkeys([*at_fault, *views.maps])
    }
    return {
        category: each
        for category, each in cells.items()
        if category in at_fault or (each != heat.NOT_JUDGED).any(axis=0).mean() > LEAST_JUDGED
    }


def _box(finding: Finding, rows: Rows) -> dict[str, Any]:
    return {
        "isHang": finding.kind == "hang",
        "category": finding.category,
        "start": finding.start_s,
        "end": finding.end_s,
        "spans": rows.spans(finding),
        "culprits": int(np.isin(rows.numbers, finding.ranks).sum()),
    }


def maps(job: Job, result: Result) -> dict[str, Any] | None:
    if not (result.views or heat.hang_of(result)):
        return None
    rows, encoded, height = heat.rows_of(job, result), {}, 1
    cells = _cells(result, rows)
    for category, each in cells.items():
        bands, height = heat.worst_of_bands(each, MAX_MAP_ROWS)
        encoded[category] = base64.b64encode(bands.tobytes()).decode()
    starts, shown = rows.host_starts.tolist(), heat.time_range(result)
    return {
        "cells": encoded,
        "order": list(encoded),
        "band": height,
        "columns": COLUMNS,
        "wall": result.views.wall_s if result.views else shown[1],
        "shown": shown,
        "ranks": rows.numbers.tolist(),
        "hostStarts": starts,
        "hosts": [printable(rows.hosts[each][:MAX_HOST_NAME]) for each in starts],
        "boxes": [_box(finding, rows) for finding in result.findings],
        "hasWarmUp": any((each == heat.WARM_UP).any() for each in cells.values()),
        "bytes": {
            "warmUp": heat.WARM_UP,
            "noFinding": heat.NO_FINDING,
            "notJudged": heat.NOT_JUDGED,
            "normal": heat.NORMAL,
        },
        "scales": {"light": heat.LIGHT.scale(), "dark": heat.DARK.scale()},
    }
