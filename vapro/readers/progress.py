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
    if sys.stderr is None or not sys.stderr.isatty():
        yield from paths
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    # A thread that refreshed the bar could hold a lock while a pool forks.
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task, due = bar.add_task("", total=len(paths)), time.monotonic() + PATIENCE_S
    try:
        for done, path in enumerate(paths):
            if time.monotonic() >= due or path.stat().st_size > LARGE_BYTES:
                title = f"Reading {done + 1} of {len(paths)}: {printable(path.name[:40])}"
                bar.update(task, completed=done, description=title)
                bar.start()
                bar.refresh()
                due = time.monotonic() + PATIENCE_S / 10
            yield path
    finally:
        if bar.live.is_started:
            bar.stop()
