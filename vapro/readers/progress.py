"""Shows at a terminal which file is being read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ..errors import printable
from ..progress import ProgressBar, is_at_terminal

LARGE_BYTES = 20 << 20


def each_file(paths: list[Path]) -> Iterator[Path]:
    if not is_at_terminal():
        yield from paths
        return
    with closing(ProgressBar(len(paths))) as bar:
        for done, path in enumerate(paths):
            text = f"Reading {done + 1} of {len(paths)}: {printable(path.name[:40])}"
            bar.update(done, text, at_once=path.stat().st_size > LARGE_BYTES)
            yield path
