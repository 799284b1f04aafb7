"""Holds rows for the recording's other tables, and passes them to the recorder in batches."""

from __future__ import annotations

import time
from array import array

from .. import native

FLUSH_EVERY_S = 0.25

_tables: dict[str, list[tuple[int, ...]]] = {"workers": [], "device": [], "gpu": []}
_due = 0.0

# Each takes a row as a tuple that begins with its time. docs/format.md gives the columns.
add_workers_row = _tables["workers"].append
add_device_row = _tables["device"].append
add_gpu_row = _tables["gpu"].append


def is_due() -> bool:
    return time.monotonic() >= _due


def flush() -> None:
    global _due
    _due = time.monotonic() + FLUSH_EVERY_S
    for name, rows in _tables.items():
        if rows:
            # Other threads may append meanwhile.
            batch = sorted(rows.pop() for _ in range(len(rows)))
            values = array("Q", [value for row in batch for value in row])
            native.rows(name.encode(), values.tobytes(), len(values))
