"""Finds the rows in which a table sums up its other rows."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array

TOTALS = re.compile(
    r"\W*((grand |sub)?totals?|sum|summe|gesamt|overall|average|avg|mean)\b[^,;]{0,20}", re.I
)
LABEL = re.compile(r"\W*((grand )?totals?|sum|summe|gesamt)\W*", re.I)
STATISTIC = re.compile(r"\W*(overall|average|avg|mean|median|min|max|std\w*|count)\W*", re.I)
# The most rows of statistics that are looked for below a table.
FOOTER_ROWS = 8
# A sum differs this much from that of the rounded numbers above it.
ROUNDING = 1e-3
MIN_ROWS = 5


def footer_rows(frame: pd.DataFrame, keys: list[int]) -> int:
    """How many of the last rows are totals. `keys` are the columns that say which row it is."""
    body = frame.iloc[: max(len(frame) - FOOTER_ROWS, len(frame) // 2 + 1)]
    filled = [column for column in keys if body.iloc[:, column].notna().all()]
    count = 0
    while len(frame) > 2 and count < len(frame) - len(body):
        row = frame.iloc[-1 - count]
        is_blank = row.iloc[filled].isna()
        # A name that other rows have too is that of some code.
        labels = [
            str(cell)
            for column, cell in enumerate(row)
            if isinstance(cell, str) and not (body.iloc[:, column] == cell).any()
        ]
        is_labelled = any(LABEL.fullmatch(each) for each in labels)
        lacks_key = is_blank.any() or any(str(cell) in labels for cell in row.iloc[filled[:1]])
        is_statistic = lacks_key and any(STATISTIC.fullmatch(each) for each in labels)
        if not (is_labelled or is_statistic or (filled and is_blank.all())):
            break
        count += 1
    return count


def _adds_up(total: float, parts: float, tolerance: float) -> bool:
    return bool(parts > 0 and abs(total - parts) <= tolerance * parts)


def names_of_sums(columns: dict[str, Any]) -> list[str]:
    """Names such as "total", whose rows take as long as all the others together.

    Where rows have starts, such a row is seen to enclose the others.
    """
    if "name" not in columns or "start" in columns:
        return []
    seconds = pd.Series(columns["duration"]).groupby(columns["name"], observed=True).sum()
    is_sum = np.array([bool(TOTALS.fullmatch(str(name))) for name in seconds.index], bool)
    parts = seconds[~is_sum].sum()
    # A timer around the parts also counts the moments between them.
    return [str(n) for n, total in seconds[is_sum].items() if _adds_up(total, parts, 0.05)]


def unlabelled_sum(columns: dict[str, Any]) -> Array:
    """True for a first or last row that has no step, and lasts as long as all the others."""
    duration = columns["duration"]
    found = np.zeros(len(duration), bool)
    if len(duration) > MIN_ROWS and "start" not in columns:
        for row in (0, -1):
            has_step = "step" in columns and not np.isnan(columns["step"][row])
            rest = duration.sum() - duration[row]
            found[row] = not has_step and _adds_up(duration[row], rest, ROUNDING)
    return found
