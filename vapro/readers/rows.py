"""Rows that are held as one array for each column."""

from __future__ import annotations

from vapro_analysis.model.columns import Array

Rows = dict[str, Array]


def take(rows: Rows, which: Array | slice) -> Rows:
    return {name: column[which] for name, column in rows.items()}
