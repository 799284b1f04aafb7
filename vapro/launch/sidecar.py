"""Runs the watcher of `vapro run --live` as a process of its own, which the job never needs."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .processes import make_expendable

PATIENCE_S = 5
# With -m, a file in the job's folder could pass for one of vapro's modules.
_MAIN = "import sys; sys.path = list(filter(None, sys.path)); import vapro.cli; vapro.cli.main()"
VAPRO = [sys.executable, "-c", _MAIN]


@contextlib.contextmanager
def watching(folder: Path, options: list[str]) -> Iterator[None]:
    command = [*VAPRO, "watch", "--plain", "--stay", *options, "--", str(folder)]
    try:
        # In a session of its own, it gets none of the signals that are meant for the job.
        watcher = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=2,
            start_new_session=True,
            preexec_fn=make_expendable,
        )
    except OSError as error:
        print(
            f"vapro: live findings are off, because the watcher could not start: {error.strerror}",
            file=sys.stderr,
        )
        yield
        return
    try:
        yield
    finally:
        watcher.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            watcher.wait(PATIENCE_S)
        watcher.kill()
