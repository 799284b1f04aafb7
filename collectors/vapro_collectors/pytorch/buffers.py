"""Rows for the recording's side tables, handed over in batches."""

from __future__ import annotations

import time
from array import array

from .. import native

FLUSH_EVERY_S = 0.25

# Each row is a tuple that begins with its time. docs/format.md gives the columns.
tables: dict[str, list[tuple[int, ...]]] = {"workers": [], "device": [], "gpu": []}
_due = 0.0


def is_due() -> bool:
    return time.monotonic() >= _due


def flush() -> None:
    global _due
    _due = time.monotonic() + FLUSH_EVERY_S
    for name, rows in tables.items():
        if rows:
            # Other threads may append meanwhile.
            batch = sorted(rows.pop() for _ in range(len(rows)))
            values = array("Q", [value for row in batch for value in row])
            native.rows(name.encode(), values.tobytes(), len(values))
