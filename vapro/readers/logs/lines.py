"""Reads a log as blocks of plain lines, and searches a whole block at once."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vapro_analysis.model.columns import Array

from ..text import text_parts

Texts: TypeAlias = "pa.StringArray"
S = TypeVar("S")
T = TypeVar("T")

BLOCK_CHARACTERS = 2 << 20
MAX_LINE = 4000
MAX_THREADS = 4
COLOURS = r"\x1b\[[0-9;?]*[ -/]*[@-~]"
# As srun, torchrun, Open MPI and MPICH label a rank's lines.
RANK_LABEL = r"^ *(?:\[[A-Za-z_]* ?|\[[^\] ]*,)?(?P<rank>\d{1,7})(?:: |\])"
LABELS_SAMPLED = 200
NO_RANK = -1


@dataclass
class Block:
    first: int  # the number of its first line in the file, from 1
    text: str

    _lines: Texts | None = None

    @property
    def lines(self) -> Texts:
        # Before Python 3.12, a cached property would let only one thread work at a time.
        if self._lines is None:
            self._lines = self._split()
        return self._lines

    def has(self, pattern: str) -> bool:
        """False only if no line matches. Where lines are short, this is the quicker search."""
        return "\x1b" in self.text or bool(len(rows_with(pa.array([self.text]), f"(?m){pattern}")))

    def _split(self) -> Texts:
        text = pa.array([self.text])
        if "\x1b" in self.text:
            # A program uses a few codes over and over, and plain text is far quicker to find.
            for code in set(re.findall(COLOURS, self.text[-1000:])):
                text = pc.replace_substring(text, code, "")
            text = pc.replace_substring_regex(text, COLOURS, "")
        return pc.split_pattern(text, "\n").values


def _is_cut_short(last: str, before: str) -> bool:
    """A last line that lacks its end, and is shorter than the one before, may have lost digits."""
    return last[-1:].isdigit() and len(last.strip()) < 0.9 * len(before.strip())


def blocks(path: Path, warnings: list[str]) -> Iterator[Block]:
    first, text = 1, ""
    for part in text_parts(path, warnings):
        if len(text) >= BLOCK_CHARACTERS:
            whole, newline, rest = text.rpartition("\n")
            if newline:
                yield Block(first, whole)
                first += whole.count("\n") + 1
            text = rest[:MAX_LINE]
        # Ranks that write one file over NFS leave runs of zeros in it.
        text += part.replace("\0", "").replace("\u00a0", " ")
    whole, _, last = text.rpartition("\n")
    if _is_cut_short(last, whole.rpartition("\n")[2]):
        warnings.append(f"{path.name} ends in the middle of a line, which was left out.")
        text = whole
    yield Block(first, text)


def in_parallel(search: Callable[[S], T], source: Iterable[S]) -> Iterator[T]:
    """In order. `Executor.map` would read the whole file first."""
    threads = min(len(os.sched_getaffinity(0)), MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[T]] = deque()
        for block in source:
            pending.append(pool.submit(search, block))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def any_of(patterns: Iterable[str]) -> str:
    return "|".join(f"(?:{pattern})" for pattern in patterns if pattern)


def rows_with(lines: Texts, pattern: str) -> Array:
    return np.flatnonzero(pc.match_substring_regex(lines, pattern).to_numpy(zero_copy_only=False))


def groups_of(lines: Texts, pattern: str) -> dict[str, Texts]:
    """Each group's text in each line. It is null where the pattern does not match."""
    found = pc.extract_regex(lines, pattern)
    return dict(zip((each.name for each in found.type), found.flatten(), strict=True))


def ranks_of(lines: Texts) -> Array:
    sample = lines.take(np.arange(0, len(lines), len(lines) // LABELS_SAMPLED + 1))
    if not len(rows_with(sample, RANK_LABEL)):
        return np.full(len(lines), NO_RANK, np.int32)
    ranks = groups_of(lines, RANK_LABEL)["rank"].cast(pa.int32())
    return np.asarray(ranks.fill_null(NO_RANK))
