"""Tells a person at a terminal how far a long read has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ..errors import printable

PATIENCE_S = 1.0
LARGE_BYTES = 20 << 20


def each_file(paths: list[Path]) -> Iterator[Path]:
    due, shown = time.monotonic() + PATIENCE_S, False
    try:
        for number, path in enumerate(paths, 1):
            slow = time.monotonic() >= due or path.stat().st_size > LARGE_BYTES
            if slow and sys.stderr.isatty():
                name = printable(path.name[:40])
                print(
                    f"\r\x1b[KReading {number} of {len(paths)}: {name}",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
                shown = True
            yield path
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
