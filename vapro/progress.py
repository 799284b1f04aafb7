"""A progress bar that appears at a terminal when work takes long."""

from __future__ import annotations

import sys
import time

PATIENCE_S, REFRESH_S = 1.0, 0.1


def is_at_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class ProgressBar:
    def __init__(self, total: int) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        # A thread that refreshed the bar could hold a lock while a pool forks.
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=total)
        self._due = time.monotonic() + PATIENCE_S

    def update(self, done: int, text: str, *, at_once: bool = False) -> None:
        self._bar.update(self._task, completed=done, description=text)
        if at_once or time.monotonic() >= self._due:
            self._bar.start()
            self._bar.refresh()
            self._due = time.monotonic() + REFRESH_S

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
